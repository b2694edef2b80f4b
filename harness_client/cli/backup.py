import os

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe, size
from harness_protocol.upkeep import BackUp, Backup


@click.command()
@click.argument("file", type=click.Path(dir_okay=False))
@invoked
def backup(invocation: Invocation, file: str) -> None:
    """Copy the database to FILE, and verify the copy.

    Work goes on meanwhile. It holds runs, evidence, messages and memories. A run's code is on its branch, in your
    repository; logs, config.toml and your definitions are plain files.

    \b
    Examples:
      hctl backup ~/harnessd.db
    """
    made = invocation.call(BackUp(path=os.path.abspath(file)))
    invocation.print(made, lambda: f"Backed up and verified {describe(made)}.")


def describe(found: Backup) -> str:
    counts = f"runs: {found.runs:,}, messages: {found.messages:,}, memories: {found.memories:,}"
    return f"{safe(found.path)} ({size(found.bytes)}; {counts})"
