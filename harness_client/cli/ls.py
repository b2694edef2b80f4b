import os
from datetime import UTC, datetime

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import duration, first_line, safe, table
from harness_client.cli.run_text import state_of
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
@invoked
def ls(invocation: Invocation, everywhere: bool, limit: int) -> None:
    """List this project's runs, newest first.

    \b
    Examples:
      hctl ls
      hctl ls --all --json
    """
    result = invocation.call(ListRuns(cwd=None if everywhere else invocation.cwd, limit=limit))

    def row(run: Run) -> list[str]:
        age = duration((datetime.now(UTC) - datetime.fromisoformat(run.created_at)).total_seconds())
        project = [safe(os.path.basename(run.project))] if everywhere else []
        return [
            run.id,
            *project,
            state_of(run),
            f"{run.attempt}/{run.max_attempts}",
            age,
            first_line(run.task, 60),
        ]

    header = ["RUN", *["PROJECT"] * everywhere, "STATE", "ATTEMPT", "AGE", "TASK"]
    rows = [row(run) for run in result.runs]
    invocation.print(
        result, lambda: table(header, rows) if rows else 'No runs yet. Start one: hctl run "TASK"'
    )
