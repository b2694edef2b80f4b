"""The `hctl retry` command, which starts a new run from the branch of a failed or cancelled one."""

import click

from harness_client.cli.follow import announce_and_follow
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run import max_attempts_option, model_option, next_option
from harness_client.cli.run_argument import run_argument
from harness_protocol.runs import RetryRun

as_typed_option = click.option(
    "--as-typed",
    multiple=True,
    metavar="TEXT",
    help="The task or an instruction once more, with the secret that its record masks. Repeatable.",
)


@click.command()
@run_argument
@click.option("--agent", metavar="NAME", help="Give the task to another agent.")
@model_option
@max_attempts_option
@next_option
@click.option("--detach", is_flag=True, help="Return once the new run is recorded.")
@as_typed_option
@pass_invocation
def retry(
    invocation: Invocation,
    run: str | None,
    agent: str | None,
    model: str | None,
    max_attempts: int | None,
    goes_first: bool,
    detach: bool,
    as_typed: tuple[str, ...],
) -> int:
    """Start a new run from the branch of a failed or cancelled one.

    The new run has fresh attempts, and takes harness.toml as it is now. It is followed as by `hctl run`.
    The runs that came after the old one come after the new one.

    \b
    Examples:
      hctl retry 3f2a
      hctl retry --agent mine --detach
    """
    started = invocation.call(
        RetryRun(
            cwd=invocation.cwd,
            env=invocation.env,
            run=run,
            agent=agent,
            model=model,
            max_attempts=max_attempts,
            next=goes_first,
            detach=detach,
            as_typed=list(as_typed),
        )
    )
    return announce_and_follow(invocation, started, detach=detach)
