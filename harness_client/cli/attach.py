"""The `hctl attach` group of commands, which proves work that the user's own agent does in the user's own work tree."""

from typing import Literal

import click

from harness_client.cli.follow import follow_to_the_end
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run import TextCommand
from harness_client.cli.run_text import print_run
from harness_protocol.attached import Checkpoint, StartAttached, VerifyAttached


@click.group()
def attach() -> None:
    """Prove work that is done in this very work tree.

    It is for your own interactive agent, which does the work while the daemon runs the checks. They must be trusted
    first, with `hctl trust`.

    \b
    Examples:
      hctl attach start "Fix the off-by-one in pagination"
      hctl attach verify
    """


@attach.command(cls=TextCommand)
@click.argument("task")
@click.option(
    "--workflow",
    type=click.Choice(["quick", "sdd"], case_sensitive=False),
    default="quick",
    help="With sdd, each phase's artifacts are saved first: see `hctl spec`.",
)
@pass_invocation
def start(invocation: Invocation, task: str, workflow: Literal["quick", "sdd"]) -> None:
    """Start a run whose work is all that differs from HEAD."""
    request = StartAttached(cwd=invocation.cwd, env=invocation.env, task=task, workflow=workflow)
    print_run(invocation, invocation.call(request))


@attach.command()
@pass_invocation
def checkpoint(invocation: Invocation) -> None:
    """Commit the files as they are to the run's own branch."""
    run = invocation.call(Checkpoint(cwd=invocation.cwd))
    invocation.print(run, lambda: f"The work is on {run.branch}, as the tree {(run.tree or '')[:12]}.")


@attach.command()
@pass_invocation
def verify(invocation: Invocation) -> int:
    """Check the files as they are, in a clean checkout. The exit status is 0 only for a proof."""
    run = invocation.call(VerifyAttached(cwd=invocation.cwd, env=invocation.env))
    return follow_to_the_end(invocation, run, run.cursor)
