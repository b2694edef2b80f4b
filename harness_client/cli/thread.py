"""The `hctl thread` group of commands, which lists, reads, forks, merges and forgets recorded conversations."""

import textwrap

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line, format_table, join_nonempty, pluralize, safe, styled
from harness_client.cli.recall_text import confirm, limit_option, yes_option
from harness_client.cli.thread_import import import_threads
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.threads import (
    ForgetThread,
    ForkThread,
    ListThreads,
    MergedThread,
    MergeThread,
    Message,
    Messages,
    ReadThread,
)


@click.group()
def thread() -> None:
    """Read, import, fork, merge and forget recorded conversations.

    Your agents' are named HOST:SESSION, and each run leaves one that is named run:ID.

    \b
    Examples:
      hctl thread ls
      hctl thread fork design design-b --seq 12
      hctl thread merge design-b
    """


@thread.command()
@limit_option(50, 10_000)
@pass_invocation
def ls(invocation: Invocation, limit: int) -> None:
    """List this project's threads, the latest first."""
    result = invocation.call(ListThreads(cwd=invocation.cwd, limit=limit))
    rows = []
    for found in result.threads:
        fork_of = ""
        if found.parent:
            fork_of = safe(f"{found.parent}#{found.fork_seq}")
        rows.append(
            [
                safe(found.name),
                str(found.seq),
                found.updated_at[:16].replace("T", " "),
                fork_of,
                first_line(found.title or "", 80),
            ]
        )
    header = ["THREAD", "MESSAGES", "LATEST (UTC)", "FORK OF", "TITLE"]
    invocation.print(result, lambda: format_table(header, rows, if_empty="This project has no threads."))


@thread.command()
@click.argument("name")
@click.option("--after", type=click.IntRange(0), default=0, metavar="SEQ", help="Start after this message.")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Show at most N.")
@pass_invocation
def show(invocation: Invocation, name: str, after: int, limit: int | None) -> None:
    """Print a thread's messages."""
    result = _read_messages(invocation, name, after, limit)
    if not result.messages and not after:
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"This project has no messages in {name!r}.", "See `hctl thread ls`."
        )
    invocation.print(result, lambda: "\n\n".join(map(_describe, result.messages)))


def _read_messages(invocation: Invocation, name: str, after: int, limit: int | None) -> Messages:
    """Read a thread page by page, to its end or up to `limit` messages."""
    messages: list[Message] = []
    while True:
        request = ReadThread(cwd=invocation.cwd, thread=name, after=after)
        if limit:
            request.limit = min(request.limit, limit - len(messages))
        page = invocation.call(request)
        messages += page.messages
        if not page.more or len(messages) == limit:
            return Messages(messages=messages, more=page.more)
        after = messages[-1].seq


def _describe(message: Message) -> str:
    facts = [message.role, message.speaker, message.tool_call_id, f"{message.at[:19]}Z"]
    if message.protected:
        facts.append("protected")
    if message.withdrawn:
        facts.append("withdrawn")
    heading = styled(safe(f"#{message.seq} {join_nonempty(', ', facts)}"), bold=True)
    calls = [f"[tool call {call.id}] {call.name} {call.arguments}" for call in message.tool_calls]
    return heading + "\n" + textwrap.indent(safe(join_nonempty("\n", [message.text, *calls])), "  ")


@thread.command()
@click.argument("parent")
@click.argument("name")
@click.option(
    "--seq",
    "--at",
    type=click.IntRange(0),
    metavar="SEQ",
    help="The last message to share (default: the latest).",
)
@pass_invocation
def fork(invocation: Invocation, parent: str, name: str, seq: int | None) -> None:
    """Start the thread NAME, which sees PARENT up to a message."""
    forked = invocation.call(ForkThread(cwd=invocation.cwd, thread=parent, name=name, seq=seq))
    invocation.print(
        forked, lambda: safe(f"{forked.name} sees {forked.parent} up to message {forked.fork_seq}.")
    )


@thread.command()
@click.argument("name", metavar="FORK")
@click.option(
    "--skip-conflicts", is_flag=True, help="Leave out what conflicts with the parent's own decisions."
)
@click.option("--dry-run", is_flag=True, help="Show what would be merged, and change nothing.")
@pass_invocation
def merge(invocation: Invocation, name: str, skip_conflicts: bool, dry_run: bool) -> None:
    """Add a fork's decisions to its parent, with their origin.

    It shows those that conflict with what the parent has said since. Merging again adds only what is new.
    """
    result = invocation.call(
        MergeThread(cwd=invocation.cwd, thread=name, skip_conflicts=skip_conflicts, dry_run=dry_run)
    )
    invocation.print(result, lambda: _describe_merge(result, dry_run))


def _describe_merge(result: MergedThread, is_dry_run: bool) -> str:
    parts = []
    for decision in result.decisions:
        if decision.status == "present" and not decision.conflicts:
            continue
        heading = f"{decision.origin}, {decision.role}, {decision.at[:10]}"
        if decision.status != "merged":
            heading += {"present": ", merged before", "skipped": ", left out"}[decision.status]
        lines = [styled(safe(heading), bold=True), textwrap.indent(safe(decision.text), "  ")]
        lines += [styled(safe(f"  Replaces {old.id}: {old.text}"), dim=True) for old in decision.replaces]
        lines += [
            styled(safe(f"  Conflicts with {other.id}, {other.at[:10]}: {other.text}"), "yellow")
            for other in decision.conflicts
        ]
        parts.append("\n".join(lines))
    statuses = [decision.status for decision in result.decisions]
    verb = "Would merge" if is_dry_run else "Merged"
    summary = [
        f"{verb} {pluralize(statuses.count('merged'), 'decision')} of {result.thread} into {result.parent}."
    ]
    if "present" in statuses:
        summary.append(f"It already had {statuses.count('present')}.")
    if result.unread:
        summary.append(
            f"The fork's oldest {pluralize(result.unread, 'message')} could not be read, as it is so long."
        )
    if any(decision.conflicts and decision.status != "skipped" for decision in result.decisions):
        summary.append(
            f"Of two that conflict, the later counts. To settle it, say in {result.parent} which holds."
        )
    return "\n\n".join([*parts, safe(" ".join(summary))])


@thread.command()
@click.argument("name")
@click.option("--with-forks", is_flag=True, help="Forget its forks too, which share its messages.")
@yes_option
@pass_invocation
def forget(invocation: Invocation, name: str, with_forks: bool, yes: bool) -> None:
    """Erase a thread for good, from the disk too."""
    what = f"the thread {name}"
    if with_forks:
        what += " and its forks"
    confirm(invocation, f"Forget {what} for good?", yes=yes)
    gone = invocation.call(ForgetThread(cwd=invocation.cwd, thread=name, with_forks=with_forks))
    text = f"Forgot {', '.join(gone.threads)} (messages: {gone.messages:,})."
    if gone.promoted:
        text += f" Memories that were promoted from it stay: {', '.join(gone.promoted)}."
    if gone.merged_into:
        text += f" Decisions that were merged from it stay in {', '.join(gone.merged_into)}."
    invocation.print(gone, lambda: safe(text))


thread.add_command(import_threads)
