import click

from harness_client import hook as entry
from harness_client.hosts.events import HOSTS


@click.command()
@click.argument("host", type=click.Choice(HOSTS))
@click.option(
    entry.HOLD_FLAG, "hold", is_flag=True, help="Send the agent back while its attached run is unproved."
)
def hook(host: str, hold: bool) -> None:
    """Take an agent's event on stdin, and answer with context.

    `hctl setup` installs it. It always exits with 0, within 2 seconds; `hctl doctor` tells of any fault.

    \b
    Examples:
      hctl hook claude < payload.json
    """
    entry.main([host, *[entry.HOLD_FLAG] * hold])
