import os

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import counted, safe, table
from harness_client.cli.recall_text import confirm, yes_option
from harness_protocol.projects import ForgetProject, LinkProject, ListProjects, Project


@click.group()
def project() -> None:
    """List, join and erase projects.

    A project is a repository with its worktrees, wherever it is moved, and the other clones of its remote.

    \b
    Examples:
      hctl project ls
      hctl project link ../old-copy
    """


@project.command()
@invoked
def ls(invocation: Invocation) -> None:
    """List every project, also those whose folder is gone."""
    result = invocation.call(ListProjects(cwd=invocation.cwd))
    rows = [row for each in result.projects for row in _rows(each)]
    header = ["ID", "MEMORIES", "THREADS", "SOURCES", "RUNS", "FOLDER"]
    invocation.print(result, lambda: table(header, rows) if rows else "There are no projects yet.")


def _rows(found: Project) -> list[list[str]]:
    """One for each folder. Only the first has the id and the counts."""
    facts = [
        found.id,
        *(f"{count:,}" for count in (found.memories, found.threads, found.sources, found.runs)),
    ]
    if found.is_current:
        facts[0] += " *"
    rows = []
    for folder in found.folders:
        rows.append([*facts, safe(folder.path if folder.exists else f"{folder.path} (gone)")])
        facts = [""] * len(facts)
    return rows


@project.command()
@click.argument("name", metavar="PROJECT")
@invoked
def link(invocation: Invocation, name: str) -> None:
    """Join this folder to a project, named by its id or its folder.

    They then share one memory, to which what this folder had is added. If the project's own folder is gone, its
    runs, sources and documents come here too.
    """
    joined = invocation.call(LinkProject(cwd=invocation.cwd, project=os.path.expanduser(name)))
    invocation.print(joined, lambda: f"This folder is part of project {joined.id}: {_contents(joined)}.")


@project.command()
@click.argument("name", metavar="[PROJECT]", required=False)
@yes_option
@invoked
def forget(invocation: Invocation, name: str | None, yes: bool) -> None:
    """Erase all that is kept of a project, from the disk and the automatic backups too.

    That is its memories, threads, sources, rules, runs and their logs. Its files and branches stay.
    Name it by its id or its folder; the default is the project that you are in.
    """
    if name is not None:
        name = os.path.expanduser(name)
    if invocation.can_ask and not yes:
        found = invocation.call(ForgetProject(cwd=invocation.cwd, project=name, dry_run=True))
        name = found.id
        confirm(invocation, f"Forget {found.folders[0].path} for good, with {_contents(found)}?", yes=yes)
    gone = invocation.call(ForgetProject(cwd=invocation.cwd, project=name))
    invocation.print(gone, lambda: safe(f"Forgot {gone.folders[0].path}: {_contents(gone)}."))


def _contents(found: Project) -> str:
    memories = "1 memory" if found.memories == 1 else f"{found.memories:,} memories"
    threads, sources = counted(found.threads, "thread"), counted(found.sources, "source")
    return f"{memories}, {threads}, {sources} and {counted(found.runs, 'run')}"
