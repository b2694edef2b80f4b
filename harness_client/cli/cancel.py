"""The `hctl cancel` command, which ends a run."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.run_text import print_run
from harness_client.cli.several_runs import change_each, only
from harness_protocol.runs import CancelRun


@click.command()
@runs_argument
@pass_invocation
def cancel(invocation: Invocation, runs: tuple[str, ...]) -> int:
    """End runs and all their processes. The work stays on their branches.

    \b
    Examples:
      hctl cancel 3f2a
      hctl cancel 3f2a 9c41
    """
    if len(runs) > 1:
        return change_each(invocation, runs, lambda run: invocation.call(CancelRun(run=run.id)), stops=True)
    print_run(invocation, invocation.call(CancelRun(cwd=invocation.cwd, run=only(runs))))
    return 0
