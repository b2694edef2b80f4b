"""`hctl gc`: removes the worktrees of runs that have ended, unused caches, and free pages of the database."""

from contextlib import suppress

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.upkeep import Collected, KeptWorktree
from harnessd.git import checkouts
from harnessd.memory.erasure import IndexEraser
from harnessd.runs.engine.cleanup import remove_worktree, retire_branch
from harnessd.runs.state import base_outcomes, records
from harnessd.runs.worktrees import kept_refs
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store import idempotency
from harnessd.store.database import Store
from harnessd.store.transaction import Reader
from harnessd.work.pools import Pool
from harnessd.workflow import states
from harnessd.workspace import caches
from harnessd.workspace.folders import Folders
from harnessd.workspace.installs import kept


async def collect_garbage(
    store: Store, worktrees: Worktrees, index_eraser: IndexEraser, bulk: Pool, *, dry_run: bool
) -> Collected:
    """Free what can be freed, and report it. With `dry_run`, only report."""
    report = Collected(dry_run=dry_run, worktrees=[], kept=[], worktree_bytes=0, database_bytes=0)
    # Caches go first: that needs no write, so on a full disk it makes room for the rest.
    report.worktree_bytes += await to_thread.run_sync(_collect_caches, worktrees.folders, dry_run)
    for run_id in await store.read(_ended_with_a_worktree):
        async with bulk.worker():
            await _collect_worktree(store, worktrees, run_id, report)
    report.kept += await to_thread.run_sync(
        _unknown_worktrees, worktrees.folders, await store.read(records.ids)
    )
    if dry_run:
        report.database_bytes = await store.free_bytes()
        return report
    await _retire_branches(store, worktrees)
    try:
        await store.write(idempotency.forget_expired)
        await store.write(base_outcomes.empty_cache)
        await index_eraser.remove_orphans()
        report.database_bytes = await store.shrink()
    except HarnessError as error:
        if error.code != ErrorCode.DISK_FULL:
            raise
    return report


async def _retire_branches(store: Store, worktrees: Worktrees) -> None:
    """Retire the branches of landed runs that an earlier version kept, or that were in use at the time."""
    branches: dict[str, list[str]] = {}
    for run in await store.read(records.landed_and_removed):
        # Its repository may be gone.
        with suppress(HarnessError, OSError):
            if run.git_dir not in branches:
                branches[run.git_dir] = []
                git = (await worktrees.open(run)).project_git
                listing = await to_thread.run_sync(
                    git, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"
                )
                branches[run.git_dir] = listing.splitlines()
            if run.branch in branches[run.git_dir]:
                await retire_branch(store, worktrees, run)


def _collect_caches(folders: Folders, dry_run: bool) -> int:
    """Return the bytes that the unused caches and the spare installs held."""
    total_bytes = kept.collect(folders, dry_run=dry_run)
    for cache in caches.unused(folders.caches):
        total_bytes += checkouts.size_bytes(cache)
        if not dry_run:
            checkouts.delete(cache)
    return total_bytes


def _ended_with_a_worktree(db: Reader) -> list[str]:
    return [
        run_id for run_id in records.ids(db, states.FINAL) if not records.get(db, run_id).worktree_removed
    ]


def _unknown_worktrees(folders: Folders, run_ids: list[str]) -> list[KeptWorktree]:
    return [
        KeptWorktree(
            run=folder.name, reason=f"this database has no such run, as after a restore. Look at {folder}"
        )
        for folder in folders.worktrees()
        if folder.is_dir() and folder.name not in run_ids
    ]


async def _collect_worktree(store: Store, worktrees: Worktrees, run_id: str, report: Collected) -> None:
    size_bytes = await to_thread.run_sync(lambda: checkouts.size_bytes(worktrees.folders.worktree(run_id)))
    removal = None
    try:
        if not report.dry_run:
            removal = await remove_worktree(store, worktrees, run_id)
        if removal:
            await store.write(removal.record)
    except (HarnessError, OSError) as error:
        report.kept.append(KeptWorktree(run=run_id, reason=str(error)))
        return
    report.worktrees.append(run_id)
    if removal and removal.rescued_to:
        report.rescued.append(KeptWorktree(run=run_id, reason=removal.summary))
        return
    report.worktree_bytes += size_bytes
    if removal and removal.has_kept_refs:
        reason = f"Work that its branch lacks is kept. See `git for-each-ref {kept_refs.prefix(run_id)}`"
        report.rescued.append(KeptWorktree(run=run_id, reason=reason))
