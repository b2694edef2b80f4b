"""The `hctl mcp` command, which runs the MCP server of `harness_client.mcp` on stdio."""

import gc

import click

from harness_client.cli.invocation import Invocation, pass_invocation


@click.command()
@click.option(
    "--allow",
    "groups",
    type=click.Choice(["memory", "runs"], case_sensitive=False),
    multiple=True,
    help="Also offer the tools that save memories, or that drive an attached run. Repeatable.",
)
@pass_invocation
def mcp(invocation: Invocation, groups: tuple[str, ...]) -> None:
    """Serve this project's memory and runs to an agent, over MCP.

    It speaks on stdio, and is read-only unless you allow more. `hctl setup` installs it.

    \b
    Examples:
      hctl mcp
      hctl mcp --allow memory --allow runs
    """
    # The SDK takes a second to import, and that makes no garbage to collect.
    gc.disable()
    from harness_client.mcp.server import build

    gc.freeze()
    gc.enable()
    build(invocation.cwd, invocation.env, groups).run()
