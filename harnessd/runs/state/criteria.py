"""Reads a run's acceptance criteria, and traces them to its evidence."""

from collections.abc import Sequence

from harness_protocol.artifacts import Criterion, Trace
from harness_protocol.projects import Evidence
from harness_protocol.runs import Approval
from harnessd.proof.criteria import CriteriaFacts, trace
from harnessd.proof.inspection import Inspection
from harnessd.runs.state import approvals, artifacts, evidence
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workflow.artifact_kinds import CRITERIA, PROGRESS, TASKS


def load_criteria(db: Reader, snapshot: RunSnapshot) -> list[Criterion]:
    """Return the run's present criteria."""
    return artifacts.load_value(db, snapshot, CRITERIA) or []


def load_claimed_ids(db: Reader, snapshot: RunSnapshot) -> set[str]:
    """Return the ids of the criteria that the agent says it has met."""
    entries = artifacts.load_value(db, snapshot, PROGRESS) or []
    return {name.strip().upper() for entry in entries for name in entry.criteria_met}


def load_undone_tasks(db: Reader, snapshot: RunSnapshot) -> list[str]:
    """List the planned tasks that the agent has not reported as done, once it has had a turn at them."""
    if not snapshot.last_turn:
        return []
    entries = artifacts.load_value(db, snapshot, PROGRESS) or []
    done = {name.strip().upper() for entry in entries for name in entry.tasks_done}
    tasks = artifacts.load_value(db, snapshot, TASKS) or []
    return [f"{task.id} {task.title}" for task in tasks if task.id.upper() not in done]


def trace_to_evidence(
    snapshot: RunSnapshot,
    criteria: Sequence[Criterion],
    claims: set[str],
    results: Sequence[Evidence],
    inspection: Inspection | None,
    recorded: Sequence[Approval],
) -> list[Trace]:
    """Trace criteria to `results`, which is the evidence as it stands, and to the inspection of its tree. Pure."""
    if not criteria:
        return []
    head = snapshot.artifacts[CRITERIA]
    approved = {approval.digest for approval in recorded if approval.status == "approved"}
    facts = CriteriaFacts(
        artifact=CRITERIA,
        revision=head.revision,
        phase=head.phase,
        gate=snapshot.workflow.auditor,
        is_stale=bool(snapshot.progress.staleness(CRITERIA, None)),
        has_work_begun=bool(snapshot.last_turn or snapshot.last_verdict),
        claimed=claims,
        unshown=inspection.unshown_criteria if inspection else None,
        is_approved=inspection is not None and inspection.digest in approved,
    )
    return [trace(criterion, facts, results) for criterion in criteria]


def trace_for_tree(db: Reader, snapshot: RunSnapshot, tree: str | None) -> list[Trace]:
    """Trace the run's criteria to its evidence, as that stands for a tree."""
    results = evidence.latest_for_tree(snapshot, evidence.list_recorded(db, snapshot.run.id), tree)
    return trace_to_evidence(
        snapshot,
        load_criteria(db, snapshot),
        load_claimed_ids(db, snapshot),
        results,
        approvals.find_inspection(db, snapshot.run, tree),
        approvals.list_recorded(db, snapshot.run.id),
    )
