"""The `hctl pause` command, which stops a run's processes until it is resumed."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import print_run
from harness_protocol.runs import PauseRun


@click.command()
@run_argument
@pass_invocation
def pause(invocation: Invocation, run: str | None) -> None:
    """Stop a run's processes for now, and commit its work.

    The run gives up its slot. A turn that is cut short is repeated on resume, and spends no attempt.

    \b
    Examples:
      hctl pause 3f2a
    """
    print_run(invocation, invocation.call(PauseRun(cwd=invocation.cwd, run=run)))
