"""`hctl pause` and `hctl cancel`: stop a run. Each returns once its processes have ended and its work is saved."""

from harness_protocol.runs import RunState
from harnessd.runs.state import records, transitions
from harnessd.runs.state.records import RunRecord
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction
from harnessd.work.dispatcher import Dispatcher
from harnessd.workflow.states import Trigger

_SAVE_TIMEOUT_S = 60.0


async def pause(
    store: Store, worktrees: Worktrees, dispatcher: Dispatcher, commit: Commit, run_id: str
) -> str:
    """Stop a run until a person resumes it."""
    remark = await _remark_on_checkout(store, worktrees, run_id)

    def pause_run(db: Transaction) -> str:
        if end_timed_pause(db, run_id).state != RunState.PAUSED:
            transitions.move(db, run_id, Trigger.PAUSE, f"Paused by {db.origin.actor}.{remark}")
        return run_id

    await commit(pause_run)
    await wait_until_saved(dispatcher, run_id)
    return run_id


async def cancel(
    store: Store, worktrees: Worktrees, dispatcher: Dispatcher, commit: Commit, run_id: str
) -> str:
    """End a run. Its work stays on its branch."""
    remark = await _remark_on_checkout(store, worktrees, run_id)

    def cancel_run(db: Transaction) -> str:
        if records.get(db, run_id).state != RunState.CANCELLED:
            transitions.move(db, run_id, Trigger.CANCEL, f"Cancelled by {db.origin.actor}.{remark}")
        return run_id

    await commit(cancel_run)
    await wait_until_saved(dispatcher, run_id)
    return run_id


def end_timed_pause(db: Transaction, run_id: str) -> RunRecord:
    """End a pause that would have ended itself, so that a person's own can take its place."""
    if records.get(db, run_id).resumes_at:
        transitions.move(db, run_id, Trigger.RESUME)
    return records.get(db, run_id)


async def wait_until_saved(dispatcher: Dispatcher, run_id: str) -> None:
    """Wait for the job that saves a stopped run's work."""
    await dispatcher.wait_until_still(transitions.partition(run_id), _SAVE_TIMEOUT_S)


async def _remark_on_checkout(store: Store, worktrees: Worktrees, run_id: str) -> str:
    """A sentence for the reason, if `takeover --here` has left the user's checkout on the run's branch."""
    run = await store.read(lambda db: records.get(db, run_id))
    borrower = await worktrees.look(run, lambda worktree: worktree.loan.borrower)
    return f" {borrower} is still on its branch, with any edits of yours." if borrower else ""
