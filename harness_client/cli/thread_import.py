"""The `hctl thread import` command, which sends the conversations that the user's agents have stored to the daemon."""

import sys
from collections import Counter
from collections.abc import Iterator

import click
from msgspec import Struct

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import pluralize, safe
from harness_client.hosts import transcripts
from harness_client.hosts.transcripts import StoredConversation
from harness_protocol.conversations import HOSTS, Host, ImportConversation, ListStamps, Row
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import FolderLocation, locate

_BATCH_ROWS = 500
_BATCH_CHARS = 1_000_000
_PROGRESS_EVERY = 100


class _Totals(Struct):
    """The totals of an import, which are also its JSON result. `skipped` counts conversations by reason."""

    conversations: int = 0
    messages: int = 0
    unchanged: int = 0
    unreadable_rows: int = 0
    skipped: dict[str, int] = {}


@click.command("import")
@click.argument("hosts", nargs=-1, type=click.Choice(HOSTS, case_sensitive=False), metavar="[HOST]...")
@click.option("--here", is_flag=True, help="Only this project's conversations, not those of all.")
@pass_invocation
def import_threads(invocation: Invocation, hosts: tuple[Host, ...], here: bool) -> None:
    """Read the conversations that Claude Code, Codex and OpenCode have stored.

    Each goes to its own project. It takes only what is new, so it can be stopped and run again.
    """
    totals = _Totals()
    skipped: Counter[str] = Counter()
    found: list[StoredConversation] = []
    for host in hosts or HOSTS:
        try:
            found += transcripts.find(host, invocation.env)
        except OSError as error:
            skipped[f"it cannot be read ({error})"] += 1
    stamps = invocation.call(ListStamps()).stamps
    changed = [stored for stored in found if stamps.get(stored.origin) != stored.stamp]
    totals.unchanged = len(found) - len(changed)
    for stored in _with_progress(changed):
        try:
            reason = _import_conversation(
                invocation, stored, totals, locate(invocation.cwd) if here else None
            )
        except OSError as error:
            reason = f"it cannot be read ({error.strerror or error})"
        except HarnessError as error:
            if error.code not in (ErrorCode.INVALID_PARAMS, ErrorCode.NOT_FOUND):
                raise
            reason = "its folder is gone" if error.code == ErrorCode.NOT_FOUND else "it is not understood"
        if reason:
            skipped[reason] += 1
    totals.skipped = dict(skipped)
    invocation.print(totals, lambda: _describe(totals))


def _with_progress(changed: list[StoredConversation]) -> Iterator[StoredConversation]:
    """Yield each conversation, and show the progress on stderr."""
    if sys.stderr.isatty() and changed:
        with click.progressbar(changed, label="Reading conversations", show_pos=True, file=sys.stderr) as bar:
            yield from bar
        return
    for number, stored in enumerate(changed):
        if number % _PROGRESS_EVERY == 0:
            click.echo(f"Reading conversation {number + 1:,} of {len(changed):,}", err=True)
        yield stored


def _import_conversation(
    invocation: Invocation, stored: StoredConversation, totals: _Totals, only_project: FolderLocation | None
) -> str | None:
    """Import one conversation, and add to the totals. Return why it was skipped, or None if it was not."""
    transcript = stored.read()
    totals.unreadable_rows += transcript.unreadable
    if not transcript.rows or not transcript.cwd:
        return "it has no messages"
    if only_project and not only_project.is_same_project(locate(transcript.cwd)):
        return "it is another project's"
    batches = list(_batches(transcript.rows))
    added = 0
    for rows in batches:
        result = invocation.call(
            ImportConversation(
                cwd=transcript.cwd,
                host=stored.host,
                conversation=transcript.conversation,
                branch=transcript.branch,
                rows=rows,
                origin=stored.origin,
                # Only with the last batch, so that an import which is cut short is taken up again.
                stamp=stored.stamp if rows is batches[-1] else None,
            )
        )
        if result.skipped:
            return result.skipped
        added += result.added
    if added:
        totals.conversations += 1
        totals.messages += added
    return None


def _batches(rows: list[Row]) -> Iterator[list[Row]]:
    """Split a conversation into requests that each fit in a frame."""
    batch: list[Row] = []
    chars = 0
    for row in rows:
        if batch and (len(batch) == _BATCH_ROWS or chars + len(row.text) + len(row.output) > _BATCH_CHARS):
            yield batch
            batch = []
            chars = 0
        batch.append(row)
        chars += len(row.text) + len(row.output)
    yield batch


def _describe(totals: _Totals) -> str:
    messages = pluralize(totals.messages, "new message")
    lines = [f"Imported {messages}, of {pluralize(totals.conversations, 'conversation')}."]
    if totals.unchanged:
        lines.append(f"{totals.unchanged:,} had not changed since the last import.")
    lines += [f"Skipped {count:,}: {safe(reason)}." for reason, count in totals.skipped.items()]
    if totals.unreadable_rows:
        lines.append(f"Cut short or not understood: {pluralize(totals.unreadable_rows, 'row')}.")
    return "\n".join(lines)
