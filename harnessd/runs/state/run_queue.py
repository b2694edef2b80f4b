"""The queue of runs: their order, and why one that has not begun may not.

A run is here from its creation. Until it begins it has no slot, no worktree and no final base. `review` works out
what it waits for from its parents as they are, in the transaction that changes one of them. So the queue needs no
recovery, and a failure holds the descendants in the same commit.
"""

import sqlite3
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from harness_protocol.runs import RunState
from harnessd.git.repository import listed
from harnessd.runs.state import dependencies, parent_work, records, transitions, updates
from harnessd.runs.state.snapshot import Hold, RunRecord
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.work.pools import Rank
from harnessd.workflow import states

MAX_QUEUED_RUNS = 5000
FOLLOW_JOB = "run.follow_parents"
# Work that is under way is finished before more is begun.
BEGUN: Rank = (0,)

_WAITING = "NOT has_begun AND state NOT IN ('COMPLETE', 'FAILED', 'CANCELLED')"
_IN_ORDER = "ORDER BY priority DESC, position"


class BaseFacts(Struct, kw_only=True):
    """What a run's row says about its base."""

    is_base_named: bool = False
    is_tangled: bool = False


class QueuePosition(NamedTuple):
    """How a run asks for a slot, and whether it may now."""

    rank: Rank
    may_start: bool


class HoldReason(NamedTuple):
    """Why a run does not begin. `held_by` is the ancestor that has stopped."""

    hold: Hold | None = None
    reason: str | None = None
    hint: str | None = None
    held_by: str | None = None


@dataclass(frozen=True)
class PlaceChanged:
    """Announced when a run's place, or what it waits for, may have changed."""

    run_id: str
    place: QueuePosition


@dataclass(frozen=True)
class RunHeld:
    """Published when a run that has not begun can no longer do so without a person."""

    run_id: str


def enter(db: Transaction, run_id: str, **columns: object) -> None:
    """Put a new run in the queue: at the end, unless `columns` say otherwise."""
    columns.setdefault("position", db.value("SELECT number FROM runs WHERE id = ?", run_id))
    db.insert("queue", run=run_id, **columns)


def enter_retry(db: Transaction, run_id: str, old_id: str) -> None:
    """Put a retry in the place of the run that it retries, in its batch and among its dependencies."""
    columns = "position, priority, is_base_named, is_tangled, batch, item"
    if not db.execute(
        f"INSERT INTO queue (run, {columns}) SELECT ?, {columns} FROM queue WHERE run = ?", run_id, old_id
    ):
        enter(db, run_id)
    dependencies.pass_to_retry(db, old_id, run_id)
    if dependencies.parents(db, run_id):
        updates.inherit_requests(db, run_id, old_id)


def entry(db: Reader, run_id: str) -> BaseFacts:
    return next(iter(db.records(BaseFacts, "SELECT * FROM queue WHERE run = ?", run_id)), BaseFacts())


def update(db: Transaction, run_id: str, **columns: object) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    db.execute(f"UPDATE queue SET {assignments} WHERE run = ?", *columns.values(), run_id)


def count_waiting(db: Reader) -> int:
    """How many runs, of all projects, have neither begun nor ended."""
    return int(db.value(f"SELECT count(*) FROM queue JOIN runs ON id = run WHERE {_WAITING}"))


def places(db: Reader) -> dict[str, QueuePosition]:
    """The place of each run that has not begun."""
    rows = db.rows(f"SELECT queue.*, state FROM queue JOIN runs ON id = run WHERE {_WAITING}")
    return {row["run"]: _place_of(row) for row in rows}


def causes_of_holds(db: Reader) -> dict[str, str]:
    """For each held run, the id of the ancestor that has stopped, or else a name for the quota or the budget."""
    sql = """SELECT id, coalesce(held_by, hold || ' ' || iif(hold = 'budget', batch, git_dir))
        FROM queue JOIN runs ON id = run WHERE hold IN ('stopped_parent', 'quota', 'budget')
        AND state IN ('PLANNED', 'IMPLEMENTING', 'VERIFYING')"""
    return {row[0]: row[1] for row in db.rows(sql)}


