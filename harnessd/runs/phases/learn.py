"""The `learn` phase: as a run completes, its decisions become memories of the project."""

from contextlib import suppress

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.memory import memories
from harnessd.projects import project_records
from harnessd.runs.state import artifacts, records
from harnessd.runs.state.closing import Completing
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow.artifact_kinds import ANSWERS, DECISIONS, DesignDecision

_MAX_TOPIC_CHARS = 200


def learn_when_completing(db: Transaction, event: Completing) -> None:
    """Perform the phase, if the run's workflow has one."""
    snapshot = event.snapshot
    for name in snapshot.workflow.learning_phases:
        memory_ids = _remember_decisions(db, snapshot)
        records.record_phase(db, snapshot, name)
        summary = f"Phase {name}: decisions kept as memories: {len(memory_ids)}"
        records.record_event(db, snapshot.run.id, "memory.learned", summary, phase=name, memories=memory_ids)


def _remember_decisions(db: Transaction, snapshot: RunSnapshot) -> list[str]:
    decisions: list[DesignDecision] = artifacts.load_value(db, snapshot, ANSWERS) or []
    if not snapshot.progress.staleness(DECISIONS, snapshot.passed_tree):
        decisions += artifacts.load_value(db, snapshot, DECISIONS) or []
    memory_ids = []
    for decision in decisions:
        with suppress(HarnessError):
            project_key = project_records.key_of_repository(db, snapshot.run.git_dir)
            number = memories.save(db, project_key, _as_statement(decision, snapshot.run.id), _refuse)
            memory_ids.append(memories.latest(db, number).id)
    return memory_ids


def _as_statement(decision: DesignDecision, run_id: str) -> memories.NewMemory:
    if decision.question:
        lead = decision.topic
        topic = None
        reason = f"Answered in run {run_id}"
    else:
        lead = f"{decision.topic.rstrip(':')}:"
        # Under a prefix, so that it replaces an earlier run's decision and never a person's own note.
        topic = f"decision: {decision.topic.strip()}"[:_MAX_TOPIC_CHARS]
        reason = f"Decided in run {run_id}"
    return memories.NewMemory(
        action="add",
        text=f"{lead} {decision.decision}\n{decision.reason}",
        scope="project",
        topic=topic,
        anchor=None,
        protect=False,
        reason=reason,
        origin_thread=f"run:{run_id}",
        unless_known=True,
    )


def _refuse() -> None:
    raise HarnessError(ErrorCode.FORBIDDEN, "A run never changes a protected memory.", "")
