"""The `hctl merge` command, which lands a proved run on the user's branch."""

import click

from harness_client.cli.approve import show_and_ask
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import format_state, next_step
from harness_protocol.decisions import ApproveRun
from harness_protocol.runs import MergeRun


@click.command()
@run_argument
@click.option(
    "--into", metavar="BRANCH", help="Land on this branch, not on the one that the run started from."
)
@click.option(
    "--message", "-m", metavar="TEXT", help="The commit's message. By default it is made from the task."
)
@click.option("--keep-commits", is_flag=True, help="Make a merge commit that keeps the run's own commits.")
@pass_invocation
def merge(
    invocation: Invocation, run: str | None, into: str | None, message: str | None, keep_commits: bool
) -> None:
    """Land a proved run on your branch, as one commit of yours.

    The evidence must be fresh. If the branch has moved, the merged tree is checked first. Your
    uncommitted changes are never overwritten, and unrelated ones are no obstacle. On a terminal, it first
    shows the receipt, and asks for any approval that is pending.

    \b
    Examples:
      hctl merge
      hctl merge 3f2a --into release -m "Fix pagination"
    """
    if invocation.can_ask:
        found = invocation.call(MergeRun(cwd=invocation.cwd, env={}, run=run, dry_run=True))
        run = found.id
        if found.state in ("READY_FOR_QA", "AWAITING_HUMAN_APPROVAL"):
            approval = show_and_ask(found, "Approve, and merge?")
            if approval:
                invocation.call(ApproveRun(run=run, id=approval, env=invocation.env))
    merged = invocation.call(
        MergeRun(
            cwd=invocation.cwd,
            env=invocation.env,
            run=run,
            into=into,
            message=message,
            keep_commits=keep_commits,
        )
    )
    text = f"Run {merged.id} is {format_state(merged)}. {safe(merged.reason or '')}"
    if merged.outcome == "working":
        text += "\n" + next_step(f"Follow it with `hctl wait {merged.id}`.")
    invocation.print(merged, lambda: text)
