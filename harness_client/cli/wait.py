"""The `hctl wait` command, which follows a run that is already under way."""

import click

from harness_client.cli.batch_text import describe_stopped
from harness_client.cli.follow import follow_to_the_end, set_detached
from harness_client.cli.follow_candidates import follow_candidates
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import timeout_option
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import EXIT_STATUSES
from harness_protocol.batches import WaitForAll
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import ShowRun


@click.command()
@run_argument
@click.option(
    "--all",
    "-a",
    "for_all",
    is_flag=True,
    help="Wait until no run of this project is working, queued or landing.",
)
@timeout_option
@pass_invocation
def wait(invocation: Invocation, run: str | None, for_all: bool, timeout: float | None) -> int:
    """Follow a run until it is ready, needs you or ends.

    The exit status is 0 if the run is proved, 1 if it failed, was cancelled or is stale, and 3 if it
    waits for a person. On a terminal, you are asked about what the agent wants to do. For a candidate
    of --best-of, it follows them all, and prints the chosen one.

    With --all, it is 0 only if all are proved or complete. A failure that you have retried or dismissed
    does not count.

    \b
    Examples:
      hctl wait
      hctl wait 3f2a --timeout 600 && hctl merge 3f2a
      hctl wait --all --timeout 28800
    """
    if for_all and run:
        raise click.UsageError("Give either RUN or --all.")
    if for_all:
        return _wait_for_all(invocation, timeout)
    found = invocation.call(ShowRun(cwd=invocation.cwd, run=run))
    if invocation.can_ask and timeout is None:
        for run_id in [candidate.id for candidate in found.candidates] or [found.id]:
            set_detached(invocation, run_id, detach=False)
    if found.candidacy == "competing" or (found.candidacy and found.outcome != "working"):
        return follow_candidates(invocation, found, timeout)
    # A working run's progress is shown from its start. A run that has stopped needs only its receipt.
    after = 0 if found.outcome == "working" else found.cursor
    return follow_to_the_end(invocation, found, after, timeout)


def _wait_for_all(invocation: Invocation, timeout_s: float | None) -> int:
    try:
        result = invocation.call(WaitForAll(cwd=invocation.cwd, timeout_s=timeout_s))
    except HarnessError as error:
        if error.code != ErrorCode.DEADLINE:
            raise
        message = f"Some runs are still working after {timeout_s:g} s."
        raise HarnessError(error.code, message, "They go on. Wait again: hctl wait --all") from None
    invocation.print(result, lambda: describe_stopped(result.runs))
    outcomes = {run.outcome for run in result.runs}
    return next((EXIT_STATUSES[worst] for worst in ("unproved", "waiting") if worst in outcomes), 0)
