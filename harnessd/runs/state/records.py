"""Reads and writes runs, their contracts and their phases."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from harness_protocol.artifacts import Envelope
from harness_protocol.events import digest
from harness_protocol.runs import RunState
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot, UpdateRecord
from harnessd.store import events
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Reader, Transaction, Verbatim
from harnessd.workflow import planner, states
from harnessd.workflow.artifact_kinds import ANSWERS, QUESTIONS
from harnessd.workflow.contract import Contract
from harnessd.workflow.progress import PhaseRecord

# A repository, and those of its project that a fresh clone has replaced. Their runs must not drop out of sight.
WITH_PREDECESSORS = """SELECT ?2 UNION SELECT theirs.git_dir FROM project_folders own
    JOIN project_folders theirs USING (project) WHERE own.git_dir = ?2 AND theirs.replaced_at IS NOT NULL"""


@dataclass(frozen=True)
class RunCreated:
    """Published inside the transaction that makes a run, so that features can add to it or copy from `retry_of`."""

    run_id: str
    retry_of: str | None


def get(db: Reader, run_id: str) -> RunRecord:
    """A run that is known to exist."""
    sql = """SELECT runs.*, pull, coalesce(is_publishing, 0) AS is_publishing,
            (SELECT status FROM merge_queue WHERE merge_queue.id = runs.id) AS queue_status,
            coalesce(has_begun, 1) AS has_begun, hold, held_by, queue.reason AS hold_reason, queue.hint AS hold_hint,
            coalesce(awaits_parents, 0) AS awaits_parents, coalesce(has_follow_job, 0) AS has_follow_job, batch,
            (SELECT json_extract(body, '$.config.copy') FROM contracts WHERE hash = contract_hash) AS copy_json,
            (SELECT json_extract(body, '$.config.withheld') FROM contracts WHERE hash = contract_hash) AS withheld_json
        FROM runs LEFT JOIN pull_requests ON pull_requests.run = id LEFT JOIN queue ON queue.run = id WHERE id = ?"""
    [run] = db.records(RunRecord, sql, run_id)
    return run


def load(db: Reader, run_id: str) -> RunSnapshot:
    """A run with its contract, its history, its artifacts and the decisions about it."""
    run = get(db, run_id)
    contract = db.value("SELECT body FROM contracts WHERE hash = ?", run.contract_hash)
    history = db.records(PhaseRecord, "SELECT * FROM phases WHERE run = ? ORDER BY id", run_id)
    artifacts = _latest_envelopes(db, run_id)
    return RunSnapshot(
        run=run,
        contract=msgspec.json.decode(contract, type=Contract),
        history=history,
        artifacts=artifacts,
        decisions=_gate_decisions(db, run_id),
        has_questions=QUESTIONS in artifacts and _has_open_questions(db, run_id),
        updates=db.records(UpdateRecord, "SELECT * FROM updates WHERE run = ? ORDER BY id", run_id),
    )


def _latest_envelopes(db: Reader, run_id: str) -> dict[str, Envelope]:
    sql = "SELECT envelope, max(revision) FROM artifacts WHERE run = ? GROUP BY name ORDER BY id"
    envelopes = (msgspec.json.decode(row["envelope"], type=Envelope) for row in db.rows(sql, run_id))
    return {envelope.name: envelope for envelope in envelopes}


def _gate_decisions(db: Reader, run_id: str) -> dict[str, bool]:
    sql = """SELECT digest, status FROM approvals
        WHERE run = ? AND subject IS NOT NULL AND status != 'pending' ORDER BY decided_at, number"""
    return {row["digest"]: row["status"] == "approved" for row in db.rows(sql, run_id)}


def _has_open_questions(db: Reader, run_id: str) -> bool:
    sql = "SELECT total(json_array_length(content, '$.data')) FROM artifacts WHERE run = ? AND name = ?"
    return bool(db.value(sql, run_id, QUESTIONS) > db.value(sql, run_id, ANSWERS))


def ids(
    db: Reader, among: Iterable[RunState] = RunState, git_dir: Path | None = None, limit: int = -1
) -> list[str]:
    """The ids of the runs in some states, newest first. Trials are not among a project's own runs."""
    of_project = f"git_dir IN ({WITH_PREDECESSORS}) AND NOT is_trial" if git_dir else "?2 IS NULL"
    sql = f"""SELECT id FROM runs WHERE state IN (SELECT value FROM json_each(?1))
        AND {of_project} ORDER BY number DESC LIMIT ?3"""
    return [row["id"] for row in db.rows(sql, msgspec.json.encode(list(among)).decode(), git_dir, limit)]


