"""What the record says of one run, as far as a report or a lesson needs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harness_protocol.runs import RunState
from harnessd.runs.state import records
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workflow.planner import Stop
from harnessd.workflow.progress import PhaseRecord

BASE = "base"
_BASE_CHECK = "base-check-"
_OUTCOMES = {
    RunState.COMPLETE: "complete",
    RunState.READY_FOR_QA: "ready",
    RunState.PRODUCTION_VALIDATING: "ready",
    RunState.FAILED: "failed",
    RunState.CANCELLED: "cancelled",
}
_STOPS = {
    "attempts": "out of attempts",
    "time": "out of time",
    "cost": "out of money",
    "tokens": "out of tokens",
    "same_tree": "no progress",
}


class Child(NamedTuple):
    phase: str
    duration_s: float
    cpu_s: float | None
    peak_memory_bytes: int | None


@dataclass(frozen=True)
class RunFacts:
    """`reused_s` has, for each check whose base came from the cache, what it took when it ran.

    `rankings` says of each prompt's context whether its ranking was cached.
    """

    agent: str
    model: str | None
    workflow: str
    began: datetime
    outcome: str
    passed_at_first: bool | None
    failures: set[str]
    history: list[PhaseRecord]
    children: list[Child]
    reused_s: list[float | None]
    base_checks_run: int
    rankings: list[bool]


def run_ids(db: Reader, project: Path | None, since: str = "", until: str = "~") -> list[str]:
    """Newest first."""
    sql = """SELECT id FROM runs WHERE NOT is_trial AND coalesce(project = ?, 1)
        AND created_at >= ? AND created_at < ? ORDER BY number DESC"""
    return [row[0] for row in db.rows(sql, project, since, until)]


def payloads(db: Reader, run_id: str, event_type: str) -> Iterator[dict[str, Any]]:
    sql = "SELECT payload FROM events WHERE run = ? AND type = ? AND payload IS NOT NULL ORDER BY id"
    return (msgspec.json.decode(row[0]) for row in db.rows(sql, run_id, event_type))


def of_run(db: Reader, run_id: str) -> RunFacts:
    snapshot = records.load(db, run_id)
    run, config = snapshot.run, snapshot.contract.config
    children = list(payloads(db, run_id, "child.finished"))
    tried = {
        each["name"].removeprefix(_BASE_CHECK) for each in children if each["name"].startswith(_BASE_CHECK)
    }
    known = {
        each["check"]: each for told in payloads(db, run_id, "base.checked") for each in told["evidence"]
    }
    sql = "SELECT tree FROM inspections WHERE run = ? AND json_array_length(result, '$.findings')"
    doubted = {row[0] for row in db.rows(sql, run_id)}
    verdict = next((each for each in snapshot.history if each.kind == "checks" and each.is_finished), None)
    return RunFacts(
        agent="(attached)" if run.is_attached else config.agent,
        model=None if run.is_attached else snapshot.contract.model,
        workflow=config.workflow.strip().lower(),
        began=datetime.fromisoformat(run.created_at),
        outcome=_OUTCOMES.get(run.state, "working" if run.is_working else "waiting"),
        passed_at_first=(verdict.status == "passed" and verdict.tree not in doubted) if verdict else None,
        failures=_failures(db, snapshot) | ({"tampering"} if doubted else set()),
        history=snapshot.history,
        children=[
            Child(each.get("phase") or "other", each["duration_s"], each["cpu_s"], each["peak_memory_bytes"])
            for each in children
        ],
        reused_s=[evidence["duration_s"] for name, evidence in known.items() if name not in tried],
        base_checks_run=len(tried),
        rankings=[
            each["is_cached"]
            for each in payloads(db, run_id, "context.built")
            if each.get("is_cached") is not None
        ],
    )


def _failures(db: Reader, snapshot: RunSnapshot) -> set[str]:
    run, history = snapshot.run, snapshot.history
    found = {f"agent {each.failure.replace('_', ' ')}" for each in history if each.failure}
    found |= {each.kind for each in history if each.status == "failed" and not each.agent}
    found |= {"rejected" for given in snapshot.contract.instructions if given.kind == "rejection"}
    found |= {
        "blocked" for each in payloads(db, run.id, "run.state_changed") if each["state"] == RunState.BLOCKED
    }
    if run.state == RunState.FAILED and isinstance(stop := snapshot.next_step(), Stop):
        found.add(_STOPS.get(stop.cause, "out of repairs"))
    return found
