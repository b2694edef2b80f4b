"""The RUN argument that many commands take, and its completion in the shell."""

from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from harness_client.cli.invocation import F, Invocation
from harness_client.cli.output import (
    first_line,
)
from harness_protocol.errors import HarnessError
from harness_protocol.runs import ListRuns


def complete_run(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem]:
    """Complete a run's id in the shell. It never starts the daemon."""
    invocation = Invocation(".", as_json=False)
    with suppress(HarnessError), invocation.connect(autostart=False) as client:
        runs = client.call(ListRuns(cwd=invocation.cwd, timeout_s=2)).runs
        return [
            CompletionItem(run.id, help=first_line(run.task, 60)) for run in runs if run.id.startswith(start)
        ]
    return []


def runs_argument(function: F) -> F:
    """Add the argument RUN..., for a command that takes any number of runs."""

    def refuse_empty(_: click.Context, __: click.Parameter, runs: tuple[str, ...]) -> tuple[str, ...]:
        if "" in runs:
            raise click.BadParameter("it is empty. Give a run's id, or leave it out.")
        return runs

    return click.argument(
        "runs", nargs=-1, metavar="[RUN]...", callback=refuse_empty, shell_complete=complete_run
    )(function)


def run_argument(function: F) -> F:
    """Add the optional RUN argument."""

    def refuse_empty(_: click.Context, __: click.Parameter, run: str | None) -> str | None:
        # As from an unset shell variable, which must not come to mean the latest run.
        if run == "":
            raise click.BadParameter("it is empty. Give a run's id, or leave it out.")
        return run

    return click.argument("run", required=False, callback=refuse_empty, shell_complete=complete_run)(function)
