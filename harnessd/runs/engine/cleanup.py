"""What follows a run's pause or end, through the outbox, and `hctl gc`. Work is saved before anything goes."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harness_protocol.upkeep import Collected, KeptWorktree
from harnessd.git import checkouts
from harnessd.proof import baseline
from harnessd.runs.services import Services
from harnessd.runs.state import records, transitions
from harnessd.runs.worktrees import kept_refs
from harnessd.runs.worktrees.run_branch import RepositoryGone
from harnessd.runs.worktrees.saving import record_kept_refs, save_unfinished_work
from harnessd.store import idempotency
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.workflow import states
from harnessd.workspace import caches

SAVE_WORK_JOB = "run.save_work"
REMOVE_WORKTREE_JOB = "run.remove_worktree"
_JOB_AFTER = {
    RunState.PAUSED: SAVE_WORK_JOB,
    RunState.CANCELLED: SAVE_WORK_JOB,
    RunState.COMPLETE: REMOVE_WORKTREE_JOB,
}


def clean_up_after_transition(db: Transaction, transition: transitions.Transition) -> None:
    """Have a stopped run's work saved, and a complete one's worktree removed."""
    run_id = transition.run_id
    if transition.state in _JOB_AFTER:
        outbox.enqueue(db, transitions.partition(run_id), _JOB_AFTER[transition.state], run=run_id)


async def save_halted_work(services: Services, job: Lease) -> None:
    run_id = _run_of(job)
    # If the run was resumed meanwhile, its driver holds the lock and saves the work itself.
    if (await services.store.read(lambda db: records.get(db, run_id))).state in states.ATTENDED:
        return
    # A teardown that a crash left undone may still be running in the worktree.
    await services.workspaces.leftovers_settled.wait()
    async with services.locks.hold(run_id):
        run = await services.store.read(lambda db: records.get(db, run_id))
        # With no repository to save them in, the files stay in the worktree.
        with suppress(RepositoryGone):
            await save_unfinished_work(services.store, run, services.worktree(run))


async def remove_merged_worktree(services: Services, job: Lease) -> Completion | None:
    removal = await remove_worktree(services, _run_of(job))
    return removal.record if removal else None


async def collect_garbage(services: Services, *, dry_run: bool) -> Collected:
    def ended_with_worktree(db: Reader) -> list[str]:
        return [
            run_id for run_id in records.ids(db, states.FINAL) if not records.get(db, run_id).worktree_removed
        ]

    report = Collected(dry_run=dry_run, worktrees=[], kept=[], worktree_bytes=0, database_bytes=0)
    # Caches go first: that needs no write, so on a full disk it makes room for the rest.
    for cache in await to_thread.run_sync(caches.unused, services.folders.caches):
        report.worktree_bytes += await to_thread.run_sync(checkouts.size_bytes, cache)
        if not dry_run:
            await to_thread.run_sync(checkouts.delete, cache)
    for run_id in await services.store.read(ended_with_worktree):
        async with services.bulk.worker():
            await _collect_worktree(services, run_id, report)
    known = await services.store.read(records.ids)
    folders = await to_thread.run_sync(lambda: list(filter(Path.is_dir, services.folders.worktrees())))
    report.kept += [
        KeptWorktree(
            run=folder.name, reason=f"this database has no such run, as after a restore. Look at {folder}"
        )
        for folder in folders
        if folder.name not in known
    ]
    if dry_run:
        report.database_bytes = await services.store.free_bytes()
        return report
    try:
        await services.store.write(idempotency.forget_expired)
        await services.store.write(baseline.empty_cache)
        await services.index_eraser.remove_orphans()
        report.database_bytes = await services.store.shrink()
    except HarnessError as error:
        if error.code != ErrorCode.DISK_FULL:
            raise
    return report


async def _collect_worktree(services: Services, run_id: str, report: Collected) -> None:
    size_bytes = await to_thread.run_sync(checkouts.size_bytes, services.folders.worktree(run_id))
    removal = None
    try:
        if not report.dry_run and (removal := await remove_worktree(services, run_id)):
            await services.store.write(removal.record)
    except (HarnessError, OSError) as error:
        report.kept.append(KeptWorktree(run=run_id, reason=str(error)))
        return
    report.worktrees.append(run_id)
    if removal and removal.rescued_to:
        report.rescued.append(KeptWorktree(run=run_id, reason=removal.summary))
        return
    report.worktree_bytes += size_bytes
    if removal and removal.has_kept_refs:
        listing = f"git for-each-ref {kept_refs.prefix(run_id)}"
        report.rescued.append(
            KeptWorktree(run=run_id, reason=f"Work that its branch lacks is kept. See `{listing}`")
        )


@dataclass(frozen=True)
class Removal:
    """A worktree that has been removed, which `record` has yet to write down."""

    run_id: str
    rescued_to: Path | None = None
    has_kept_refs: bool = False

    @property
    def summary(self) -> str:
        if self.rescued_to:
            return f"Its repository is gone, so the worktree's files were moved to {self.rescued_to}"
        return "Removed the worktree; the branch stays"

    def record(self, db: Transaction) -> None:
        if not records.get(db, self.run_id).worktree_removed:
            records.update(db, self.run_id, worktree_removed=True)
            records.record_event(db, self.run_id, "worktree.removed", self.summary)
            if self.rescued_to:
                records.update(db, self.run_id, hint=f"{self.summary}.")


async def remove_worktree(services: Services, run_id: str) -> Removal | None:
    """None if it was removed before."""
    async with services.locks.hold(run_id):
        run = await services.store.read(lambda db: records.get(db, run_id))
        if run.worktree_removed:
            return None
        worktree = services.worktree(run)
        try:
            await save_unfinished_work(services.store, run, worktree)
        except RepositoryGone:
            removal = Removal(run_id, rescued_to=await to_thread.run_sync(worktree.rescue))
        else:
            # Saving may have moved the branch.
            run = await services.store.read(lambda db: records.get(db, run_id))
            await to_thread.run_sync(services.worktree(run).remove)
            removal = Removal(run_id, has_kept_refs=await record_kept_refs(services.store, run, worktree))
        await to_thread.run_sync(checkouts.delete, services.folders.agent_home(run_id))
        await to_thread.run_sync(checkouts.delete, services.folders.file(run_id, "agents"))
    return removal


def _run_of(job: Lease) -> str:
    assert job.run, "these jobs are always enqueued for a run"
    return job.run
