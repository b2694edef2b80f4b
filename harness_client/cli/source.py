"""The `hctl source` group of commands, which chooses the folders and files that are indexed."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_table, pluralize, safe
from harness_protocol.errors import HarnessError
from harness_protocol.recall import AddSource, ListSources, RemoveSource, Source

_REDRAW_S = 0.1


@click.group()
def source() -> None:
    """Index folders and files, for search and context to quote.

    A source honours .gitignore, skips binaries and secret files, and follows changes by itself.

    \b
    Examples:
      hctl source add .
      hctl source ls
    """


@source.command()
@click.argument("path")
@click.option("--detach", is_flag=True, help="Return at once, not when it is searchable.")
@pass_invocation
def add(invocation: Invocation, path: str, detach: bool) -> None:
    """Index a folder or a file. Ctrl-C leaves that going on."""
    path = os.path.realpath(os.path.join(invocation.cwd, path))
    request = AddSource(cwd=invocation.cwd, path=path, wait=not detach)
    with ExitStack() as stack:
        if sys.stderr.isatty() and not detach:
            stack.enter_context(_progress_bar(invocation, path))
        added = invocation.call(request)
    if detach:
        text = f"Indexing {path}. See `hctl source ls`."
    else:
        counts = f"{pluralize(added.files, 'file')}, {pluralize(added.chunks, 'chunk')}"
        text = f"Indexed {path}: {counts}. {_describe_gaps(added)}"
    invocation.print(added, lambda: safe(text.strip()))


@contextmanager
def _progress_bar(invocation: Invocation, path: str) -> Iterator[None]:
    """Show how many of a source's files are indexed. A thread polls for that, on a connection of its own."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    finished = threading.Event()

    def follow() -> None:
        with suppress(HarnessError), invocation.connect() as client:
            while not finished.wait(_REDRAW_S):
                for found in client.call(ListSources(cwd=invocation.cwd)).sources:
                    if found.path == path and found.files_total:
                        bar.update(task, completed=found.files_done, total=found.files_total)

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Indexing files", total=None)
        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def _describe_gaps(found: Source) -> str:
    remarks = []
    if found.skipped:
        skipped = ", ".join(f"{count:,} {reason}" for reason, count in found.skipped.items())
        remarks.append(f"Skipped: {skipped} (see `hctl source ls --skipped`).")
    if found.problem:
        remarks.append(f"Problem: {found.problem}.")
    return " ".join(remarks)


@source.command()
@click.option("--skipped", is_flag=True, help="List the files that they skip, and why.")
@pass_invocation
def ls(invocation: Invocation, skipped: bool) -> None:
    """List this project's sources."""
    result = invocation.call(ListSources(cwd=invocation.cwd, skipped=skipped))
    if skipped:
        invocation.print(result, lambda: _describe_skipped_files(result.sources))
        return
    rows = []
    for found in result.sources:
        state = found.state
        if found.files_total:
            state += f" {found.files_done}/{found.files_total}"
        counts = [f"{count:,}" for count in (found.edition, found.files, found.chunks)]
        rows.append([found.id, state, *counts, safe(f"{found.path}  {_describe_gaps(found)}")])
    header = ["ID", "STATE", "EDITION", "FILES", "CHUNKS", "PATH"]
    invocation.print(
        result,
        lambda: format_table(header, rows, if_empty="There are no sources. Add one: hctl source add ."),
    )


def _describe_skipped_files(sources: list[Source]) -> str:
    rows = [[reason, safe(path)] for found in sources for path, reason in found.skipped_files.items()]
    total = sum(sum(found.skipped.values()) for found in sources)
    if not total:
        return "No file is skipped, but for those that .gitignore names."
    text = format_table(["REASON", "FILE"], rows)
    if total > len(rows):
        text += f"\n{total - len(rows):,} more are not shown."
    return text


@source.command()
@click.argument("which", metavar="PATH")
@pass_invocation
def rm(invocation: Invocation, which: str) -> None:
    """Drop a source, named by its path or id. Its files are not touched."""
    removed = invocation.call(RemoveSource(cwd=invocation.cwd, source=which))
    invocation.print(removed, lambda: safe(f"{removed.path} is no longer indexed."))
