"""The `hctl backup` command, which copies the database to a file."""

import os

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_size, safe
from harness_protocol.upkeep import BackUp, Backup


@click.command()
@click.argument("file", type=click.Path(dir_okay=False))
@pass_invocation
def backup(invocation: Invocation, file: str) -> None:
    """Copy the database to FILE, and verify the copy.

    Work goes on meanwhile. It holds runs, evidence, messages and memories. A run's code is on its branch, in your
    repository; logs, config.toml and your definitions are plain files.

    \b
    Examples:
      hctl backup ~/harnessd.db
    """
    copy = invocation.call(BackUp(path=os.path.abspath(file)))
    invocation.print(copy, lambda: f"Backed up and verified {describe(copy)}.")


def describe(found: Backup) -> str:
    """Name a backup, with its size and what it holds."""
    counts = f"runs: {found.runs:,}, messages: {found.messages:,}, memories: {found.memories:,}"
    return f"{safe(found.path)} ({format_size(found.bytes)}; {counts})"
