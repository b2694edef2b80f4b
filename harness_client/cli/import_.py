"""The `hctl import` command, which verifies and stores a run's snapshot, or saves an edited artifact."""

import re
from typing import Any, TextIO

import click
import msgspec

from harness_client.cli import files
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.spec import MAX_FILE_CHARS, save_and_report
from harness_protocol.delivery import MAX_SNAPSHOT_BYTES, SNAPSHOT_FORMAT, Imported, ImportRun
from harness_protocol.errors import ErrorCode, HarnessError


@click.command("import")
@click.argument("file", type=files.TEXT_FILE)
@click.option("--run", metavar="RUN", help="Save an artifact to this run, not to the one that it is from.")
@click.option("--dry-run", is_flag=True, help="Only verify a snapshot.")
@pass_invocation
def import_(invocation: Invocation, file: TextIO, run: str | None, dry_run: bool) -> None:
    """Take in what `hctl export` wrote.

    A snapshot is verified, and kept for `show`, `spec` and `export` to read; it is never run. An artifact that you
    have edited becomes a new revision, and what depends on it goes stale.

    \b
    Examples:
      hctl import run.json --dry-run
      hctl import plan.md
    """
    # An export is indented, and the limit applies to its compact form.
    text = files.read(file, 4 * MAX_SNAPSHOT_BYTES)
    if re.match(files.MEMORIES, text):
        message = f"{file.name} is an export of memories, not of a run."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Take it in with `hctl memory import FILE`.")
    document = _decode_object(file.name, text)
    if document.get("format") != SNAPSHOT_FORMAT:
        if dry_run:
            raise click.UsageError(f"--dry-run is for a run's snapshot, and {file.name} is not one.")
        if len(text) > MAX_FILE_CHARS:
            message = f"{file.name} is not a run's snapshot."
            raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Use a file that `hctl export` wrote.")
        save_and_report(invocation, run, None, text)
        return
    if run:
        raise click.UsageError("--run is for an artifact, and this is a snapshot.")
    if len(msgspec.json.encode(document)) > MAX_SNAPSHOT_BYTES + 100:
        message = f"{file.name} is over {MAX_SNAPSHOT_BYTES >> 20} MiB."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Use a file that `hctl export` wrote.")
    done = invocation.call(ImportRun(snapshot=document, dry_run=dry_run))
    invocation.print(done, lambda: _describe(done, dry_run))


def _decode_object(name: str, text: str) -> dict[str, Any]:
    """Decode a JSON object. Any other text, such as an artifact in Markdown, gives an empty one."""
    if not text.lstrip().startswith("{"):
        return {}
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        message = f"{name} is not whole: {error}."
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, message, "Nothing was imported. Export it again."
        ) from None


def _describe(done: Imported, dry_run: bool) -> str:
    outcome = f"See it with `hctl show {done.run}`."
    if dry_run:
        outcome = "It was not stored."
    elif not done.is_stored:
        outcome = f"It was here already. {outcome}"
    return (
        f"The snapshot of run {done.run} is intact: {done.events} events, {done.artifacts} artifact revisions.\n"
        f"Its chain ends in {done.head}.\n{outcome}"
    )
