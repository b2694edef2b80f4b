import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.run_text import describe_run, next_step, run_argument, state_of
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import ApproveRun, Run


@click.command()
@run_argument
@click.option(
    "--id",
    "approval",
    metavar="APPROVAL",
    help="The approval that you have read. Required without a terminal.",
)
@invoked
def approve(invocation: Invocation, run: str | None, approval: str | None) -> None:
    """Accept the findings that hold a run back.

    On a terminal it shows them, and asks. The approval lasts for as long as the findings stay the same.

    \b
    Examples:
      hctl approve
      hctl approve 3f2a --id 9c41d07be2a5
    """
    if approval is None and invocation.can_ask:
        found = invocation.call(ApproveRun(cwd=invocation.cwd, run=run, dry_run=True))
        run, approval = found.id, show_and_ask(found, "Approve?")
    approved = invocation.call(ApproveRun(cwd=invocation.cwd, run=run, id=approval))
    invocation.print(
        approved,
        lambda: f"Approved. Run {approved.id} is {state_of(approved)}.\n{next_step(approved.hint or '')}",
    )


def show_and_ask(run: Run, question: str) -> str | None:
    """Show the receipt. If an approval is pending, return its id once the person has said yes."""
    click.echo(describe_run(run, with_next_step=False) + "\n")
    pending = next((approval for approval in run.approvals if approval.status == "pending"), None)
    if pending is None and run.state == "AWAITING_HUMAN_APPROVAL":
        raise HarnessError(ErrorCode.STALE, "Nothing can be approved as the run stands.", run.hint or "")
    if pending and not click.confirm(question):
        raise HarnessError(
            ErrorCode.CANCELLED,
            "Not approved; the run still waits.",
            f'To send it back: hctl reject {run.id} --reason "WHY"',
        )
    return pending.id if pending else None
