"""The `hctl top` command, which opens the dashboard of `harness_client.tui`."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation


@click.command()
@click.option(
    "--all",
    "-a",
    "everywhere",
    is_flag=True,
    help="Cover every project. Outside a project, that is the default.",
)
@pass_invocation
def top(invocation: Invocation, everywhere: bool) -> None:
    """Open the dashboard: what waits for you, runs, memory and health.

    \b
    Examples:
      hctl top
    """
    if not invocation.can_ask:
        raise click.UsageError(
            "The dashboard needs a terminal, and has no JSON. Use `hctl status`, `ls` or `inbox`."
        )
    from harness_client.tui.app import Dashboard

    Dashboard(invocation.cwd, invocation.env, everywhere=everywhere).run()
