"""The `hctl inbox` command, which says what has landed, what has failed, and what waits for the user."""

import click

from harness_client.cli.inbox_text import describe_inbox
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_protocol.decisions import ClearInbox, ReadInbox
from harness_protocol.errors import ErrorCode, HarnessError


@click.command()
@click.option(
    "--all",
    "-a",
    "everywhere",
    is_flag=True,
    help="Cover every project. Outside a project, that is the default.",
)
@click.option("--clear", is_flag=True, help="First take out what has landed or was cancelled.")
@pass_invocation
def inbox(invocation: Invocation, everywhere: bool, clear: bool) -> None:
    """Say what landed, failed or waits for you, and what it cost.

    It tells of recent batches, and of runs that landed with nobody following. A failed run is listed until
    you retry, revise or dismiss it, and the runs that it holds are named under it.

    \b
    Examples:
      hctl inbox
      hctl inbox --all --json
    """
    request = ClearInbox if clear else ReadInbox
    try:
        result = invocation.call(request(cwd=None if everywhere else invocation.cwd))
    except HarnessError as error:
        if error.code != ErrorCode.NOT_FOUND:
            raise
        result = invocation.call(request())
    invocation.print(result, lambda: describe_inbox(result))
