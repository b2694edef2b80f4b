import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.run_text import print_run, run_argument
from harness_protocol.runs import ShowRun


@click.command()
@run_argument
@invoked
def show(invocation: Invocation, run: str | None) -> None:
    """Show a run and its evidence.

    RUN is an id or a unique prefix, and defaults to the project's latest run.

    \b
    Examples:
      hctl show
      hctl show 3f2a --json
    """
    print_run(invocation, invocation.call(ShowRun(cwd=invocation.cwd, run=run)))
