"""`hctl pause`: stops a run for now. It returns once the run's processes have ended and its work is saved."""

from harness_protocol.runs import RunState
from harnessd.runs.commands.stopping import remark_on_checkout, wait_until_saved
from harnessd.runs.state import records, transitions
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction
from harnessd.work.dispatcher import Dispatcher
from harnessd.workflow.states import Trigger


async def pause(
    store: Store, worktrees: Worktrees, dispatcher: Dispatcher, commit: Commit, run_id: str
) -> str:
    """Stop a run until a person resumes it."""
    remark = await remark_on_checkout(store, worktrees, run_id)

    def pause_run(db: Transaction) -> str:
        if end_timed_pause(db, run_id).state != RunState.PAUSED:
            transitions.move(db, run_id, Trigger.PAUSE, f"Paused by {db.origin.actor}.{remark}")
        return run_id

    await commit(pause_run)
    await wait_until_saved(dispatcher, run_id)
    return run_id


def end_timed_pause(db: Transaction, run_id: str) -> RunRecord:
    """End a pause that would have ended itself, so that a person's own can take its place."""
    if records.get(db, run_id).resumes_at:
        transitions.move(db, run_id, Trigger.RESUME)
    return records.get(db, run_id)
