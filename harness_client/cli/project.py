"""The `hctl project` group of commands, which lists projects, joins a folder to one, and erases one."""

import os

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_table, pluralize, safe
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
@pass_invocation
def ls(invocation: Invocation) -> None:
    """List every project, also those whose folder is gone."""
    result = invocation.call(ListProjects(cwd=invocation.cwd))
    rows = [row for found in result.projects for row in _rows(found)]
    header = ["ID", "MEMORIES", "THREADS", "SOURCES", "RUNS", "FOLDER"]
    invocation.print(result, lambda: format_table(header, rows, if_empty="There are no projects yet."))


def _rows(found: Project) -> list[list[str]]:
    """Make a row for each of a project's folders. Only the first has the id and the counts."""
    facts = [
        found.id,
        *(f"{count:,}" for count in (found.memories, found.threads, found.sources, found.runs)),
    ]
    if found.is_current:
        facts[0] += " *"
    rows = []
    for folder in found.folders:
        path = folder.path
        if not folder.exists:
            path += " (gone)"
        rows.append([*facts, safe(path)])
        facts = [""] * len(facts)
    return rows


@project.command()
@click.argument("name", metavar="PROJECT")
@pass_invocation
def link(invocation: Invocation, name: str) -> None:
    """Join this folder to a project, named by its id or its folder.

    They then share one memory, to which what this folder had is added. If the project's own folder is gone, its
    runs, sources and documents come here too.
    """
    joined = invocation.call(LinkProject(cwd=invocation.cwd, project=os.path.expanduser(name)))
    invocation.print(
        joined, lambda: f"This folder is part of project {joined.id}: {_describe_contents(joined)}."
    )


@project.command()
@click.argument("name", metavar="[PROJECT]", required=False)
@yes_option
@pass_invocation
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
        confirm(
            invocation, f"Forget {found.folders[0].path} for good, with {_describe_contents(found)}?", yes=yes
        )
    gone = invocation.call(ForgetProject(cwd=invocation.cwd, project=name))
    invocation.print(gone, lambda: safe(f"Forgot {gone.folders[0].path}: {_describe_contents(gone)}."))


def _describe_contents(found: Project) -> str:
    memories = "1 memory" if found.memories == 1 else f"{found.memories:,} memories"
    threads = pluralize(found.threads, "thread")
    sources = pluralize(found.sources, "source")
    return f"{memories}, {threads}, {sources} and {pluralize(found.runs, 'run')}"
