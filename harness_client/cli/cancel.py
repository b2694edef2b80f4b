"""The `hctl cancel` command, which ends a run."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import print_run
from harness_protocol.runs import CancelRun


@click.command()
@run_argument
@pass_invocation
def cancel(invocation: Invocation, run: str | None) -> None:
    """End a run and all its processes. Its work stays on its branch.

    \b
    Examples:
      hctl cancel 3f2a
    """
    print_run(invocation, invocation.call(CancelRun(cwd=invocation.cwd, run=run)))
