"""The `hctl outline` command, which lists what a file or a folder defines."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe
from harness_client.cli.recall_text import limit_option
from harness_protocol.symbol_text import describe_outline
from harness_protocol.symbols import ReadOutline


@click.command()
@click.argument("path")
@limit_option(1000, 10_000)
@pass_invocation
def outline(invocation: Invocation, path: str, limit: int) -> None:
    """List what a file or a folder defines, with the lines.

    It reads your work tree as it is now, less what a source would skip.

    \b
    Examples:
      hctl outline src/http.py
      hctl outline src --json
    """
    result = invocation.call(ReadOutline(cwd=invocation.cwd, path=path, limit=limit))
    invocation.print(result, lambda: safe(describe_outline(result)))
