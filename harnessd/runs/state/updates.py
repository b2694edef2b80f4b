"""Updates: another commit is merged into a run's work, and becomes its base.

A request is only recorded here. The run's driver does the git work at its next step, in `worktrees/updating.py`.
"""

import msgspec

from harness_protocol.runs import ConflictResolution, RunState
from harnessd.git.repository import Saved, listed, printable
from harnessd.runs.state import records, transitions
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot, UpdateRecord
from harnessd.store.transaction import Transaction, as_json, exact_json
from harnessd.workflow.states import Trigger

_MAX_NAMED_PATHS = 1000


def request(db: Transaction, run_id: str, onto: str, why: str, since: str | None = None) -> None:
    """Ask that `onto` become a run's base. A ready run is set going; one that waits for a person goes on waiting.

    Only the run's own change is carried over, so `onto` need not hold the old base. `why` is a few words, such as
    "main has moved". With `since`, all that the work has gained since that commit is carried over, and no later request
    replaces this one.
    """
    snapshot = records.load(db, run_id)
    superseded = [update.id for update in snapshot.updates if not (update.merged or update.since)]
    db.insert("updates", run=run_id, onto=onto, reason=why, since=since, status="requested")
    # Only now, so that the new request has an id of its own.
    for update_id in superseded:
        db.execute("DELETE FROM updates WHERE id = ?", update_id)
    if snapshot.run.state == RunState.READY_FOR_QA:
        transitions.move(db, run_id, Trigger.VERIFY)


def intend(
    db: Transaction,
    run: RunRecord,
    update: UpdateRecord,
    *,
    work: str,
    new_base: str,
    merged: str,
    conflicts: list[str],
) -> None:
    """Record the commit to which the worktree is about to be moved."""
    named = exact_json(conflicts[:_MAX_NAMED_PATHS])
    db.update(
        "updates",
        update.id,
        old_base=run.base,
        old_head=work,
        new_base=new_base,
        merged=merged,
        conflicts=named,
    )


def finish(db: Transaction, run_id: str, base: Saved, merged: Saved, changed: list[str]) -> None:
    """Record that the worktree has the requested update. `changed` are the paths in which it differs from `base`."""
    snapshot = records.load(db, run_id)
    run = snapshot.run
    update = snapshot.requested_update
    assert update, "a request that has been intended is never replaced"
    records.update(
        db,
        run_id,
        base=base.commit,
        base_tree=base.tree,
        base_parent=None if base.commit == update.onto else update.onto,
        head=merged.commit,
        tree=merged.tree,
        changed_paths=exact_json([printable(path) for path in changed[:_MAX_NAMED_PATHS]]),
    )
    if base.tree != run.base_tree:
        records.update(db, run_id, base_evidence="[]")
    conflicts = [printable(path) for path in update.conflicted_paths]
    if not conflicts and (merged.tree == snapshot.passed_tree or not snapshot.history):
        # Nothing that has been said of the work is void.
        db.execute("DELETE FROM updates WHERE id = ?", update.id)
    else:
        last_phase = max((record.id for record in snapshot.history), default=0)
        was_proved = snapshot.passed_tree is not None or snapshot.progress.is_fitting_to_update
        db.update(
            "updates",
            update.id,
            status="made",
            after_phase=last_phase,
            counted_after=last_phase,
            was_proved=was_proved,
        )
    summary = f"Brought in {update.onto[:8]}, since {update.reason}"
    if conflicts:
        summary += f". Conflicts: {listed(conflicts)}"
    records.record_event(db, run_id, "base.moved", summary, base=base.commit, conflicts=conflicts)


def inherit_requests(db: Transaction, run_id: str, old_id: str) -> None:
    """Ask of a retry the updates that the run which it retries never came to."""
    sql = """INSERT INTO updates (run, onto, reason, since, status)
        SELECT ?, onto, reason, since, status FROM updates WHERE run = ? AND status = 'requested' ORDER BY id"""
    db.execute(sql, run_id, old_id)


def drop_requests(db: Transaction, run_id: str) -> None:
    db.execute("DELETE FROM updates WHERE run = ? AND status = 'requested'", run_id)


def allow_more_resolutions(db: Transaction, snapshot: RunSnapshot) -> None:
    """Give a run that is about to wait for a person a fresh allowance, for when they resume it."""
    assert snapshot.last_update
    db.update("updates", snapshot.last_update.id, counted_after=snapshot.history[-1].id)


def record_resolution(db: Transaction, update: UpdateRecord, resolution: ConflictResolution) -> None:
    db.update("updates", update.id, resolution=as_json(resolution))


def resolutions(snapshot: RunSnapshot) -> list[ConflictResolution]:
    """How the run's work was fitted to each update that needed it, oldest first."""
    stored = [update.resolution for update in snapshot.updates if update.resolution]
    return [msgspec.json.decode(resolution, type=ConflictResolution) for resolution in stored]
