import sys
from collections import Counter
from collections.abc import Iterator

import click
from msgspec import Struct

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import counted, safe
from harness_client.hosts import transcripts
from harness_client.hosts.transcripts import Stored
from harness_protocol.conversations import HOSTS, Host, ImportConversation, ListStamps, Row
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import Location, locate

_BATCH_ROWS, _BATCH_CHARS = 500, 1_000_000
_SAID_EVERY = 100


class _Account(Struct):
    conversations: int = 0
    messages: int = 0
    unchanged: int = 0
    unreadable_rows: int = 0
    skipped: dict[str, int] = {}


@click.command("import")
@click.argument("hosts", nargs=-1, type=click.Choice(HOSTS, case_sensitive=False), metavar="[HOST]...")
@click.option("--here", is_flag=True, help="Only this project's conversations, not those of all.")
@invoked
def import_threads(invocation: Invocation, hosts: tuple[Host, ...], here: bool) -> None:
    """Read the conversations that Claude Code, Codex and OpenCode have stored.

    Each goes to its own project. It takes only what is new, so it can be stopped and run again.
    """
    account, skipped, found = _Account(), Counter[str](), list[Stored]()
    for host in hosts or HOSTS:
        try:
            found += transcripts.find(host, invocation.env)
        except OSError as error:
            skipped[f"it cannot be read ({error})"] += 1
    stamps = invocation.call(ListStamps()).stamps
    changed = [stored for stored in found if stamps.get(stored.origin) != stored.stamp]
    account.unchanged = len(found) - len(changed)
    for stored in _with_progress(changed):
        try:
            reason = _import(invocation, stored, account, locate(invocation.cwd) if here else None)
        except OSError as error:
            reason = f"it cannot be read ({error.strerror or error})"
        except HarnessError as error:
            if error.code not in (ErrorCode.INVALID_PARAMS, ErrorCode.NOT_FOUND):
                raise
            reason = "its folder is gone" if error.code == ErrorCode.NOT_FOUND else "it is not understood"
        skipped.update([reason] if reason else [])
    account.skipped = dict(skipped)
    invocation.print(account, lambda: _describe(account))


def _with_progress(changed: list[Stored]) -> Iterator[Stored]:
    if sys.stderr.isatty() and changed:
        with click.progressbar(changed, label="Reading conversations", show_pos=True, file=sys.stderr) as bar:
            yield from bar
        return
    for number, stored in enumerate(changed):
        if number % _SAID_EVERY == 0:
            click.echo(f"Reading conversation {number + 1:,} of {len(changed):,}", err=True)
        yield stored


def _import(invocation: Invocation, stored: Stored, account: _Account, only: Location | None) -> str | None:
    """Why it was skipped, if it was."""
    transcript = stored.read()
    account.unreadable_rows += transcript.unreadable
    if not transcript.rows or not transcript.cwd:
        return "it has no messages"
    if only and not only.is_same_project(locate(transcript.cwd)):
        return "it is another project's"
    batches, added = list(_batches(transcript.rows)), 0
    for rows in batches:
        taken = invocation.call(
            ImportConversation(
                cwd=transcript.cwd,
                host=stored.host,
                conversation=transcript.conversation,
                branch=transcript.branch,
                rows=rows,
                origin=stored.origin,
                stamp=stored.stamp if rows is batches[-1] else None,
            )
        )
        if taken.skipped:
            return taken.skipped
        added += taken.added
    account.conversations, account.messages = account.conversations + bool(added), account.messages + added
    return None


def _batches(rows: list[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    chars = 0
    for row in rows:
        if batch and (len(batch) == _BATCH_ROWS or chars + len(row.text) + len(row.output) > _BATCH_CHARS):
            yield batch
            batch, chars = [], 0
        batch.append(row)
        chars += len(row.text) + len(row.output)
    yield batch


def _describe(account: _Account) -> str:
    messages = counted(account.messages, "new message")
    lines = [f"Imported {messages}, of {counted(account.conversations, 'conversation')}."]
    lines += [f"{account.unchanged:,} had not changed since the last import."] * bool(account.unchanged)
    lines += [f"Skipped {count:,}: {safe(reason)}." for reason, count in account.skipped.items()]
    if account.unreadable_rows:
        lines.append(f"Cut short or not understood: {counted(account.unreadable_rows, 'row')}.")
    return "\n".join(lines)
