"""The `hctl approve` command, which grants the approval that a run waits for."""

import click

from harness_client.cli.follow import follow_from_here
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import follow_option
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.run_text import describe_run, find_pending_approval, format_state, next_step
from harness_client.cli.several_runs import change_each, only
from harness_client.cli.workflow_text import describe_proposal, is_awaiting_publication
from harness_protocol.decisions import ApproveRun
from harness_protocol.delivery import ProposePullRequest
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run


@click.command()
@runs_argument
@click.option(
    "--id",
    "approval",
    metavar="APPROVAL",
    help="The approval that you have read. Required without a terminal.",
)
@click.option("--for-run", is_flag=True, help="Allow the operation for the rest of this run.")
@click.option("--always", is_flag=True, help="Allow the operation in this project from now on.")
@follow_option
@pass_invocation
def approve(
    invocation: Invocation,
    runs: tuple[str, ...],
    approval: str | None,
    for_run: bool,
    always: bool,
    follow: bool,
) -> int:
    """Allow what an agent asks to do, accept findings, or open a gate.

    On a terminal it shows what is asked, and asks. An operation is allowed once, unless you say otherwise. Any other
    approval, QA included, lasts for as long as what it is for stays the same. Several runs need a terminal, on
    which each is shown and asked about in turn.

    \b
    Examples:
      hctl approve
      hctl approve 3f2a --id 9c41d07be2a5 --for-run
    """
    if for_run and always:
        raise click.UsageError("Give only one of --for-run and --always.")
    if len(runs) > 1 and (approval or not invocation.can_ask):
        raise click.UsageError(
            "Each approval must be read: name one run with its --id, or several on a terminal."
        )

    def approve_run(run: str | None) -> Run:
        request = ApproveRun(cwd=invocation.cwd, env=invocation.env, run=run, id=approval)
        if approval is None and invocation.can_ask:
            found = invocation.call(ApproveRun(cwd=invocation.cwd, run=run, dry_run=True))
            if is_awaiting_publication(found):
                proposal = invocation.call(ProposePullRequest(run=found.id, env=invocation.env))
                click.echo(describe_proposal(proposal) + "\n")
            request.run = found.id
            request.id = show_and_ask(found, "Approve?")
        if always:
            request.scope = "always"
        elif for_run:
            request.scope = "run"
        return invocation.call(request)

    if len(runs) > 1:
        return change_each(invocation, runs, lambda run: approve_run(run.id), follows=follow)
    approved = approve_run(only(runs))
    if follow:
        return follow_from_here(invocation, approved)
    invocation.print(approved, lambda: _describe_approved(approved))
    return 0


def _describe_approved(run: Run) -> str:
    text = f"Approved. Run {run.id} is {format_state(run)}."
    if run.hint:
        return f"{text}\n{next_step(run.hint)}"
    if run.state == "COMPLETE":
        return text
    return text + "\n" + next_step(f"Follow it with `hctl wait {run.id}`.")


def show_and_ask(run: Run, question: str) -> str | None:
    """Show the receipt. If an approval is pending, return its id once the person has said yes."""
    click.echo(describe_run(run, with_next_step=False) + "\n")
    pending = find_pending_approval(run)
    if pending is None and run.state == "AWAITING_HUMAN_APPROVAL":
        raise HarnessError(ErrorCode.STALE, "Nothing can be approved as the run stands.", run.hint or "")
    if pending and not click.confirm(question):
        raise HarnessError(
            ErrorCode.CANCELLED,
            "Not approved; the run still waits.",
            f'To send it back: hctl reject {run.id} --reason "WHY"',
        )
    return pending.id if pending else None
