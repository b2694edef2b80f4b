"""The `hctl merge` command, which lands proved runs on the user's branch."""

from typing import Any

import click

from harness_client.cli.approve import show_and_ask
from harness_client.cli.follow import DETACHED
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import detach_option, timeout_option
from harness_client.cli.output import first_line, safe
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.run_text import format_state, next_step
from harness_client.cli.several_runs import change_each, only
from harness_protocol.decisions import ApproveRun
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.merging import MergeRuns, WithdrawRun
from harness_protocol.runs import MergeRun, Run

_DRY_RUN = "Dry run: nothing was queued."


@click.command()
@runs_argument
@click.option(
    "--all", "-a", "everything", is_flag=True, help="Land every ready run of this project, oldest first."
)
@click.option(
    "--resolve", is_flag=True, help="Have the agent fit a run to the branch, if it conflicts or fails there."
)
@click.option(
    "--into", metavar="BRANCH", help="Land on this branch, not on the one that the run started from."
)
@click.option(
    "--message",
    "-m",
    metavar="TEXT",
    help="The commit's message, for a single run. By default it is the agent's.",
)
@click.option("--keep-commits", is_flag=True, help="Make a merge commit that keeps the run's own commits.")
@click.option("--withdraw", is_flag=True, help="Take runs out of the merge queue, which also undoes --land.")
@click.option(
    "--dry-run", is_flag=True, help="Only say which runs are meant, and how each stands to its target."
)
@detach_option
@timeout_option
@pass_invocation
def merge(
    invocation: Invocation,
    runs: tuple[str, ...],
    everything: bool,
    resolve: bool,
    into: str | None,
    message: str | None,
    keep_commits: bool,
    withdraw: bool,
    dry_run: bool,
    detach: bool,
    timeout: float | None,
) -> int:
    """Land proved runs on your branch, each as one commit of yours.

    The runs are queued, and followed until each has landed or stopped; Ctrl-C leaves them queued. The
    branch only moves to a tree that has passed the checks. Your uncommitted changes are never
    overwritten, and unrelated ones are no obstacle. For a single run on a terminal, it first shows the
    receipt, and asks for any approval that is pending. The exit status is 0 only if all have landed.

    \b
    Examples:
      hctl merge
      hctl merge --all --resolve
      hctl merge 3f2a --into release -m "Fix pagination"
    """
    is_one = len(runs) <= 1 and not everything
    if everything and runs:
        raise click.UsageError("Give either RUN or --all.")
    if message is not None and not is_one:
        raise click.UsageError("--message is for a single run, since each gets a commit of its own.")
    if withdraw and (everything or resolve or into or message or keep_commits or dry_run):
        raise click.UsageError("--withdraw takes only the runs.")
    if withdraw:
        return _withdraw(invocation, runs)
    shared: dict[str, Any] = {
        "cwd": invocation.cwd,
        "env": invocation.env,
        "into": into,
        "keep_commits": keep_commits,
        "resolve": resolve,
        "dry_run": dry_run,
        "detach": detach,
        "timeout_s": timeout,
    }
    try:
        if not is_one:
            return _merge_several(invocation, MergeRuns(runs=list(runs), **shared))
        run = only(runs) if dry_run else _confirm(invocation, only(runs))
        merged = invocation.call(MergeRun(run=run, message=message, **shared))
    except KeyboardInterrupt:
        return _leave_queued(invocation)
    except HarnessError as error:
        if error.code == ErrorCode.DEADLINE:
            error.hint = "Whatever was queued goes on. Wait again: hctl wait --all"
        raise
    text = f"Run {merged.id} is {format_state(merged)}. {safe(merged.reason or '')}"
    if dry_run:
        text = f"{_DRY_RUN}\n{text}"
    elif merged.outcome == "working":
        text += "\n" + next_step(f"Follow it with `hctl wait {merged.id}`.")
    invocation.print(merged, lambda: text)
    return 0


def _confirm(invocation: Invocation, run: str | None) -> str | None:
    """On a terminal, show the receipt, and ask for a pending approval. Return the run that is meant."""
    if not invocation.can_ask:
        return run
    found = invocation.call(MergeRun(cwd=invocation.cwd, env={}, run=run, dry_run=True))
    if found.state in ("READY_FOR_QA", "AWAITING_HUMAN_APPROVAL"):
        approval = show_and_ask(found, "Approve, and merge?")
        if approval:
            invocation.call(ApproveRun(run=found.id, id=approval, env=invocation.env))
    return found.id


def _merge_several(invocation: Invocation, request: MergeRuns) -> int:
    result = invocation.call(request)
    done = [
        run
        for run in result.runs
        if run.merged_commit or (request.detach and run.landing and run.outcome == "working")
    ]
    summary = f"{len(done)} of {len(result.runs)} {'queued' if request.detach else 'landed'}."
    lines = [*map(_describe_ending, result.runs), _DRY_RUN if request.dry_run else summary]
    invocation.print(result, lambda: "\n".join(lines) if result.runs else "No run is ready to merge.")
    return 0 if request.dry_run or len(done) == len(result.runs) else 1


def _describe_ending(run: Run) -> str:
    title = first_line(run.title, 72)
    if run.merged_commit:
        return f"{run.id}  landed as {run.merged_commit[:8]}  {title}"
    lines = [f"{run.id}  {format_state(run)}  {title}"]
    if run.reason:
        lines.append(f"  {first_line(run.reason, 200)}")
    if run.hint:
        lines.append(f"  {next_step(run.hint)}")
    return "\n".join(lines)


def _leave_queued(invocation: Invocation) -> int:
    invocation.say("\nThe merge goes on. See `hctl ls`, or stop it with `hctl merge --withdraw RUN`.")
    return DETACHED


def _withdraw(invocation: Invocation, runs: tuple[str, ...]) -> int:
    if len(runs) > 1:
        return change_each(invocation, runs, lambda run: invocation.call(WithdrawRun(run=run.id)))
    run = invocation.call(WithdrawRun(cwd=invocation.cwd, run=only(runs)))
    invocation.print(run, lambda: f"Run {run.id} is {format_state(run)}, and not in the merge queue.")
    return 0
