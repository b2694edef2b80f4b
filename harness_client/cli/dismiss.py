"""The `hctl dismiss` command, which takes a failed run out of the inbox."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.several_runs import change_each, only
from harness_protocol.decisions import DismissRun


@click.command()
@runs_argument
@pass_invocation
def dismiss(invocation: Invocation, runs: tuple[str, ...]) -> int:
    """Take failed runs out of the inbox. The work stays on their branches.

    \b
    Examples:
      hctl dismiss 3f2a
    """
    if len(runs) > 1:
        return change_each(invocation, runs, lambda run: invocation.call(DismissRun(run=run.id)))
    dismissed = invocation.call(DismissRun(cwd=invocation.cwd, run=only(runs)))
    invocation.print(dismissed, lambda: f"Run {dismissed.id} is out of the inbox. `hctl ls` still shows it.")
    return 0
