import click

from harness_client.cli.invocation import Invocation, invoked


@click.command()
@click.option("--all", "-a", "everywhere", is_flag=True, help="Cover every project, as it does outside one.")
@invoked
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
