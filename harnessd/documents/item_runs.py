"""The table `item_runs`: which backlog item of a session document a run is to do."""

import json
from pathlib import Path
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.state import records
from harnessd.runs.state.records import RunCreated
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

FINISH_ITEM_JOB = "run.finish_item"


class ItemOfRun(NamedTuple):
    """A document's path, and the id of an item in its backlog."""

    path: Path
    item_id: str


def link(db: Transaction, run_id: str, item: ItemOfRun) -> None:
    """Record that a new run does an item, unless another is at it."""
    other = live_run_of(db, item)
    if other:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"The item #{item.item_id} has a run already: {other}. Nothing was recorded.",
            f"See it with `hctl show {other}`.",
        )
    db.execute("INSERT INTO item_runs VALUES (?, ?)", run_id, json.dumps([str(item.path), item.item_id]))


def live_run_of(db: Reader, item: ItemOfRun) -> str | None:
    rows = db.rows("SELECT run FROM item_runs WHERE item = ?", json.dumps([str(item.path), item.item_id]))
    return next((run_id for (run_id,) in rows if records.get(db, run_id).state not in states.FINAL), None)


def item_of(db: Reader, run_id: str) -> ItemOfRun | None:
    stored = db.value("SELECT item FROM item_runs WHERE run = ?", run_id)
    if stored is None:
        return None
    path, item_id = json.loads(stored)
    return ItemOfRun(Path(path), item_id)


def inherit_on_retry(db: Transaction, event: RunCreated) -> None:
    db.execute(
        "INSERT INTO item_runs SELECT ?, item FROM item_runs WHERE run = ?", event.run_id, event.retry_of
    )


def finish_when_landed(db: Transaction, transition: Transition) -> None:
    """Have the run's item marked as done, once its work has landed or a person has agreed that none is needed."""
    run_id = transition.run_id
    was_ready = transition.before.run.state == RunState.READY_FOR_QA
    has_landed = was_ready and transition.trigger in (Trigger.ACCEPT, Trigger.COMPLETE)
    if (has_landed or transition.trigger == Trigger.ACCEPT_NO_CHANGE) and item_of(db, run_id):
        outbox.enqueue(db, f"item:{run_id}", FINISH_ITEM_JOB, run_id)
