"""The `hctl diff` command, which shows what a run has changed."""

import sys

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import coloured_diff, format_table, visible
from harness_client.cli.run_argument import run_argument
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Diff, DiffRun, FileChange


@click.command()
@run_argument
@click.option("--stat", is_flag=True, help="List the files, with their added and removed lines.")
@pass_invocation
def diff(invocation: Invocation, run: str | None, stat: bool) -> None:
    """Show what a run has changed, uncommitted work included.

    \b
    Examples:
      hctl diff
      hctl diff 3f2a --stat
    """
    result = invocation.call(DiffRun(cwd=invocation.cwd, run=run))
    if run is None and result.files and not invocation.as_json:
        # Name the run, since a bare `hctl merge` may mean another: the only one that is ready.
        click.echo(f"The latest run, {result.run}, has changed:", err=True)
    if invocation.as_json:
        invocation.print(result, str)
    elif not result.files:
        click.echo(f"Run {result.run} has changed nothing.", err=True)
    elif stat:
        rows = [[_count_lines(file), visible(file.path)] for file in result.files]
        click.echo(format_table(["LINES", "FILE"], rows))
    else:
        print_patch(result)


def _count_lines(file: FileChange) -> str:
    if file.added is None:
        return "bin"
    return f"+{file.added} -{file.removed}"


def print_patch(result: Diff) -> None:
    """Print a patch: coloured on a terminal, and unaltered into a pipe, so that it can be applied."""
    if result.patch is None:
        raise HarnessError(
            ErrorCode.TOO_LARGE,
            "The patch is over 2 MiB.",
            f"Use --stat, or run: git diff {result.base} {result.tree}",
        )
    if not sys.stdout.isatty():
        if "\ufffd" in result.patch or any(file.added is None for file in result.files):
            exact = f"git diff --binary {result.base} {result.tree}"
            click.echo(f"Some of these files are not UTF-8 text. For a patch that applies: {exact}", err=True)
        click.echo(result.patch.encode(), nl=False)
        return
    click.echo(coloured_diff(result.patch.removesuffix("\n")))
