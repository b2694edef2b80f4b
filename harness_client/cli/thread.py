import textwrap

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe, styled, table
from harness_client.cli.recall_text import confirm, limit_option, yes_option
from harness_client.cli.thread_import import import_threads
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.threads import ForgetThread, ForkThread, ListThreads, Message, Messages, ReadThread


@click.group()
def thread() -> None:
    """Read, import, fork and forget recorded conversations.

    Your agents' are named HOST:SESSION, and each run leaves one that is named run:ID.

    \b
    Examples:
      hctl thread ls
      hctl thread fork design design-b --seq 12
    """


@thread.command()
@limit_option(50, 10_000)
@invoked
def ls(invocation: Invocation, limit: int) -> None:
    """List this project's threads, the latest first."""
    result = invocation.call(ListThreads(cwd=invocation.cwd, limit=limit))
    rows = [
        [
            safe(t.name),
            str(t.seq),
            t.updated_at[:16].replace("T", " "),
            safe(f"{t.parent}#{t.fork_seq}") if t.parent else "",
        ]
        for t in result.threads
    ]
    header = ["THREAD", "MESSAGES", "LATEST (UTC)", "FORK OF"]
    invocation.print(result, lambda: table(header, rows) if rows else "This project has no threads.")


@thread.command()
@click.argument("name")
@click.option("--after", type=click.IntRange(0), default=0, metavar="SEQ", help="Start after this message.")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Show at most N.")
@invoked
def show(invocation: Invocation, name: str, after: int, limit: int | None) -> None:
    """Print a thread's messages."""
    result = Messages(messages=[], more=True)
    while result.more and (room := limit - len(result.messages) if limit else 1000):
        last = result.messages[-1].seq if result.messages else after
        page = invocation.call(ReadThread(cwd=invocation.cwd, thread=name, after=last, limit=min(room, 1000)))
        result = Messages(messages=result.messages + page.messages, more=page.more)
    if not result.messages and not after:
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"This project has no messages in {name!r}.", "See `hctl thread ls`."
        )
    invocation.print(result, lambda: "\n\n".join(map(_describe, result.messages)))


def _describe(message: Message) -> str:
    facts = [
        message.role,
        message.speaker,
        message.tool_call_id,
        f"{message.at[:19]}Z",
        message.protected and "protected",
    ]
    heading = styled(safe(f"#{message.seq} {', '.join(fact for fact in facts if fact)}"), bold=True)
    calls = [f"[tool call {call.id}] {call.name} {call.arguments}" for call in message.tool_calls]
    return heading + "\n" + textwrap.indent(safe("\n".join(filter(None, [message.text, *calls]))), "  ")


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
@invoked
def fork(invocation: Invocation, parent: str, name: str, seq: int | None) -> None:
    """Start the thread NAME, which sees PARENT up to a message."""
    made = invocation.call(ForkThread(cwd=invocation.cwd, thread=parent, name=name, seq=seq))
    invocation.print(made, lambda: safe(f"{made.name} sees {made.parent} up to message {made.fork_seq}."))


@thread.command()
@click.argument("name")
@click.option("--with-forks", is_flag=True, help="Forget its forks too, which share its messages.")
@yes_option
@invoked
def forget(invocation: Invocation, name: str, with_forks: bool, yes: bool) -> None:
    """Erase a thread for good, from the disk too."""
    confirm(invocation, f"Forget the thread {name}{' and its forks' * with_forks} for good?", yes=yes)
    gone = invocation.call(ForgetThread(cwd=invocation.cwd, thread=name, with_forks=with_forks))
    kept = f" Memories that were promoted from it stay: {', '.join(gone.promoted)}." * bool(gone.promoted)
    invocation.print(
        gone, lambda: safe(f"Forgot {', '.join(gone.threads)} (messages: {gone.messages:,}).{kept}")
    )


thread.add_command(import_threads)
