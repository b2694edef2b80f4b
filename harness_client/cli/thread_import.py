"""The `hctl thread import` command, which sends the conversations that the user's agents have stored to the daemon."""

import sys
from collections import Counter
from collections.abc import Iterator

import click
from msgspec import Struct

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import pluralize, safe
from harness_client.hosts import transcripts
from harness_client.hosts.removed_worktrees import RepositoryFinder
from harness_client.hosts.transcripts import StoredConversation, Transcript
from harness_protocol.conversations import FOLDER_IS_GONE, HOSTS, Host, ImportConversation, ListStamps, Row
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.hosts import TITLES
from harness_protocol.projects import ListProjects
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
    only_project = locate(invocation.cwd) if here else None
    # A conversation whose folder is gone waits until the others have made their repositories known.
    homeless = []
    for stored in _with_progress(changed):
        reason = _try_import(invocation, stored, totals, only_project, None)
        if reason == FOLDER_IS_GONE:
            homeless.append(stored)
        elif reason:
            skipped[reason] += 1
    if homeless:
        projects = invocation.call(ListProjects()).projects
        finder = RepositoryFinder(
            [invocation.cwd, *(folder.path for each in projects for folder in each.folders)]
        )
        reasons = [_try_import(invocation, stored, totals, only_project, finder) for stored in homeless]
        skipped.update(filter(None, reasons))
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


def _try_import(
    invocation: Invocation,
    stored: StoredConversation,
    totals: _Totals,
    only_project: FolderLocation | None,
    finder: RepositoryFinder | None,
) -> str | None:
    """Import one conversation, and add to the totals. Return why it was skipped, or None if it was not."""
    try:
        transcript = stored.read()
        if finder is None:
            totals.unreadable_rows += transcript.unreadable
        if not transcript.rows or not transcript.cwd:
            return _why_empty(stored.host, transcript)
        repository = finder.find(transcript) if finder else None
        folder = repository or transcript.cwd
        if only_project and not only_project.is_same_project(locate(folder)):
            return "it is another project's"
        return _send(invocation, stored, transcript, repository, totals)
    except OSError as error:
        return f"it cannot be read ({error.strerror or error})"
    except HarnessError as error:
        if error.code not in (ErrorCode.INVALID_PARAMS, ErrorCode.NOT_FOUND):
            raise
        return FOLDER_IS_GONE if error.code == ErrorCode.NOT_FOUND else "it is not understood"


def _why_empty(host: Host, transcript: Transcript) -> str:
    """Tell a conversation in which nothing was said from one that could not be read."""
    if not transcript.unknown and not transcript.unreadable and not transcript.rows:
        return "it has no messages"
    reason = f"it is in an unknown format of {TITLES[host]}"
    if transcript.unknown:
        reason += f" ({min(transcript.unknown)[:40]})"
    return reason


def _send(
    invocation: Invocation,
    stored: StoredConversation,
    transcript: Transcript,
    repository: str | None,
    totals: _Totals,
) -> str | None:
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
                repository=repository,
                # Only with the last batch, so that an import which is cut short is taken up again.
                stamp=stored.stamp if rows is batches[-1] else None,
                title=transcript.title if rows is batches[-1] else "",
                has_private_part=transcript.has_private_part,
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