def ids_created_between(db: Reader, git_dir: Path | None, since: str = "", until: str = "~") -> list[str]:
    """The runs of one repository or of all, newest first. The trials of evals are left out."""
    sql = """SELECT id FROM runs WHERE NOT is_trial AND coalesce(git_dir = ?, 1)
        AND created_at >= ? AND created_at < ? ORDER BY number DESC"""
    return [row["id"] for row in db.rows(sql, git_dir, since, until)]


def with_copied_files(db: Reader) -> list[RunRecord]:
    """The runs that still have a worktree, and whose contract has files copied into it."""
    sql = """SELECT id FROM runs JOIN contracts ON hash = contract_hash
        WHERE NOT worktree_removed AND json_extract(body, '$.config.copy') != '[]'"""
    return [get(db, row["id"]) for row in db.rows(sql)]


def stopped_with_a_worktree(db: Reader) -> list[RunRecord]:
    sql = """SELECT id FROM runs LEFT JOIN queue ON run = id
        WHERE NOT worktree_removed AND NOT is_attached AND coalesce(has_begun, 1)
        AND state NOT IN (SELECT value FROM json_each(?))"""
    return [get(db, row["id"]) for row in db.rows(sql, msgspec.json.encode(list(states.ATTENDED)).decode())]


def last_turn_end(db: Reader, run_id: str) -> float | None:
    """When the run's last phase of an agent ended, in seconds since 1970, rounded up."""
    sql = (
        "SELECT max(strftime('%s', started_at) + duration_s + 2) FROM phases WHERE run = ? AND kind = 'agent'"
    )
    ended: float | None = db.value(sql, run_id)
    return ended


def landed_and_removed(db: Reader) -> list[RunRecord]:
    sql = "SELECT id FROM runs WHERE worktree_removed AND NOT is_attached AND merged_commit NOTNULL"
    return [get(db, row["id"]) for row in db.rows(sql)]


def is_a_target(db: Reader, run: RunRecord) -> bool:
    """Whether a run that has not ended is to land on this one's branch."""
    sql = "SELECT 1 FROM runs WHERE git_dir = ? AND target = ? AND state IN (SELECT value FROM json_each(?))"
    return bool(db.value(sql, run.git_dir, run.branch, msgspec.json.encode(list(states.LIVE)).decode()))


def on_branch(db: Reader, git_dir: str, branch: str | None) -> RunRecord | None:
    """The project's run whose branch this is."""
    sql = "SELECT id FROM runs WHERE git_dir = ? AND coalesce(branch_name, 'harness/' || id) = ?"
    run_id = db.value(sql, Path(git_dir), branch)
    return get(db, run_id) if run_id else None


def branches(db: Reader, git_dir: Path) -> set[str]:
    """The branches of all the project's runs."""
    sql = "SELECT coalesce(branch_name, 'harness/' || id) AS branch FROM runs WHERE git_dir = ?"
    return {row["branch"] for row in db.rows(sql, git_dir)}


def ids_with_prefix(db: Reader, prefix: str, limit: int) -> list[str]:
    sql = "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || '~' ORDER BY number DESC LIMIT ?2"
    return [row["id"] for row in db.rows(sql, prefix, limit)]


def ids_of_issue(db: Reader, issue: str) -> list[str]:
    return [row["id"] for row in db.rows("SELECT id FROM runs WHERE issue = ?", issue)]


