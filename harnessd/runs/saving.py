"""Commits a run's work to its branch, and records that it did."""

import anyio

from harnessd.runs import records
from harnessd.runs.git import Saved, printable
from harnessd.runs.records import RunRecord
from harnessd.runs.services import Services
from harnessd.runs.worktree import Worktree
from harnessd.store.transaction import Transaction, as_json

_MAX_NAMED_PATHS = 1000


async def save_work(services: Services, run: RunRecord, worktree: Worktree, occasion: str) -> Saved:
    """The caller holds the run's lock."""
    saved = await anyio.to_thread.run_sync(worktree.save, f"{occasion} of run {run.id}")

    if saved.commit == run.head:
        return saved
    changed = await anyio.to_thread.run_sync(worktree.project.changed_paths, run.base, saved.tree)
    named = as_json(list(map(printable, changed[:_MAX_NAMED_PATHS])))

    def record_snapshot(db: Transaction) -> None:
        records.update(db, run.id, head=saved.commit, tree=saved.tree, changed_paths=named)
        summary = f"Committed the work as {saved.commit[:8]}"
        records.record_event(db, run.id, "work.saved", summary, commit=saved.commit, tree=saved.tree)

    await services.store.write(record_snapshot)
    return saved
