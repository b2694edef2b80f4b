"""From a run's proof to its end: ready, then merged and accepted, then validated, and what is learned from it."""

from contextlib import suppress

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.git.repository import Saved
from harnessd.memory import memories
from harnessd.projects import project_records
from harnessd.runs.state import approvals, artifacts, records, signoffs, transitions
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow import planner
from harnessd.workflow.artifact_kinds import ANSWERS, DECISIONS
from harnessd.workflow.states import Trigger


def conclude(db: Transaction, snapshot: RunSnapshot) -> None:
    """The planner has nothing left to do."""
    run = snapshot.run
    if run.state == RunState.PRODUCTION_VALIDATING:
        return complete(db, run.id, f"Validated in production, as {(run.merged_commit or '')[:8]}.")
    if run.state != RunState.VERIFYING:
        transitions.move(db, run.id, Trigger.VERIFY)
    if not approvals.hold_for_findings(db, snapshot):
        transitions.move(db, run.id, Trigger.PROVE, _remark(snapshot))
        for name in filter(snapshot.progress.is_gated, snapshot.workflow.of_kind("qa")):
            signoffs.request(db, snapshot, name)
        advance(db, run.id)
    return None


def go_on(db: Transaction, run_id: str) -> None:
    """After a person's decision. If nothing is left to do, the run is ready by the time that they have their reply."""
    if records.get(db, run_id).state == RunState.READY_FOR_QA:
        return advance(db, run_id)
    transitions.move(db, run_id, Trigger.DECIDE)
    if isinstance((snapshot := records.load(db, run_id)).next_step(), planner.Proved):
        conclude(db, snapshot)
    return None


def record_merge(db: Transaction, run_id: str, landed: Saved, reason: str) -> None:
    """`landed` has the tree whose evidence stands for the merge."""
    head = records.get(db, run_id).head
    records.update(
        db,
        run_id,
        landing=None,
        merged_commit=landed.commit,
        merged_tree=landed.tree,
        merged_head=head,
        reason=reason,
    )
    advance(db, run_id, reason)


def advance(db: Transaction, run_id: str, reason: str | None = None) -> None:
    """A ready run goes on once it is merged and, if its workflow asks, has passed QA."""
    snapshot = records.load(db, run_id)
    run, workflow = snapshot.run, snapshot.workflow
    if not run.merged_commit or not all(map(snapshot.progress.is_done, workflow.of_kind("qa"))):
        return
    reason = reason or f"Merged as {run.merged_commit[:8]}."
    if workflow.of_kind("production"):
        transitions.move(db, run_id, Trigger.ACCEPT, reason)
    else:
        complete(db, run_id, reason)


def complete(db: Transaction, run_id: str, reason: str) -> None:
    snapshot = records.load(db, run_id)
    for name in snapshot.workflow.of_kind("learn"):
        saved = _remember_decisions(db, snapshot)
        records.record_phase(db, snapshot, name)
        summary = f"Phase {name}: decisions kept as memories: {len(saved)}"
        records.record_event(db, run_id, "memory.learned", summary, phase=name, memories=saved)
    transitions.move(db, run_id, Trigger.COMPLETE, reason)


def _remember_decisions(db: Transaction, snapshot: RunSnapshot) -> list[str]:
    def refuse() -> None:
        raise HarnessError(ErrorCode.FORBIDDEN, "A run never changes a protected memory.", "")

    run, saved = snapshot.run, []
    names = [ANSWERS, *([] if snapshot.progress.staleness(DECISIONS, snapshot.passed_tree) else [DECISIONS])]
    for decision in (each for name in names for each in artifacts.value_of(db, snapshot, name) or []):
        lead = decision.topic if decision.question else f"{decision.topic.rstrip(':')}:"
        statement = memories.Statement(
            action="add",
            text=f"{lead} {decision.decision}\n{decision.reason}",
            scope="project",
            # Under a prefix, so that it replaces an earlier run's decision and never a person's own note.
            topic=None if decision.question else f"decision: {decision.topic.strip()}"[:200],
            anchor=None,
            protect=False,
            reason=f"{'Answered' if decision.question else 'Decided'} in run {run.id}",
            origin_thread=f"run:{run.id}",
            unless_known=True,
        )
        with suppress(HarnessError):
            saved.append(
                memories.latest(
                    db,
                    memories.save(db, project_records.key_of_repository(db, run.project), statement, refuse),
                ).id
            )
    return saved


def _remark(snapshot: RunSnapshot) -> str | None:
    """What a pass alone would not tell."""
    turn = snapshot.last_finished("agent")
    earlier = [r.tree for r in snapshot.history if r.tree and r.id <= snapshot.contract.instructed_after]
    is_unheeded = earlier[-1:] == [snapshot.passed_tree]
    unproposed = next(
        (r.problem for r in snapshot.progress.latest.values() if r.kind == "pull-request"), None
    )
    turns = [record for record in snapshot.history if record.kind == "agent"]
    remarks = [
        turns[-1:] and not turns[-1].is_finished and "The agent did not finish its last turn.",
        turn and turn.problem,
        unproposed,
        is_unheeded and "Nothing has changed since your last instruction.",
    ]
    return " ".join(remark for remark in remarks if remark) or None
