"""The outbox jobs that follow a run's pause or end. Work is always saved before anything is removed."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from harness_protocol.runs import RunState
from harnessd.git import checkouts
from harnessd.runs.state import records, run_queue, transitions
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import run_branch
from harnessd.runs.worktrees.run_branch import RepositoryGone
from harnessd.runs.worktrees.saving import record_kept_refs, save_unfinished_work
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.workflow import states
from harnessd.workspace.workspaces import Workspaces

SAVE_WORK_JOB = "run.save_work"
REMOVE_WORKTREE_JOB = "run.remove_worktree"
_JOB_AFTER = {
    RunState.PAUSED: SAVE_WORK_JOB,
    RunState.CANCELLED: SAVE_WORK_JOB,
    RunState.COMPLETE: REMOVE_WORKTREE_JOB,
}


@dataclass(frozen=True)
class Removal:
    """A worktree that has been removed, which `record` has yet to write down."""

    run_id: str
    rescued_to: Path | None = None
    has_kept_refs: bool = False
    has_retired_branch: bool = False

    @property
    def summary(self) -> str:
        if self.rescued_to:
            return f"Its repository is gone, so the worktree's files were moved to {self.rescued_to}"
        if self.has_retired_branch:
            return f"Removed the worktree, and moved the branch to {run_branch.merged_ref(self.run_id)}"
        return "Removed the worktree; the branch stays"

    def record(self, db: Transaction) -> None:
        if not records.get(db, self.run_id).worktree_removed:
            records.update(db, self.run_id, worktree_removed=True)
            records.record_event(db, self.run_id, "worktree.removed", self.summary)
            run_queue.release_one_at_quota(db, records.get(db, self.run_id).git_dir)
            if self.rescued_to:
                records.update(db, self.run_id, hint=f"{self.summary}.")


def clean_up_after_transition(db: Transaction, transition: transitions.Transition) -> None:
    """Have a stopped run's work saved, and a complete one's worktree removed."""
    run_id = transition.run_id
    run = records.get(db, run_id)
    # A limit may pause a thousand runs that have nothing to save.
    if transition.state in _JOB_AFTER and (run.has_begun or not run.resumes_at):
        outbox.enqueue(db, transitions.partition(run_id), _JOB_AFTER[transition.state], run=run_id)


async def save_stopped_work(store: Store, worktrees: Worktrees, workspaces: Workspaces, job: Lease) -> None:
    """The job that commits the work of a run that was paused or cancelled."""
    run_id = _run_of(job)
    # If the run was resumed meanwhile, its driver holds the lock and saves the work itself.
    if (await store.read(lambda db: records.get(db, run_id))).state in states.ATTENDED:
        return
    # A teardown that a crash left undone may still be running in the worktree.
    await workspaces.teardowns.leftovers_settled.wait()
    async with worktrees.lock(run_id):
        run = await store.read(lambda db: records.get(db, run_id))
        # With no repository to save them in, the files stay in the worktree.
        with suppress(RepositoryGone):
            await save_unfinished_work(store, run, await worktrees.open(run))


async def remove_merged_worktree(store: Store, worktrees: Worktrees, job: Lease) -> Completion | None:
    """The job that removes the worktree of a complete run."""
    removal = await remove_worktree(store, worktrees, _run_of(job))
    return removal.record if removal else None


async def remove_worktree(store: Store, worktrees: Worktrees, run_id: str) -> Removal | None:
    """Save what a run's worktree holds, and then remove it. None if it was removed before."""
    async with worktrees.lock(run_id):
        run = await store.read(lambda db: records.get(db, run_id))
        if run.worktree_removed:
            return None
        worktree = await worktrees.open(run)
        try:
            await save_unfinished_work(store, run, worktree)
        except RepositoryGone:
            removal = Removal(run_id, rescued_to=await to_thread.run_sync(worktree.rescue))
        else:
            # Saving may have moved the branch.
            run = await store.read(lambda db: records.get(db, run_id))
            await to_thread.run_sync(lambda: worktrees.of(run).remove())
            removal = Removal(
                run_id,
                has_kept_refs=await record_kept_refs(store, run, worktree),
                has_retired_branch=await retire_branch(store, worktrees, run),
            )
        await to_thread.run_sync(_delete_agents_files, worktrees, run_id)
    return removal


async def retire_branch(store: Store, worktrees: Worktrees, run: RunRecord) -> bool:
    """Move the branch of a landed run with no worktree under `refs/harnessd/`, unless it is still of use."""
    if not run.merged_commit or run.is_attached or await store.read(lambda db: records.is_a_target(db, run)):
        return False
    return await to_thread.run_sync(lambda: run_branch.retire(worktrees.of(run).project_git, run))


def _delete_agents_files(worktrees: Worktrees, run_id: str) -> None:
    checkouts.delete(worktrees.folders.agent_home(run_id))
    checkouts.delete(worktrees.folders.file(run_id, "agents"))


def _run_of(job: Lease) -> str:
    assert job.run, "these jobs are always enqueued for a run"
    return job.run
