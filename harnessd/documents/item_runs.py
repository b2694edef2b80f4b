"""The table `item_runs`: which backlog item of a session document a run is to do."""

import json
from pathlib import Path
from typing import NamedTuple

from harnessd.runs.state.records import RunCreated
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.workflow.states import Trigger

FINISH_ITEM_JOB = "run.finish_item"


class ItemOfRun(NamedTuple):
    """A document's path, and the id of an item in its backlog."""

    path: Path
    item_id: str


def link(db: Transaction, run_id: str, item: ItemOfRun) -> None:
    db.execute(
        "INSERT OR REPLACE INTO item_runs VALUES (?, ?)", run_id, json.dumps([str(item.path), item.item_id])
    )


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


def finish_when_proved(db: Transaction, transition: Transition) -> None:
    """Have the run's item marked as done."""
    run_id = transition.run_id
    if transition.trigger == Trigger.PROVE and item_of(db, run_id):
        outbox.enqueue(db, f"item:{run_id}", FINISH_ITEM_JOB, run_id)
