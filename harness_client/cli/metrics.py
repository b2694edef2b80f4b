"""The `hctl metrics` command, which prints the daemon's metrics."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_protocol.daemon import GetMetrics


@click.command()
@pass_invocation
def metrics(invocation: Invocation) -> None:
    """Print the daemon's metrics as Prometheus text.

    \b
    Examples:
      hctl metrics | grep outbox
    """
    result = invocation.call(GetMetrics())
    invocation.print(result, result.text.rstrip)
