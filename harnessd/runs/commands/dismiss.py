"""`hctl dismiss`: takes a failed run out of the inbox."""

from harness_protocol.runs import RunState
from harnessd.runs.state import records, transitions
from harnessd.store.transaction import Reader, Transaction


def dismiss(db: Transaction, run_id: str) -> str:
    """Dismiss a failed run. Doing it again changes nothing."""
    run = records.get(db, run_id)
    if run.state != RunState.FAILED:
        error = transitions.wrong_state(run, "dismiss")
        error.hint = f"Only a failed run can be dismissed. To end a live one: `hctl cancel {run_id}`."
        raise error
    if is_in_inbox(db, run_id):
        records.mark_dismissed(db, run_id)
        records.record_event(db, run_id, "run.dismissed", "Taken out of the inbox")
    return run_id


def is_in_inbox(db: Reader, run_id: str) -> bool:
    return run_id not in records.ids_needing_nobody(db)
