"""`hctl run --batch FILE --cancel`: ends all the runs of a file that have not landed, in one transaction.

They are dismissed too, which no other cancelled run is. That is why their items start anew if the file is sent again.
"""

from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.commands.stopping import wait_until_saved
from harnessd.runs.state import batches, dependencies, records, transitions
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.work.dispatcher import Dispatcher
from harnessd.workflow import states
from harnessd.workflow.states import Trigger


async def cancel_batch(dispatcher: Dispatcher, commit: Commit, git_dir: Path, name: str) -> list[str]:
    """Cancel the runs of the batches with this name, and return them once their work is saved."""

    def cancel_runs(db: Transaction) -> list[str]:
        run_ids = _cancellable(db, git_dir, name)
        # Children first, so that none is held for its parent on the way.
        for run_id in reversed(run_ids):
            transitions.move(db, run_id, Trigger.CANCEL, f"Cancelled with its batch by {db.origin.actor}.")
            records.mark_dismissed(db, run_id)
        return run_ids

    cancelled = await commit(cancel_runs)
    for run_id in cancelled:
        await wait_until_saved(dispatcher, run_id)
    return cancelled


def _cancellable(db: Reader, git_dir: Path, name: str) -> list[str]:
    runs = [records.get(db, run_id) for run_id in batches.run_ids_by_name(db, git_dir, name)]
    if not runs:
        source = "stdin" if name == "-" else name
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"No batch of this project was sent from {source}.",
            "Name the file as it was when you sent it, or cancel runs by their ids: see `hctl ls`.",
        )
    accepting = states.accepting(Trigger.CANCEL)
    return [run.id for run in runs if run.state in accepting and not run.landing and not run.merged_commit]


def was_cancelled_with_its_batch(db: Reader, run_id: str) -> bool:
    """Whether that became of a run or, if it was retried, of its latest retry."""
    latest = records.get(db, dependencies.standing_for(db, run_id))
    return latest.state == RunState.CANCELLED and records.is_dismissed(db, latest.id)
