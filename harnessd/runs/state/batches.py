"""Batches: the runs that were made from one list of tasks, and the budget that they share."""

import json
import secrets
from pathlib import Path

from msgspec import Struct

from harness_protocol.runs import RunState, Usage
from harnessd.runs.state import records, run_queue, transitions
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow import usage
from harnessd.workflow.batch_matching import ItemKey, SentItem
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger


class Batch(Struct, kw_only=True):
    """A row of the `batches` table. `name` is its file's, or "-"."""

    id: str
    name: str
    max_cost_usd: float | None
    max_tokens: int | None
    # How often one of its runs has landed or stopped by itself, and how many of those a notification has covered.
    stops: int
    stops_told: int


def create(db: Transaction, name: str) -> str:
    batch_id = secrets.token_hex(6)
    db.insert("batches", id=batch_id, name=name, created_at=db.now)
    return batch_id


def get(db: Reader, batch_id: str) -> Batch:
    [batch] = db.records(Batch, "SELECT * FROM batches WHERE id = ?", batch_id)
    return batch


def run_ids(db: Reader, batch_id: str) -> list[str]:
    """The run of each item, in the order in which they were sent. For one that was retried, that is the retry."""
    sql = """SELECT id FROM queue JOIN runs ON id = run WHERE batch = ?
        AND NOT EXISTS (SELECT 1 FROM runs AS later WHERE later.retry_of = runs.id) ORDER BY position, number"""
    return [run_id for (run_id,) in db.rows(sql, batch_id)]


def is_working(db: Reader, batch_id: str) -> bool:
    """Whether any of its runs goes on without a person.

    That can end only with a `Transition`, a `RunHeld` or `StoppedFollowing` of the queue, or the end of a landing.
    """
    sql = """SELECT id FROM queue JOIN runs ON id = run WHERE batch = ?
        AND state NOT IN ('COMPLETE', 'FAILED', 'CANCELLED') ORDER BY hold IS NOT NULL, state = 'READY_FOR_QA'"""
    return any(records.get(db, run_id).is_working for (run_id,) in db.rows(sql, batch_id))


def count_stop(db: Transaction, batch_id: str) -> None:
    db.execute("UPDATE batches SET stops = stops + 1 WHERE id = ?", batch_id)


def mark_told(db: Transaction, batch: Batch) -> None:
    db.update("batches", batch.id, stops_told=batch.stops)


def untold(db: Reader, batch_id: str) -> Batch | None:
    """The batch, if all of it has landed or stopped, and no notification has said so."""
    found = db.records(Batch, "SELECT * FROM batches WHERE id = ? AND stops > stops_told", batch_id)
    if not found or is_working(db, batch_id):
        return None
    return found[0]


def spent(db: Reader, batch_id: str) -> Usage:
    """What its runs have used, failed tries included. A figure is unknown if it is for any turn."""
    sql = "SELECT phases.* FROM queue JOIN phases USING (run) WHERE batch = ? AND agent IS NOT NULL"
    return usage.of_run(db.records(PhaseRecord, sql, batch_id))


def sent_items(db: Reader, git_dir: str) -> list[SentItem]:
    """The items of all the repository's batches, oldest first."""
    sql = """SELECT item, run, batch, name, state NOT IN ('COMPLETE', 'CANCELLED') AND NOT is_dismissed
            AND NOT EXISTS (SELECT 1 FROM runs AS later WHERE later.retry_of = runs.id)
        FROM runs JOIN queue ON run = runs.id
        JOIN batches ON batches.id = batch WHERE git_dir = ? AND item IS NOT NULL ORDER BY number"""
    return [
        SentItem(ItemKey(*json.loads(item)), run_id, batch, name, bool(is_open))
        for item, run_id, batch, name, is_open in db.rows(sql, git_dir)
    ]


def over_budget(db: Reader, batch_id: str | None) -> run_queue.HoldReason | None:
    """Why no agent of a batch may take another turn, if its budget is used up."""
    if batch_id is None:
        return None
    batch = get(db, batch_id)
    if batch.max_cost_usd is None and batch.max_tokens is None:
        return None
    sql = """SELECT total(cost_usd), total(input_tokens) + total(output_tokens)
        FROM queue JOIN phases USING (run) WHERE batch = ?"""
    [(cost_usd, tokens)] = db.rows(sql, batch_id)
    if batch.max_cost_usd is not None and cost_usd >= batch.max_cost_usd:
        used = f"${cost_usd:.2f} of ${batch.max_cost_usd:g}"
        option = "--budget-usd"
    elif batch.max_tokens is not None and tokens >= batch.max_tokens:
        used = f"{tokens:,.0f} of {batch.max_tokens:,} tokens"
        option = "--budget-tokens"
    else:
        return None
    fix = f"To go on, send the list again with a larger total: `hctl run --batch {batch.name} {option} N`."
    return run_queue.HoldReason("budget", f"The budget of its batch is used up ({used}).", fix)


def block_if_over_budget(db: Transaction, run_id: str) -> None:
    """Stop a run that has begun, until its batch has a larger budget."""
    wait = over_budget(db, records.get(db, run_id).batch)
    if wait is None:
        return
    transitions.move(db, run_id, Trigger.BLOCK, wait.reason)
    records.update(db, run_id, hint=wait.hint)
    run_queue.update(db, run_id, hold="budget")


def set_budget(db: Transaction, batch_id: str, max_cost_usd: float | None, max_tokens: int | None) -> None:
    """Change the limits that are given, and let the runs go on that the old ones had stopped."""
    sql = """UPDATE batches SET max_cost_usd = coalesce(?, max_cost_usd), max_tokens = coalesce(?, max_tokens)
        WHERE id = ?"""
    db.execute(sql, max_cost_usd, max_tokens, batch_id)
    if over_budget(db, batch_id):
        return
    sql = "SELECT id, state, has_begun FROM queue JOIN runs ON id = run WHERE batch = ? AND hold = 'budget'"
    stopped = db.rows(sql, batch_id)
    run_queue.release(db, [row["id"] for row in stopped])
    for run_id, state, has_begun in stopped:
        if has_begun and state == RunState.BLOCKED:
            transitions.move(db, run_id, Trigger.RESUME, "Its batch has a larger budget.")


def delete_unused(db: Transaction) -> None:
    db.execute("DELETE FROM batches WHERE id NOT IN (SELECT batch FROM queue WHERE batch IS NOT NULL)")


def run_ids_by_name(db: Reader, git_dir: Path, name: str) -> list[str]:
    """The runs of all of a repository's batches that were sent from one file, in order."""
    sql = """SELECT runs.id FROM runs JOIN queue ON run = runs.id JOIN batches ON batches.id = batch
        WHERE git_dir = ? AND name = ? ORDER BY position, number"""
    return [run_id for (run_id,) in db.rows(sql, str(git_dir), name)]
