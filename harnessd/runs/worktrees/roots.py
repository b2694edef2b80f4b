"""Gives a run another checkout of the user's when the one in which it began has been removed."""

from contextlib import suppress
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import run_branch
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction


def living_root(worktrees: Worktrees, run: RunRecord) -> Path:
    """The run's own checkout if it exists, or else the first that the user has. Does blocking I/O."""
    if (Path(run.root) / ".git").exists():
        return Path(run.root)
    with suppress(HarnessError):
        for checkout in run_branch.checkouts_of(worktrees.of(run).project_git):
            if not worktrees.folders.holds(checkout.path) and (checkout.path / ".git").exists():
                return checkout.path
    return Path(run.root)


async def replace_if_removed(store: Store, worktrees: Worktrees, run_id: str) -> None:
    """Record the run's new checkout. An attached run keeps its own, since another's files are not its work."""
    run = await store.read(lambda db: records.get(db, run_id))
    root = await to_thread.run_sync(living_root, worktrees, run)

    def replace_root(db: Transaction) -> None:
        records.replace_root(db, run, root)

    if root != Path(run.root) and not run.is_attached:
        await store.write(replace_root)