def ids_being_merged(db: Reader) -> list[str]:
    return [row["id"] for row in db.rows("SELECT id FROM runs WHERE landing IS NOT NULL")]


def ids_due_to_resume(db: Reader, wall_time: float) -> list[str]:
    return [row["id"] for row in db.rows("SELECT id FROM runs WHERE resumes_at <= ?", wall_time)]


def next_resume_time(db: Reader) -> float | None:
    """When the first run that waits for a limit is to go on."""
    wall_time: float | None = db.value("SELECT min(resumes_at) FROM runs")
    return wall_time


def latest_attached_id(db: Reader, root: Path) -> str | None:
    """The latest attached run in one checkout."""
    sql = "SELECT id FROM runs WHERE is_attached AND root = ? ORDER BY number DESC LIMIT 1"
    run_id: str | None = db.value(sql, root)
    return run_id


def ids_needing_nobody(db: Reader) -> set[str]:
    """The stopped runs that do not wait for a person: they wait for a limit or to land, or have been dealt with."""
    sql = """SELECT id FROM runs WHERE resumes_at IS NOT NULL OR state = 'FAILED' AND (
        is_dismissed OR is_trial OR EXISTS (SELECT 1 FROM runs AS later WHERE later.retry_of = runs.id))
        OR state = 'READY_FOR_QA' AND id IN (SELECT run FROM queue WHERE awaits_parents OR has_follow_job)
        OR state = 'READY_FOR_QA' AND id IN (SELECT id FROM merge_queue WHERE status = 'queued')"""
    return {row["id"] for row in db.rows(sql)} | ids_sidelined(db)


def ids_sidelined(db: Reader) -> set[str]:
    """The runs for which `RunRecord.is_sidelined` holds."""
    sql = "SELECT run FROM candidates JOIN runs ON id = run WHERE candidacy NOT IN ('leading', 'chosen')"
    return {run_id for (run_id,) in db.rows(sql)}


def ids_held(db: Reader) -> set[str]:
    """The runs that have not begun, and will not until a person does something."""
    sql = """SELECT id FROM queue JOIN runs ON id = run WHERE hold IN ('stopped_parent', 'quota', 'budget')
        AND state IN ('PLANNED', 'IMPLEMENTING', 'VERIFYING')"""
    return {row["id"] for row in db.rows(sql)}


def ids_retried(db: Reader) -> set[str]:
    return {row["retry_of"] for row in db.rows("SELECT retry_of FROM runs WHERE retry_of IS NOT NULL")}


def count_by_state(db: Reader) -> dict[RunState, int]:
    return {
        RunState(state): count for state, count in db.rows("SELECT state, count(*) FROM runs GROUP BY state")
    }


def count_worktrees(db: Reader, git_dir: Path) -> int:
    """A run that has not begun has none, and that of a complete run is about to be removed."""
    sql = """SELECT count(*) FROM runs LEFT JOIN queue ON run = id WHERE git_dir = ?
        AND NOT worktree_removed AND NOT is_attached AND state != 'COMPLETE' AND coalesce(has_begun, 1)"""
    return int(db.value(sql, git_dir))


def store_contract(db: Transaction, contract: Contract) -> str:
    """Store a contract if it is new, and return its hash."""
    contract_hash = digest(contract)
    # Not sorted, so that checks keep the order in which they were written.
    body = Verbatim(msgspec.json.encode(contract).decode())
    db.execute("INSERT OR IGNORE INTO contracts VALUES (?, ?)", contract_hash, body)
    return contract_hash


def revise_contract(db: Transaction, run_id: str, contract: Contract, why: str) -> None:
    """Put a run under a new revision of its contract, which makes its evidence stale."""
    contract_hash = store_contract(db, contract)
    update(db, run_id, contract_hash=contract_hash)
    summary = f"Contract revision {contract.revision}: {why}"
    record_event(
        db, run_id, "contract.revised", summary, number=contract.revision, contract_hash=contract_hash
    )


def insert(db: Transaction, **columns: object) -> None:
    db.insert("runs", created_at=db.now, updated_at=db.now, **columns)


