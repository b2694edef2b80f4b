"""What the record says of one run, as far as a report or a lesson needs it."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from harness_protocol.runs import RunState
from harnessd.runs.state import records
from harnessd.runs.state.past_events import payloads
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workflow.planner import Stop
from harnessd.workflow.progress import PhaseRecord

BASE = "base"
_BASE_CHECK_PREFIX = "base-check-"
_OUTCOME_BY_STATE = {
    RunState.COMPLETE: "complete",
    RunState.READY_FOR_QA: "ready",
    RunState.PRODUCTION_VALIDATING: "ready",
    RunState.FAILED: "failed",
    RunState.CANCELLED: "cancelled",
}
_FAILURE_BY_STOP_CAUSE = {
    "attempts": "out of attempts",
    "time": "out of time",
    "cost": "out of money",
    "tokens": "out of tokens",
    "same_tree": "no progress",
}


class ChildUsage(NamedTuple):
    """What one process of a run used."""

    phase: str
    duration_s: float
    cpu_s: float | None
    peak_memory_bytes: int | None


@dataclass(frozen=True)
class RunFacts:
    """One run, reduced to what a report adds up."""

    agent: str
    model: str | None
    workflow: str
    began: datetime
    outcome: str
    passed_at_first: bool | None  # None if its checks never gave a verdict
    failures: set[str]  # the kinds of thing that went wrong
    history: list[PhaseRecord]
    children: list[ChildUsage]
    reused_s: list[float | None]  # for each check whose base came from the cache, what it took when it ran
    base_checks_run: int
    rankings_cached: list[bool]  # for each prompt's context, whether its ranking was cached


def of_run(db: Reader, run_id: str) -> RunFacts:
    """Gather a run's facts from its rows and its events."""
    snapshot = records.load(db, run_id)
    run = snapshot.run
    config = snapshot.contract.config
    children = list(payloads(db, run_id, "child.finished"))
    names = [child["name"] for child in children]
    run_on_base = {
        name.removeprefix(_BASE_CHECK_PREFIX) for name in names if name.startswith(_BASE_CHECK_PREFIX)
    }
    base_times_s = {
        result["check"]: result["duration_s"]
        for event in payloads(db, run_id, "base.checked")
        for result in event["evidence"]
    }
    sql = "SELECT tree FROM inspections WHERE run = ? AND json_array_length(result, '$.findings')"
    trees_with_findings = {row[0] for row in db.rows(sql, run_id)}
    failures = _failures(db, snapshot)
    if trees_with_findings:
        failures.add("tampering")
    were_cached = [event.get("is_cached") for event in payloads(db, run_id, "context.built")]
    return RunFacts(
        agent="(attached)" if run.is_attached else config.agent,
        model=None if run.is_attached else snapshot.contract.model,
        workflow=config.workflow.strip().lower(),
        began=datetime.fromisoformat(run.created_at),
        outcome=_OUTCOME_BY_STATE.get(run.state, "working" if run.is_working else "waiting"),
        passed_at_first=_passed_at_first(snapshot, trees_with_findings),
        failures=failures,
        history=snapshot.history,
        children=[
            ChildUsage(
                child.get("phase") or "other", child["duration_s"], child["cpu_s"], child["peak_memory_bytes"]
            )
            for child in children
        ],
        reused_s=[time_s for name, time_s in base_times_s.items() if name not in run_on_base],
        base_checks_run=len(run_on_base),
        rankings_cached=[was_cached for was_cached in were_cached if was_cached is not None],
    )


def _passed_at_first(snapshot: RunSnapshot, trees_with_findings: set[str]) -> bool | None:
    """Whether the first checks that finished passed, with no sign of tampering. None if none finished."""
    for record in snapshot.history:
        if record.traits.runs_checks and record.is_finished:
            return record.status == "passed" and record.tree not in trees_with_findings
    return None


def _failures(db: Reader, snapshot: RunSnapshot) -> set[str]:
    """Name the kinds of thing that went wrong in a run, as a report shows them."""
    found = set()
    for record in snapshot.history:
        if record.failure:
            found.add(f"agent {record.failure.replace('_', ' ')}")
        if record.status == "failed" and not record.agent:
            found.add(record.kind)
    if any(instruction.kind == "rejection" for instruction in snapshot.contract.instructions):
        found.add("rejected")
    if any(
        event["state"] == RunState.BLOCKED for event in payloads(db, snapshot.run.id, "run.state_changed")
    ):
        found.add("blocked")
    if snapshot.run.state == RunState.FAILED:
        step = snapshot.next_step()
        if isinstance(step, Stop):
            found.add(_FAILURE_BY_STOP_CAUSE.get(step.cause, "out of repairs"))
    return found
