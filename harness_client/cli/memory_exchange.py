"""The `hctl memory export` and `import` commands. Their file has one memory a line, as JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TextIO

import click
import msgspec

from harness_client.cli import files
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import pluralize, safe
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import (
    ExportMemories,
    Imported,
    ImportFromHosts,
    ImportMemories,
    PortableMemory,
)

_MAX_FILE_CHARS = 256 * 1024 * 1024
_BATCH_MEMORIES = 500
_BATCH_BYTES = 4 * 1024 * 1024
_COUNTS = ("added", "updated", "unchanged", "forgotten")
_REMEDY = "Nothing was imported. Use a file that `hctl memory export` wrote."


@click.command()
@click.argument("file", type=click.Path(dir_okay=False), required=False)
@files.output_option
@click.option("--all", "-a", "everywhere", is_flag=True, help="Cover every project, not only this one.")
@pass_invocation
def export(invocation: Invocation, file: str | None, path: str | None, everywhere: bool) -> None:
    """Write this project's memories and your personal ones to FILE, or to stdout.

    `-o FILE` is the same as FILE, so it works as it does for `hctl export`.
    """
    if file and path:
        raise click.UsageError("Name the file once: as FILE, or with -o.")
    file = file or path or "-"
    request = ExportMemories(cwd=None if everywhere else invocation.cwd)
    lines = [msgspec.json.encode(memory) + b"\n" for memory in invocation.client.stream(request)]
    if file == "-":
        click.echo(b"".join(lines), nl=False)
        return
    files.write_export(file, b"".join(lines), files.MEMORIES)
    invocation.print(
        {"path": file, "exported": len(lines)}, lambda: safe(f"Memories exported to {file}: {len(lines)}.")
    )


@click.command("import")
@click.argument("file", type=files.TEXT_FILE, required=False)
@click.option("--from-hosts", is_flag=True, help="Read CLAUDE.md, AGENTS.md and their like, and no FILE.")
@click.option("--here", is_flag=True, help="Put the memories of unknown projects into this one.")
@click.option(
    "--restore-forgotten", is_flag=True, help="Bring back those that were forgotten on this machine."
)
@pass_invocation
def import_(
    invocation: Invocation, file: TextIO | None, from_hosts: bool, here: bool, restore_forgotten: bool
) -> None:
    """Merge an export from another machine, matching projects by git remote.

    The latest revision of a memory wins, and its history keeps them all. Importing twice changes nothing.

    With --from-hosts, it makes memories of your agents' own files, so that each gets what only the others load. Run
    it again when they have changed.
    """
    if from_hosts and not (file or here or restore_forgotten):
        _import_from_hosts(invocation)
        return
    if from_hosts or file is None:
        raise click.UsageError("Name a FILE, or pass --from-hosts alone.")
    counts: Counter[str] = Counter()
    unmatched: Counter[str] = Counter()
    conflicts: list[str] = []
    for batch in _batches(_read(file)):
        done = invocation.call(
            ImportMemories(cwd=invocation.cwd, memories=batch, here=here, restore_forgotten=restore_forgotten)
        )
        counts.update({name: getattr(done, name) for name in _COUNTS})
        unmatched.update(done.unmatched)
        conflicts += done.conflicts
    lines = [f"{counts['added']} added, {counts['updated']} updated, {counts['unchanged']} unchanged."]
    if counts["forgotten"]:
        lines.append(
            f"{counts['forgotten']} forgotten here, and not brought back without --restore-forgotten."
        )
    lines += [
        f"Left out: {count} of {project}. Import again from a clone of it, or with --here."
        for project, count in unmatched.items()
    ]
    lines += [
        f"Both machines wrote on {topic!r}. The later text and protection hold; see `hctl memory history`."
        for topic in conflicts
    ]
    invocation.print(
        Imported(**counts, unmatched=dict(unmatched), conflicts=conflicts), lambda: safe("\n".join(lines))
    )


def _import_from_hosts(invocation: Invocation) -> None:
    done = invocation.call(ImportFromHosts(cwd=invocation.cwd, env=invocation.env))
    lines = [f"{path}: {pluralize(count, 'note')}" for path, count in done.files.items()]
    lines += [f"Left out {path}: {reason}." for path, reason in done.unread.items()]
    if not lines:
        lines.append("Found no notes in CLAUDE.md, AGENTS.md or their like.")
    lines.append(
        f"{done.added} added, {done.updated} updated, {done.ended} ended, {done.unchanged} unchanged."
    )
    if done.forgotten:
        lines.append(f"{done.forgotten} forgotten here, and not brought back.")
    invocation.print(done, lambda: safe("\n".join(lines)))


def _read(file: TextIO) -> list[PortableMemory]:
    """Read and decode the whole file before anything is sent, so that a bad line imports nothing."""
    text = files.read(file, _MAX_FILE_CHARS)
    if re.match(f"{files.SNAPSHOT}|{files.ARTIFACT}", text):
        message = f"{file.name} is an export of a run, and holds no memories."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Take it in with `hctl import FILE`.")
    memories = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            memories.append(msgspec.json.decode(line, type=PortableMemory))
        except (msgspec.DecodeError, RecursionError) as error:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS, f"{file.name}, line {number}: {error}.", _REMEDY
            ) from None
    if not memories:
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{file.name} holds no memories.", _REMEDY)
    return memories


def _batches(memories: Sequence[PortableMemory]) -> Iterator[list[PortableMemory]]:
    """Split the memories into requests that each fit in a frame."""
    batch: list[PortableMemory] = []
    size = 0
    for memory in memories:
        batch.append(memory)
        size += len(msgspec.json.encode(memory))
        if size > _BATCH_BYTES or len(batch) == _BATCH_MEMORIES:
            yield batch
            batch = []
            size = 0
    yield batch
