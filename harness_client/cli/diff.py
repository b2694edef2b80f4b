import sys

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import coloured_diff, table, visible
from harness_client.cli.run_text import run_argument
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Diff, DiffRun


@click.command()
@run_argument
@click.option("--stat", is_flag=True, help="List the files, with their added and removed lines.")
@invoked
def diff(invocation: Invocation, run: str | None, stat: bool) -> None:
    """Show what a run has changed, uncommitted work included.

    \b
    Examples:
      hctl diff
      hctl diff 3f2a --stat
    """
    result = invocation.call(DiffRun(cwd=invocation.cwd, run=run))
    if run is None and result.files and not invocation.as_json:
        # `merge` may mean another: the only one that is ready.
        click.echo(f"The latest run, {result.run}, has changed:", err=True)
    if invocation.as_json:
        invocation.print(result, str)
    elif not result.files:
        click.echo(f"Run {result.run} has changed nothing.", err=True)
    elif stat:
        rows = [
            ["bin" if f.added is None else f"+{f.added} -{f.removed}", visible(f.path)] for f in result.files
        ]
        click.echo(table(["LINES", "FILE"], rows))
    else:
        print_patch(result)


def print_patch(result: Diff) -> None:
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
