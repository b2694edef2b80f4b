"""The `hctl ls` command, which lists runs."""

import os
from datetime import UTC, datetime

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line, format_duration, format_table, safe
from harness_client.cli.run_text import format_state
from harness_protocol.runs import ListRuns, Run


@click.command()
@click.option("--all", "-a", "everywhere", is_flag=True, help="List the runs of every project.")
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1, 1000),
    default=20,
    metavar="N",
    help="List at most N (default 20).",
)
@pass_invocation
def ls(invocation: Invocation, everywhere: bool, limit: int) -> None:
    """List this project's runs, newest first.

    \b
    Examples:
      hctl ls
      hctl ls --all --json
    """
    result = invocation.call(ListRuns(cwd=None if everywhere else invocation.cwd, limit=limit))
    header = ["RUN", "STATE", "ATTEMPT", "AGE", "TASK"]
    if everywhere:
        header.insert(1, "PROJECT")
    rows = [_make_row(run, with_project=everywhere) for run in result.runs]
    invocation.print(
        result, lambda: format_table(header, rows, if_empty='No runs yet. Start one: hctl run "TASK"')
    )


def _make_row(run: Run, *, with_project: bool) -> list[str]:
    age = format_duration((datetime.now(UTC) - datetime.fromisoformat(run.created_at)).total_seconds())
    cells = [run.id]
    if with_project:
        cells.append(safe(os.path.basename(run.project)))
    return [
        *cells,
        format_state(run),
        f"{run.attempt}/{run.max_attempts}",
        age,
        first_line(run.title or run.task, 60),
    ]
