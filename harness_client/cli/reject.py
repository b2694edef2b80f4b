import click

from harness_client.cli.follow import leave
from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.run_text import run_argument
from harness_protocol.decisions import RejectRun


@click.command()
@run_argument
@click.option("--reason", metavar="TEXT", help="What the agent is told. Only an operation can do without.")
@click.option(
    "--id", "approval", metavar="APPROVAL", help="Reject only if this is still the pending approval."
)
@invoked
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
    return leave(invocation, invocation.call(request))
