"""What follows a run's pause or end, through the outbox, and `hctl gc`. Work is saved before anything goes."""

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.upkeep import Collected, KeptWorktree
from harnessd.context import erasure
from harnessd.runs import baseline, caches, checkouts, records, states
from harnessd.runs.saving import save_work
from harnessd.runs.services import Services
from harnessd.store import idempotency
from harnessd.store.transaction import Snapshot, Transaction
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease


async def save_halted_work(services: Services, job: Lease) -> None:
    run_id = _run_of(job)
    # If the run was resumed meanwhile, its driver holds the lock and saves the work itself.
    if (await services.store.read(lambda db: records.get(db, run_id))).state in states.ATTENDED:
        return
    async with services.locks.hold(run_id):
        run = await services.store.read(lambda db: records.get(db, run_id))
        await save_work(services, run, services.worktree(run), "Unfinished work")


async def remove_merged_worktree(services: Services, job: Lease) -> Completion | None:
    return await remove_worktree(services, _run_of(job))


async def collect_garbage(services: Services, *, dry_run: bool) -> Collected:
    def ended_with_worktree(db: Snapshot) -> list[str]:
        return [
            run_id for run_id in records.ids(db, states.FINAL) if not records.get(db, run_id).worktree_removed
        ]

    report = Collected(dry_run=dry_run, worktrees=[], kept=[], worktree_bytes=0, database_bytes=0)
    for run_id in await services.store.read(ended_with_worktree):
        async with services.bulk.worker():
            size_bytes = await to_thread.run_sync(checkouts.size_bytes, services.folders.worktree(run_id))
            try:
                if not dry_run and (completion := await remove_worktree(services, run_id)):
                    await services.store.write(completion)
            except (HarnessError, OSError) as error:
                report.kept.append(KeptWorktree(run=run_id, reason=str(error)))
                continue
        report.worktrees.append(run_id)
        report.worktree_bytes += size_bytes
    known = await services.store.read(records.ids)
    folders = await to_thread.run_sync(lambda: sorted((services.folders.state / "worktrees").iterdir()))
    report.kept += [
        KeptWorktree(
            run=folder.name, reason=f"this database has no such run, as after a restore. Look at {folder}"
        )
        for folder in folders
        if folder.name not in known
    ]
    for cache in caches.unused(services.folders.state / "caches"):
        report.worktree_bytes += await to_thread.run_sync(checkouts.size_bytes, cache)
        if not dry_run:
            await to_thread.run_sync(checkouts.delete, cache)
    if dry_run:
        report.database_bytes = await services.store.free_bytes()
    else:
        await services.store.write(idempotency.forget_expired)
        await services.store.write(baseline.empty_cache)
        await erasure.remove_orphans(services.library)
        report.database_bytes = await services.store.shrink()
    return report


async def remove_worktree(services: Services, run_id: str) -> Completion | None:
    def record_removal(db: Transaction) -> None:
        if not records.get(db, run_id).worktree_removed:
            records.update(db, run_id, worktree_removed=True)
            records.record_event(db, run_id, "worktree.removed", "Removed the worktree; the branch stays")

    async with services.locks.hold(run_id):
        run = await services.store.read(lambda db: records.get(db, run_id))
        if run.worktree_removed:
            return None
        worktree = services.worktree(run)
        await save_work(services, run, worktree, "Unfinished work")
        await to_thread.run_sync(worktree.remove)
        await to_thread.run_sync(checkouts.delete, services.folders.home(run.checkout.project, run_id))
        await to_thread.run_sync(checkouts.delete, services.folders.file(run_id, "agents"))
    return record_removal


def _run_of(job: Lease) -> str:
    assert job.run, "these jobs are always enqueued for a run"
    return job.run
