"""The table of runs that are to land. `merge/queue.py` works it off.

An entry is a person's `hctl merge`, or is automatic (`--land`) and then lives from the run's start. Its status:

- `queued`: the queue lands it as soon as the run is ready.
- `updating`: it is at the head, and the run is being fitted to the target.
- `waiting`: something of the user's is in the way. The queue looks again by itself.
- `stopped`: it will not land as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Concern, RunState
from harnessd.runs.state import records, transitions, updates
from harnessd.runs.state.records import RunCreated
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Reader, Transaction, Verbatim, exact_json
from harnessd.workflow.states import Trigger

_A_PERSON_STEPS_IN = (Trigger.REVISE, Trigger.REJECT, Trigger.TAKE_OVER, Trigger.FAIL, Trigger.CANCEL)


class QueueEntry(Struct, kw_only=True):
    """A row of the table. `id` is the run's."""

    id: str
    status: Literal["queued", "updating", "waiting", "stopped"]
    is_automatic: bool
    resolves: bool  # whether the agent may be asked to fit the work to the target
    branch: str | None
    keep_commits: bool
    seen_concerns: str  # JSON: those that the run had when a person queued it
    updates: int
    fails_on: str | None
    broken_check: str | None
    checked_tree: str | None
    code: str | None
    problem: str | None
    hint: str | None

    @property
    def error(self) -> HarnessError:
        """Why it waits, or has stopped."""
        return HarnessError(self.code or ErrorCode.CONFLICT, self.problem or "", self.hint or "")

    def unseen(self, concerns: Sequence[Concern]) -> list[Concern]:
        seen = msgspec.json.decode(self.seen_concerns, type=list[str])
        return [concern for concern in concerns if _gist(concern) not in seen]


@dataclass(frozen=True)
class QueueChanged:
    """Announced when a run is queued, withdrawn or held, or is to be looked at again."""

    run_id: str
    is_withdrawn: bool = False


@dataclass(frozen=True)
class LandingEnded:
    """Published, and then announced, when a queued run has landed, has stopped, or begins to wait for a person."""

    run_id: str


def find(db: Reader, run_id: str) -> QueueEntry | None:
    return next(iter(db.records(QueueEntry, "SELECT * FROM merge_queue WHERE id = ?", run_id)), None)


def due(db: Reader) -> list[QueueEntry]:
    """The entries that the queue must attend to, in order. One that has been fitted to its target is at the head."""
    sql = """SELECT merge_queue.* FROM merge_queue JOIN runs USING (id)
        WHERE status = 'updating' OR (state = 'READY_FOR_QA' AND status != 'stopped')
        ORDER BY updates = 0, merge_queue.number"""
    return db.records(QueueEntry, sql)


def add(
    db: Transaction,
    run_id: str,
    *,
    resolves: bool,
    branch: str | None,
    keep_commits: bool,
    concerns: Sequence[Concern],
) -> None:
    """Queue a ready run for a person, who could see its `concerns`. One that is queued keeps its place."""
    earlier = find(db, run_id)
    if earlier is None:
        db.insert("merge_queue", id=run_id, status="queued", is_automatic=False, resolves=resolves)
    elif earlier.is_automatic and earlier.status != "stopped":
        resolves = True
    db.update(
        "merge_queue",
        run_id,
        is_automatic=False,
        resolves=resolves,
        branch=branch and Verbatim(branch),
        keep_commits=keep_commits,
        seen_concerns=exact_json([_gist(concern) for concern in concerns]),
    )
    _start_afresh(db, run_id)
    records.record_event(db, run_id, "merge.queued", "In the merge queue")
    db.announce(QueueChanged(run_id))


def add_automatic(db: Transaction, run_id: str) -> None:
    """Have a run landed whenever it is proved beyond doubt. Its client's environment must be on disk."""
    if find(db, run_id) is None:
        db.insert("merge_queue", id=run_id, status="queued", is_automatic=True, resolves=True)
        db.announce(QueueChanged(run_id))


