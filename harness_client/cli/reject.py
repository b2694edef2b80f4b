import click

from harness_client.cli.follow import leave
from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.run_text import run_argument
from harness_protocol.runs import RejectRun


@click.command()
@run_argument
@click.option("--reason", metavar="TEXT", help="What the agent is told. Required without a terminal.")
@click.option(
    "--id", "approval", metavar="APPROVAL", help="Reject only if this is still the pending approval."
)
@invoked
def reject(invocation: Invocation, run: str | None, reason: str | None, approval: str | None) -> int:
    """Send a run that is ready, or awaits approval, back to its agent.

    The agent gets your reason and fresh attempts. It returns at once; `hctl wait` follows the run.

    \b
    Examples:
      hctl reject 3f2a --reason "Fix the code, not the test" && hctl wait
    """
    if reason is None and not invocation.can_ask:
        raise click.UsageError('Tell the agent why, with --reason "TEXT".')
    reason = click.prompt("Why") if reason is None else reason
    request = RejectRun(cwd=invocation.cwd, env=invocation.env, run=run, reason=reason, id=approval)
    return leave(invocation, invocation.call(request))
