"""What the commands that stop a run have in common."""

from harnessd.runs.state import records, transitions
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.work.dispatcher import Dispatcher

_SAVE_TIMEOUT_S = 60.0


async def wait_until_saved(dispatcher: Dispatcher, run_id: str) -> None:
    """Wait for the job that saves a stopped run's work."""
    await dispatcher.wait_until_still(transitions.partition(run_id), _SAVE_TIMEOUT_S)


async def remark_on_checkout(store: Store, worktrees: Worktrees, run_id: str) -> str:
    """A sentence for the reason, if `takeover --here` has left the user's checkout on the run's branch."""
    run = await store.read(lambda db: records.get(db, run_id))
    borrower = await worktrees.look(run, lambda worktree: worktree.loan.borrower)
    return f" {borrower} is still on its branch, with any edits of yours." if borrower else ""