def update(db: Transaction, run_id: str, **columns: object) -> None:
    """Change columns of a run. Only `transitions.move` changes its state."""
    db.update("runs", run_id, updated_at=db.now, **columns)


def touch(db: Transaction, run_id: str) -> None:
    """Set a run's `updated_at`, after a change in another table."""
    update(db, run_id)


def is_dismissed(db: Reader, run_id: str) -> bool:
    return bool(db.value("SELECT is_dismissed FROM runs WHERE id = ?", run_id))


def mark_dismissed(db: Transaction, run_id: str) -> None:
    db.update("runs", run_id, is_dismissed=True)


def replace_root(db: Transaction, run: RunRecord, root: Path) -> None:
    """Give a run another checkout of the user's, unless that has been done meanwhile."""
    db.execute("UPDATE runs SET root = ? WHERE id = ? AND root = ?", root, run.id, Path(run.root))


def record_event(db: Transaction, run_id: str, event_type: EventType, summary: str, **payload: Any) -> None:
    """Append an event to a run's chain."""
    [(git_dir, head, issue)] = db.rows("SELECT git_dir, head, issue FROM runs WHERE id = ?", run_id)
    events.append(
        db, events.Scope(run_id, Path(git_dir), issue), event_type, head, summary=summary, **payload
    )


def record_phase(
    db: Transaction, snapshot: RunSnapshot, name: str, attempt: int | None = None, problem: str | None = None
) -> None:
    """Record a phase that the engine did not perform: it happened elsewhere, or in this very transaction.

    It failed if it has a `problem`.
    """
    db.insert(
        "phases",
        run=snapshot.run.id,
        name=name,
        kind=snapshot.workflow.phase(name).role,
        attempt=attempt or max((record.attempt for record in snapshot.history), default=1),
        contract_hash=snapshot.run.contract_hash,
        is_recheck=False,
        status="failed" if problem else "passed",
        tree=snapshot.passed_tree if name in snapshot.workflow.after_proof else None,
        problem=problem,
        basis=snapshot.progress.basis(name),
        started_at=db.now,
    )


def begin_phase(db: Transaction, snapshot: RunSnapshot, step: planner.Start, agent: str | None) -> int:
    """Record that a phase is running, and return the id of its record."""
    return db.insert(
        "phases",
        run=snapshot.run.id,
        name=step.phase,
        kind=snapshot.workflow.phase(step.phase).role,
        agent=agent,
        attempt=step.attempt,
        contract_hash=snapshot.run.contract_hash,
        is_recheck=step.is_recheck,
        status="running",
        basis=snapshot.progress.basis(step.phase),
        started_at=db.now,
    )


def get_phase(db: Reader, phase_id: int) -> PhaseRecord:
    [record] = db.records(PhaseRecord, "SELECT * FROM phases WHERE id = ?", phase_id)
    return record


def update_phase(db: Transaction, phase_id: int, **columns: object) -> None:
    db.update("phases", phase_id, **columns)


def interrupt_running_phases(db: Transaction, run_id: str | None = None) -> None:
    """Mark the running phases of one run, or of all, as interrupted. They are repeated, and spend no attempt."""
    if run_id is None:
        db.execute("UPDATE phases SET status = 'interrupted' WHERE status = 'running'")
    else:
        db.execute("UPDATE phases SET status = 'interrupted' WHERE run = ? AND status = 'running'", run_id)


def record_crashed_phases(db: Transaction) -> None:
    """At start-up, mark the phases that the last daemon left running."""
    for row in db.rows("UPDATE phases SET status = 'crashed' WHERE status = 'running' RETURNING run, name"):
        summary = f"The daemon died during {row['name']}, which will be repeated"
        record_event(db, row["run"], "run.recovered", summary, phase=row["name"])


def forget_limits(db: Transaction, run_id: str) -> None:
    """Let every agent of a run be tried again at once."""
    db.execute("UPDATE phases SET resets_at = NULL WHERE run = ?", run_id)
