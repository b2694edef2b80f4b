"""The `hctl refs` command, which finds where a symbol is defined and used."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe
from harness_client.cli.recall_text import limit_option
from harness_protocol.symbol_text import describe_references
from harness_protocol.symbols import FindReferences


@click.command()
@click.argument("symbol")
@limit_option(200, 10_000)
@pass_invocation
def refs(invocation: Invocation, symbol: str, limit: int) -> None:
    """Find where a symbol is defined and used.

    It goes by the exact name, and leaves out comments and strings. A qualifier narrows only the definitions.

    \b
    Examples:
      hctl refs retry_budget
      hctl refs Client.send --json
    """
    result = invocation.call(FindReferences(cwd=invocation.cwd, symbol=symbol, limit=limit))
    invocation.print(result, lambda: safe(describe_references(result)))