def withdraw(db: Transaction, run_id: str) -> None:
    remove(db, run_id)
    records.record_event(db, run_id, "merge.withdrawn", "Taken out of the merge queue")
    db.publish(transitions.CameToRest(run_id))
    db.announce(QueueChanged(run_id, is_withdrawn=True))


def remove(db: Transaction, run_id: str) -> None:
    db.execute("DELETE FROM merge_queue WHERE id = ?", run_id)
    transitions.release_client_env(db, run_id)


def record_landed(db: Transaction, run_id: str, summary: str) -> None:
    """End the entry of a run that has landed."""
    records.record_event(db, run_id, "merge.landed", summary)
    remove(db, run_id)
    _tell_of_the_end(db, run_id)


def look_again(db: Transaction) -> None:
    """Count the entries that wait as queued, until the queue has seen whether their way is clear now."""
    sql = "UPDATE merge_queue SET status = 'queued' WHERE status = 'waiting' RETURNING id"
    for row in db.rows(sql):
        db.announce(QueueChanged(row["id"]))


def hold(db: Transaction, run_id: str, status: Literal["waiting", "stopped"], error: HarnessError) -> None:
    """Record why a run does not land now. A wait is told of once, however often it is looked at."""
    before = find(db, run_id)
    db.update(
        "merge_queue", run_id, status=status, code=str(error.code), problem=error.message, hint=error.hint
    )
    after = find(db, run_id)
    if before is None or after is None or before == after:
        return
    event_type: Literal["merge.waiting", "merge.stopped"] = "merge.stopped"
    if status == "waiting":
        event_type = "merge.waiting"
    records.record_event(db, run_id, event_type, error.message, code=str(error.code))
    if status == "stopped" or before.problem != after.problem:
        _tell_of_the_end(db, run_id)
    db.announce(QueueChanged(run_id))
    transitions.release_client_env(db, run_id)


def mark_failing(db: Transaction, run_id: str, target_commit: str, broken_check: str | None) -> None:
    db.update("merge_queue", run_id, fails_on=target_commit, broken_check=broken_check)


def mark_checked(db: Transaction, run_id: str, tree: str) -> None:
    db.update("merge_queue", run_id, checked_tree=tree)


def begin_update(db: Transaction, entry: QueueEntry, onto: str, why: str) -> None:
    """Put a run at the head of its queue, and have it fitted to the target."""
    db.update(
        "merge_queue", entry.id, status="updating", updates=entry.updates + 1, fails_on=None, problem=None
    )
    updates.request(db, entry.id, onto, why)


def follow_transition(db: Transaction, transition: Transition) -> None:
    """A person's request to merge is for the work as they saw it. An automatic one is for whatever is proved."""
    run_id = transition.run_id
    entry = find(db, run_id)
    if entry is None:
        return
    if entry.status == "updating" and transition.trigger not in _A_PERSON_STEPS_IN:
        if transition.state == RunState.READY_FOR_QA:
            db.update("merge_queue", run_id, status="queued")
    elif entry.is_automatic:
        _start_afresh(db, run_id)
    else:
        db.execute("DELETE FROM merge_queue WHERE id = ?", run_id)


def inherit_on_retry(db: Transaction, created: RunCreated) -> None:
    earlier = find(db, created.retry_of) if created.retry_of else None
    if earlier and earlier.is_automatic:
        add_automatic(db, created.run_id)


def _start_afresh(db: Transaction, run_id: str) -> None:
    db.update(
        "merge_queue", run_id, status="queued", updates=0, fails_on=None, code=None, problem=None, hint=None
    )


def _tell_of_the_end(db: Transaction, run_id: str) -> None:
    db.publish(LandingEnded(run_id))
    db.announce(LandingEnded(run_id))


def _gist(concern: Concern) -> str:
    """What tells a concern from others, though an update has moved its lines."""
    return f"{concern.kind} {concern.path}"
