"""`hctl cancel`: ends a run. It returns once the run's processes have ended and its work is saved."""

from harness_protocol.runs import RunState
from harnessd.runs.commands.stopping import remark_on_checkout, wait_until_saved
from harnessd.runs.state import records, transitions
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction
from harnessd.work.dispatcher import Dispatcher
from harnessd.workflow.states import Trigger


async def cancel(
    store: Store, worktrees: Worktrees, dispatcher: Dispatcher, commit: Commit, run_id: str
) -> str:
    """End a run. Its work stays on its branch."""
    remark = await remark_on_checkout(store, worktrees, run_id)

    def cancel_run(db: Transaction) -> str:
        if records.get(db, run_id).state != RunState.CANCELLED:
            transitions.move(db, run_id, Trigger.CANCEL, f"Cancelled by {db.origin.actor}.{remark}")
        return run_id

    await commit(cancel_run)
    await wait_until_saved(dispatcher, run_id)
    return run_id
