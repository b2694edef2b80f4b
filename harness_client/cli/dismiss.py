"""The `hctl dismiss` command, which takes a failed run out of the inbox."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_protocol.decisions import DismissRun


@click.command()
@run_argument
@pass_invocation
def dismiss(invocation: Invocation, run: str | None) -> None:
    """Take a failed run out of the inbox. Its work stays on its branch.

    \b
    Examples:
      hctl dismiss 3f2a
    """
    dismissed = invocation.call(DismissRun(cwd=invocation.cwd, run=run))
    invocation.print(dismissed, lambda: f"Run {dismissed.id} is out of the inbox. `hctl ls` still shows it.")
