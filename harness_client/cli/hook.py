"""The help of `hctl hook`. For speed, `harness_client.entry` calls the hook itself without loading this."""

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

    `hctl setup` installs it. It always exits with 0, within 2 seconds; `hctl doctor` reports any fault.

    \b
    Examples:
      hctl hook claude < payload.json
    """
    arguments = [host]
    if hold:
        arguments.append(entry.HOLD_FLAG)
    entry.main(arguments)
