import click

from harness_client.cli.invocation import Invocation, invoked
from harness_protocol.daemon import GetMetrics


@click.command()
@invoked
def metrics(invocation: Invocation) -> None:
    """Print the daemon's metrics as Prometheus text.

    \b
    Examples:
      hctl metrics | grep outbox
    """
    result = invocation.call(GetMetrics())
    invocation.print(result, result.text.rstrip)
