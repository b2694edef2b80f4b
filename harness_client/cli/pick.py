"""The `hctl pick` command, which chooses one of the candidates of `hctl run --best-of`."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import print_run
from harness_protocol.decisions import PickRun


@click.command()
@run_argument
@pass_invocation
def pick(invocation: Invocation, run: str | None) -> None:
    """Choose a candidate of `hctl run --best-of` yourself.

    It takes the place of the one that was chosen, unless that has landed or has a pull request. If the
    candidates were started with --land, it lands once it is proved.

    \b
    Examples:
      hctl pick 9c41
    """
    if run is None:
        raise click.UsageError("Name the candidate. `hctl show` lists them.")
    print_run(invocation, invocation.call(PickRun(cwd=invocation.cwd, env=invocation.env, run=run)))
