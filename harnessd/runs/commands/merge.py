"""`hctl merge`: has a run landed, and succeeds only if the branch then holds its work."""

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git.repository import Git
from harnessd.runs.commands.stopping import wait_until_saved
from harnessd.runs.merge import landing
from harnessd.runs.merge.merger import Merger, MergeRequest, is_merged
from harnessd.runs.state import records, transitions
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.snapshot import RunRecord
from harnessd.store.transaction import Commit
from harnessd.work.dispatcher import Dispatcher


async def merge(
    merger: Merger,
    activity: RunActivity,
    dispatcher: Dispatcher,
    commit: Commit,
    run_id: str,
    *,
    request: MergeRequest,
) -> str:
    """Merge a run, and wait until its worktree is gone. Cancelling the run meanwhile stops the merge."""
    run = await merger.store.read(lambda db: records.get(db, run_id))
    if is_merged(run) and not run.merged_commit:
        message = f"Run {run.id} needed no change, so there is nothing to merge."
        raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {run.id}`.")
    if not is_merged(run):
        with activity.interruptible(run_id):
            await merger.merge(commit, run, request)
        run = await merger.store.read(lambda db: records.get(db, run_id))
        if not run.merged_commit:
            raise transitions.wrong_state(run, "merge")
    project_git = merger.worktrees.git_runner.at(run.git_dir, request.env)
    await to_thread.run_sync(_require_on_branch, project_git, run, request.into)
    await wait_until_saved(dispatcher, run_id)
    return run_id


def _require_on_branch(project_git: Git, run: RunRecord, into: str | None) -> None:
    """A run that was merged earlier may have gone to another branch than the one that is named now."""
    branch = into or run.target
    # A pull request is merged on the remote, which the user may not have pulled yet.
    if not branch or not run.merged_commit or (run.pull and not into):
        return
    if not landing.holds_run(project_git, run, branch):
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {run.id} was merged into {run.target or 'a detached HEAD'} as {run.merged_commit[:8]}, "
            f"which {branch} does not hold. Nothing was merged.",
            f"To have it there, run `git cherry-pick {run.merged_commit[:12]}` on {branch}.",
        )
