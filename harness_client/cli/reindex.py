import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import counted
from harness_protocol.recall import Reindex


@click.command()
@click.option("--all", "-a", "everywhere", is_flag=True, help="Cover every project, not only this one.")
@invoked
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
            f"Indexed {counted(done.items, 'item')}. If there is an embedder, their vectors follow in the background."
        ),
    )
