import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import counted, safe, table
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
@invoked
def add(invocation: Invocation, path: str, detach: bool) -> None:
    """Index a folder or a file. Ctrl-C leaves that going on."""
    path = os.path.realpath(os.path.join(invocation.cwd, path))
    request = AddSource(cwd=invocation.cwd, path=path, wait=not detach)
    with _progress_bar(invocation, path) if sys.stderr.isatty() and not detach else nullcontext():
        added = invocation.call(request)
    files, chunks = counted(added.files, "file"), counted(added.chunks, "chunk")
    done = f"Indexed {path}: {files}, {chunks}. {_remarks(added)}"
    invocation.print(
        added, lambda: safe(f"Indexing {path}. See `hctl source ls`." if detach else done.strip())
    )


@contextmanager
def _progress_bar(invocation: Invocation, path: str) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    finished = threading.Event()

    def follow() -> None:
        with suppress(HarnessError), invocation.connect() as client:
            while not finished.wait(_REDRAW_S):
                for each in client.call(ListSources(cwd=invocation.cwd)).sources:
                    if each.path == path and each.files_total:
                        bar.update(task, completed=each.files_done, total=each.files_total)

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Indexing files", total=None)
        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def _remarks(found: Source) -> str:
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in found.skipped.items())
    return " ".join(
        filter(
            None,
            [
                skipped and f"Skipped: {skipped} (see `hctl source ls --skipped`).",
                found.problem and f"Problem: {found.problem}.",
            ],
        )
    )


@source.command()
@click.option("--skipped", is_flag=True, help="List the files that they skip, and why.")
@invoked
def ls(invocation: Invocation, skipped: bool) -> None:
    """List this project's sources."""
    result = invocation.call(ListSources(cwd=invocation.cwd, skipped=skipped))
    if skipped:
        invocation.print(result, lambda: _skipped_files(result.sources))
        return
    rows = [
        [
            found.id,
            found.state + (f" {found.files_done}/{found.files_total}" if found.files_total else ""),
            *(f"{count:,}" for count in (found.edition, found.files, found.chunks)),
            safe(f"{found.path}  {_remarks(found)}"),
        ]
        for found in result.sources
    ]
    header = ["ID", "STATE", "EDITION", "FILES", "CHUNKS", "PATH"]
    invocation.print(
        result, lambda: table(header, rows) if rows else "There are no sources. Add one: hctl source add ."
    )


def _skipped_files(sources: list[Source]) -> str:
    rows = [[reason, safe(path)] for found in sources for path, reason in found.skipped_files.items()]
    total = sum(sum(found.skipped.values()) for found in sources)
    if not total:
        return "No file is skipped, but for those that .gitignore names."
    text = table(["REASON", "FILE"], rows)
    if total > len(rows):
        text += f"\n{total - len(rows):,} more are not shown."
    return text


@source.command()
@click.argument("which", metavar="PATH")
@invoked
def rm(invocation: Invocation, which: str) -> None:
    """Drop a source, named by its path or id. Its files are not touched."""
    removed = invocation.call(RemoveSource(cwd=invocation.cwd, source=which))
    invocation.print(removed, lambda: safe(f"{removed.path} is no longer indexed."))