def _place_of(row: sqlite3.Row) -> QueuePosition:
    rank = BEGUN if row["has_begun"] else (1, -row["priority"], row["position"])
    return QueuePosition(rank, may_start=row["state"] in states.WORKING and not row["hold"])


def come_after(db: Transaction, run_id: str, parent_id: str) -> None:
    """Have a run come after another. One that needed no change stands for those that it came after."""
    dependencies.add(db, run_id, parent_id)
    if parent_work.needed_no_change(records.get(db, parent_id)):
        dependencies.inherit_parents(db, run_id, parent_id)


def pass_over(db: Transaction, run_id: str) -> None:
    """Let the runs that wait for one which has ended go on without it, after those that it came after."""
    waiting = [child for child in dependencies.children(db, run_id) if not records.get(db, child).has_begun]
    for child in waiting:
        dependencies.remove(db, child, run_id)
        dependencies.inherit_parents(db, child, run_id)
    review(db, waiting)


def put_first(db: Transaction, run_ids: Sequence[str]) -> None:
    """Move runs to the front, in their order, with the ancestors for which they wait."""
    priority = 1 + (db.value("SELECT max(priority) FROM queue") or 0)
    chosen = set(run_ids)
    unvisited = list(run_ids)
    while unvisited:
        above = set(dependencies.parents(db, unvisited.pop())) - chosen
        chosen |= above
        unvisited += above
    for run_id in sorted(chosen):
        update(db, run_id, priority=priority)
        _announce(db, run_id)


def mark_begun(db: Transaction, run_id: str) -> None:
    update(db, run_id, has_begun=True)
    _announce(db, run_id)


def hold(db: Transaction, run_id: str, wait: HoldReason) -> None:
    """Hold a run whose turn has come for a cause of its own, until `release`."""
    _record_wait(db, run_id, wait)
    review(db, dependencies.children(db, run_id))


def release(db: Transaction, run_ids: Sequence[str]) -> None:
    """Let runs that `hold` held try again."""
    for run_id in run_ids:
        _record_wait(db, run_id, HoldReason())
    review(db, [*run_ids, *(child for run_id in run_ids for child in dependencies.children(db, run_id))])


def release_all_at_quota(db: Transaction) -> None:
    """At start-up, since the quota may have been raised."""
    sql = f"SELECT run FROM queue JOIN runs ON id = run WHERE hold = 'quota' AND {_WAITING}"
    release(db, [run_id for (run_id,) in db.rows(sql)])


def release_one_at_quota(db: Transaction, git_dir: str) -> None:
    """A repository may have room for one more worktree."""
    sql = f"""SELECT run FROM queue JOIN runs ON id = run
        WHERE hold = 'quota' AND git_dir = ? AND state IN ('PLANNED', 'VERIFYING') {_IN_ORDER} LIMIT 1"""
    release(db, [run_id for (run_id,) in db.rows(sql, git_dir)])


def review_after_transition(db: Transaction, transition: Transition) -> None:
    """Bring the run and its descendants up to date with its new state."""
    run = records.get(db, transition.run_id)
    children = dependencies.children(db, run.id)
    if parent_work.needed_no_change(run):
        for child in children:
            dependencies.inherit_parents(db, child, run.id)
    if run.hold in ("quota", "budget") and run.is_driven:
        # It was resumed, and finds out anew when its turn comes.
        _record_wait(db, run.id, HoldReason())
    review(db, [run.id, *children])
    if not run.has_begun:
        _announce(db, run.id)
    has_given_up_its_turn = not run.has_begun and not run.is_driven and not run.hold
    if run.state == RunState.COMPLETE or has_given_up_its_turn:
        release_one_at_quota(db, run.git_dir)


def review(db: Transaction, run_ids: Iterable[str]) -> None:
    """Work out what these runs wait for, or whether they must follow a parent, and so on down."""
    pending = deque(run_ids)
    # A parent may have a thousand children.
    known: dict[str, RunRecord] = {}
    while pending:
        run_id = pending.popleft()
        run = records.get(db, run_id)
        if run.state in states.FINAL:
            continue
        parents = []
        for parent_id in dependencies.parents(db, run_id):
            if parent_id not in known:
                known[parent_id] = records.get(db, parent_id)
            parents.append(known[parent_id])
        has_changed = _review_begun(db, run, parents) if run.has_begun else _review_waiting(db, run, parents)
        if has_changed:
            known.pop(run_id, None)
            pending += dependencies.children(db, run_id)


