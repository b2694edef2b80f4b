"""Ends what children started in a run's worktree, and makes it a person's again."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import anyio
from anyio import to_thread

from harness_protocol.errors import HarnessError
from harnessd.runs.state import records
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.workspace.workspaces import Workspaces

_log = logging.getLogger(__name__)


async def vacate_worktree(
    store: Store, workspaces: Workspaces, worktrees: Worktrees, run_id: str, env: Mapping[str, str]
) -> None:
    """Run the worktree's teardown, if it needs one, and take it back from the children, which must have ended."""
    lender = _Lender(store, worktrees)
    with anyio.CancelScope(shield=True):
        folder = await to_thread.run_sync(workspaces.folders.worktree, run_id)
        await workspaces.teardowns.run(folder, env, lender.lend)
        await workspaces.teardowns.release(folder, env)
        await lender.take_back(run_id)


async def settle_leftovers(store: Store, workspaces: Workspaces, worktrees: Worktrees) -> None:
    """Tear down the checkouts, and vacate the worktrees, that were in use when the last daemon died."""
    lender = _Lender(store, worktrees)
    await workspaces.teardowns.settle_leftovers(lender.lend, lender.take_back)


@dataclass(frozen=True)
class _Lender:
    """Lends the worktree of a run, given by its id, to children, and takes it back."""

    store: Store
    worktrees: Worktrees

    async def lend(self, run_id: str) -> None:
        run = await self.store.read(lambda db: records.get(db, run_id))
        await to_thread.run_sync(lambda: self.worktrees.of(run).lend_to_children())

    async def take_back(self, run_id: str) -> None:
        """A failure is only logged, since the next save will meet it and report it."""
        with anyio.CancelScope(shield=True):
            try:
                run = await self.store.read(lambda db: records.get(db, run_id))
                await to_thread.run_sync(lambda: self.worktrees.of(run).take_back_from_children())
            except (HarnessError, OSError) as error:
                _log.warning("worktree_not_taken_back", exc_info=error, extra={"run": run_id})
