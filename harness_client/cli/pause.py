"""The `hctl pause` command, which stops a run's processes until it is resumed."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.run_text import print_run
from harness_client.cli.several_runs import change_each, only
from harness_protocol.runs import PauseRun


@click.command()
@runs_argument
@pass_invocation
def pause(invocation: Invocation, runs: tuple[str, ...]) -> int:
    """Stop a run's processes for now, and commit its work.

    The run gives up its slot. A turn that is cut short is repeated on resume, and spends no attempt.

    \b
    Examples:
      hctl pause 3f2a
      hctl pause 3f2a 9c41
    """
    if len(runs) > 1:
        return change_each(invocation, runs, lambda run: invocation.call(PauseRun(run=run.id)), stops=True)
    print_run(invocation, invocation.call(PauseRun(cwd=invocation.cwd, run=only(runs))))
    return 0
