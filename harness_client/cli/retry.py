"""The `hctl retry` command, which starts a new run from the branch of a failed or cancelled one."""

import click

from harness_client.cli.follow import announce_and_follow
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import detach_option, land_option, timeout_option
from harness_client.cli.run import max_attempts_option, model_option, next_option
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.several_runs import change_each, only
from harness_protocol.runs import RetryRun, Run, Started

as_typed_option = click.option(
    "--as-typed",
    multiple=True,
    metavar="TEXT",
    help="The task or an instruction once more, with the secret that its record masks. Repeatable.",
)


@click.command()
@runs_argument
@click.option("--agent", metavar="NAME", help="Give the task to another agent.")
@model_option
@max_attempts_option
@next_option
@land_option
@detach_option
@timeout_option
@as_typed_option
@pass_invocation
def retry(
    invocation: Invocation,
    runs: tuple[str, ...],
    agent: str | None,
    model: str | None,
    max_attempts: int | None,
    goes_first: bool,
    land: bool,
    detach: bool,
    timeout: float | None,
    as_typed: tuple[str, ...],
) -> int:
    """Start a new run from the branch of a failed or cancelled one.

    The new run has fresh attempts, and takes harness.toml as it is now. It is followed as by `hctl run`.
    The runs that came after the old one come after the new one.

    \b
    Examples:
      hctl retry 3f2a
      hctl retry 3f2a 9c41 --max-attempts 5 --land
      hctl retry --agent mine --detach
    """

    def start(run: str | None) -> Started:
        request = RetryRun(
            cwd=invocation.cwd,
            env=invocation.env,
            run=run,
            agent=agent,
            model=model,
            max_attempts=max_attempts,
            next=goes_first,
            land=land,
            detach=detach,
            as_typed=list(as_typed),
        )
        return invocation.call(request)

    def retry_of(run: Run) -> Run:
        # A project in dry-run mode starts none.
        return start(run.id).run or run

    if len(runs) > 1:
        return change_each(invocation, runs, retry_of, follows=not detach, timeout_s=timeout)
    return announce_and_follow(invocation, start(only(runs)), detach=detach, timeout_s=timeout)
