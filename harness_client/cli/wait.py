"""The `hctl wait` command, which follows a run that is already under way."""

import click

from harness_client.cli.follow import follow_to_the_end, set_detached
from harness_client.cli.invocation import Invocation, Seconds, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_protocol.runs import ShowRun


@click.command()
@run_argument
@click.option(
    "--timeout",
    type=Seconds(0, 1e9),
    metavar="SECONDS",
    help="Give up after this long, with status 5.",
)
@pass_invocation
def wait(invocation: Invocation, run: str | None, timeout: float | None) -> int:
    """Follow a run until it is ready, needs you or ends.

    The exit status is 0 if the run is proved, 1 if it failed, was cancelled or is stale, and 3 if it
    waits for a person. On a terminal, you are asked about what the agent wants to do.

    \b
    Examples:
      hctl wait
      hctl wait 3f2a --timeout 600 && hctl merge 3f2a
    """
    found = invocation.call(ShowRun(cwd=invocation.cwd, run=run))
    if invocation.can_ask and timeout is None:
        set_detached(invocation, found, detach=False)
    # A working run's progress is shown from its start. A run that has stopped needs only its receipt.
    after = 0 if found.outcome == "working" else found.cursor
    return follow_to_the_end(invocation, found, after, timeout)