def finish_following(db: Transaction, run_id: str) -> None:
    """Record that the job which `review` asked for is done."""
    update(db, run_id, has_follow_job=False)
    review(db, [run_id, *dependencies.children(db, run_id)])
    transitions.release_client_env(db, run_id)
    _tell_if_settled(db, run_id)


def _wait_for_parents(parents: Sequence[RunRecord]) -> HoldReason:
    """What a run that has not begun waits for, given its parents. Pure."""
    unproved = [parent for parent in parents if not parent_work.is_proved(parent)]
    for parent in unproved:
        if parent.is_held and parent.held_by:
            # The same words all the way down, so that each descendant names the run to act on.
            return HoldReason("stopped_parent", parent.hold_reason, parent.hold_hint, parent.held_by)
        if not parent.is_working:
            return _held_by(parent)
    if unproved:
        names = listed([parent.id for parent in unproved], 5)
        return HoldReason("parents", f"Waiting for {names} to be proved.")
    return HoldReason()


def _held_by(stopped: RunRecord) -> HoldReason:
    reason = (
        f"Held: it comes after run {stopped.id}, which is {'held' if stopped.is_held else stopped.state}."
    )
    step = f"See what that waits for: `hctl show {stopped.id}`."
    if stopped.state in states.FINAL:
        step = f"Go on with that: `hctl retry {stopped.id}`."
    return HoldReason(
        "stopped_parent", reason, f"{step} Once it is proved, this run begins by itself.", stopped.id
    )


def _review_waiting(db: Transaction, run: RunRecord, parents: Sequence[RunRecord]) -> bool:
    wait = _wait_for_parents(parents)
    if wait.hold is None and run.hold in ("quota", "budget"):
        return False
    if wait == HoldReason(run.hold, run.hold_reason, run.hold_hint, run.held_by):
        return False
    _record_wait(db, run.id, wait)
    if run.hold is None and run.is_driven:
        # It may have been given a worktree's room that it now cannot use.
        release_one_at_quota(db, run.git_dir)
    return True


def _review_begun(db: Transaction, run: RunRecord, parents: Sequence[RunRecord]) -> bool:
    awaits_parents = not run.merged_commit and any(
        parent.is_working and not parent_work.is_proved(parent) for parent in parents
    )
    needs_job = not run.has_follow_job and parent_work.must_follow(db, run, parents)
    if needs_job:
        update(db, run.id, has_follow_job=True)
        outbox.enqueue(db, f"follow:{run.id}", FOLLOW_JOB, run=run.id)
    if awaits_parents != run.awaits_parents:
        update(db, run.id, awaits_parents=awaits_parents)
        _tell_if_settled(db, run.id)
    return needs_job or awaits_parents != run.awaits_parents


def _tell_if_settled(db: Transaction, run_id: str) -> None:
    """A ready run may stop following with no change of state, and whoever waits for it must hear of that."""
    run = records.get(db, run_id)
    if run.state == RunState.READY_FOR_QA and not run.is_following:
        records.record_event(db, run_id, "run.released", "It has nothing to take in from its parents")
        db.publish(transitions.CameToRest(run_id))
        _announce(db, run_id)


def _record_wait(db: Transaction, run_id: str, wait: HoldReason) -> None:
    was_held = records.get(db, run_id).is_held
    update(db, run_id, **wait._asdict())
    run = records.get(db, run_id)
    if run.is_held:
        records.touch(db, run_id)
        records.record_event(db, run_id, "run.held", wait.reason or "", cause=wait.hold, by=wait.held_by)
        db.publish(RunHeld(run_id))
    elif was_held:
        records.record_event(db, run_id, "run.released", "No longer held")
    elif wait.reason:
        records.record_event(db, run_id, "run.queued", wait.reason)
    _announce(db, run_id)


def _announce(db: Transaction, run_id: str) -> None:
    sql = "SELECT queue.*, state FROM queue JOIN runs ON id = run WHERE run = ?"
    for row in db.rows(sql, run_id):
        db.announce(PlaceChanged(run_id, _place_of(row)))
