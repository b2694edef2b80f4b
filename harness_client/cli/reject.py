"""The `hctl reject` command, which refuses an agent's operation, or sends a run's work back."""

import click

from harness_client.cli.follow import print_without_following
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_protocol.decisions import RejectRun


@click.command()
@run_argument
@click.option(
    "--reason", metavar="TEXT", help="What the agent is told. Required, unless you refuse an operation."
)
@click.option(
    "--id", "approval", metavar="APPROVAL", help="Reject only if this is still the pending approval."
)
@pass_invocation
def reject(invocation: Invocation, run: str | None, reason: str | None, approval: str | None) -> int:
    """Refuse what an agent asks to do, or send a run's work back.

    After a refusal the agent goes on without that operation. Work that is sent back gets your reason and fresh
    attempts. It returns at once; `hctl wait` follows the run.

    \b
    Examples:
      hctl reject 3f2a --reason "Fix the code, not the test" && hctl wait
    """
    if reason is None and invocation.can_ask:
        reason = click.prompt("Why", default="", show_default=False)
    request = RejectRun(cwd=invocation.cwd, env=invocation.env, run=run, reason=reason or "", id=approval)
    return print_without_following(invocation, invocation.call(request))
