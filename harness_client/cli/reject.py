"""The `hctl reject` command, which refuses an agent's operation, or sends a run's work back."""

import click

from harness_client.cli.follow import follow_from_here, print_without_following
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import follow_option
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.several_runs import change_each, only
from harness_protocol.decisions import RejectRun
from harness_protocol.runs import Run


@click.command()
@runs_argument
@click.option(
    "--reason",
    "--message",
    "-m",
    "reason",
    metavar="TEXT",
    help="What the agent is told. Required, unless you refuse an operation.",
)
@click.option(
    "--id", "approval", metavar="APPROVAL", help="Reject only if this is still the pending approval."
)
@follow_option
@pass_invocation
def reject(
    invocation: Invocation, runs: tuple[str, ...], reason: str | None, approval: str | None, follow: bool
) -> int:
    """Refuse what an agent asks to do, or send a run's work back.

    After a refusal the agent goes on without that operation. Work that is sent back gets your reason and fresh
    attempts. Several runs get the same reason. Without --follow, it returns at once.

    \b
    Examples:
      hctl reject 3f2a --reason "Fix the code, not the test" --follow
    """
    if approval and len(runs) > 1:
        raise click.UsageError("--id is for a single run.")
    if reason is None and invocation.can_ask:
        reason = click.prompt("Why", default="", show_default=False)

    def reject_run(run: str | None) -> Run:
        return invocation.call(
            RejectRun(cwd=invocation.cwd, env=invocation.env, run=run, reason=reason or "", id=approval)
        )

    if len(runs) > 1:
        return change_each(invocation, runs, lambda run: reject_run(run.id), follows=follow)
    rejected = reject_run(only(runs))
    if follow:
        return follow_from_here(invocation, rejected)
    return print_without_following(invocation, rejected)
