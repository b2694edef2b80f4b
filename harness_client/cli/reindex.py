"""The `hctl reindex` command, which builds the search index afresh."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import pluralize
from harness_protocol.recall import Reindex


@click.command()
@click.option("--all", "-a", "everywhere", is_flag=True, help="Cover every project, not only this one.")
@pass_invocation
def reindex(invocation: Invocation, everywhere: bool) -> None:
    """Build the search index afresh.

    The daemon goes on serving. It does this by itself when it finds an index lost or corrupt.

    \b
    Examples:
      hctl reindex
      hctl reindex --all
    """
    done = invocation.call(Reindex(cwd=None if everywhere else invocation.cwd))
    invocation.print(
        done,
        lambda: (
            f"Indexed {pluralize(done.items, 'item')}. If there is an embedder, their vectors follow in the background."
        ),
    )
