"""The end of a run: it is proved, then merged and accepted, then validated in production, and then complete."""

from dataclasses import dataclass

from harness_protocol.runs import RunState
from harnessd.git.repository import Saved
from harnessd.runs.state import approvals, gates, merge_queue, records, transitions, updates
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow import planner
from harnessd.workflow.states import Trigger


@dataclass(frozen=True)
class Completing:
    """Published just before a run becomes COMPLETE, for phases that take place then."""

    snapshot: RunSnapshot


def conclude(db: Transaction, snapshot: RunSnapshot) -> None:
    """Move on a run for which the planner has nothing left to do."""
    run = snapshot.run
    if run.state == RunState.PRODUCTION_VALIDATING:
        _complete(db, run.id, f"Validated in production, as {(run.merged_commit or '')[:8]}.")
        return
    if run.state != RunState.VERIFYING:
        transitions.move(db, run.id, Trigger.VERIFY)
    if approvals.hold_for_findings(db, snapshot):
        return
    transitions.move(db, run.id, Trigger.PROVE, _remarks_on_a_pass(snapshot))
    for name in snapshot.workflow.qa_phases:
        if snapshot.progress.is_gated(name):
            gates.request(db, snapshot, name)
    _accept_if_due(db, run.id)


def continue_after_decision(db: Transaction, run_id: str) -> None:
    """Continue after a person's decision. If nothing is left to do, the run is ready before they have their reply."""
    if records.get(db, run_id).state == RunState.READY_FOR_QA:
        _accept_if_due(db, run_id)
        return
    transitions.move(db, run_id, Trigger.DECIDE)
    snapshot = records.load(db, run_id)
    if isinstance(snapshot.next_step(), planner.Proved):
        conclude(db, snapshot)


def record_merge(db: Transaction, run_id: str, landed: Saved, reason: str) -> None:
    """Record that a run's work is on its target. `landed` has the tree whose evidence stands for the merge."""
    records.update(
        db,
        run_id,
        landing=None,
        merged_commit=landed.commit,
        merged_tree=landed.tree,
        merged_head=records.get(db, run_id).head,
        reason=reason,
    )
    # A request that the merge has overtaken.
    updates.drop_requests(db, run_id)
    entry = merge_queue.find(db, run_id)
    _accept_if_due(db, run_id, reason)
    if entry:
        merge_queue.record_landed(db, run_id, reason)
    merge_queue.look_again(db)


def _accept_if_due(db: Transaction, run_id: str, reason: str | None = None) -> None:
    """A ready run goes on once it is merged and, if its workflow asks for that, has passed QA."""
    snapshot = records.load(db, run_id)
    workflow = snapshot.workflow
    merged_commit = snapshot.run.merged_commit
    if not merged_commit or not all(snapshot.progress.is_done(name) for name in workflow.qa_phases):
        return
    reason = reason or f"Merged as {merged_commit[:8]}."
    if workflow.production_phases:
        transitions.move(db, run_id, Trigger.ACCEPT, reason)
    else:
        _complete(db, run_id, reason)


def _complete(db: Transaction, run_id: str, reason: str) -> None:
    db.publish(Completing(records.load(db, run_id)))
    transitions.move(db, run_id, Trigger.COMPLETE, reason)


def _remarks_on_a_pass(snapshot: RunSnapshot) -> str | None:
    """What a person should know of a run that is ready, and would not learn from the pass alone."""
    remarks = []
    turns = [record for record in snapshot.history if record.traits.changes_work]
    if turns and not turns[-1].is_finished:
        remarks.append("The agent did not finish its last turn.")
    if snapshot.last_turn and snapshot.last_turn.problem:
        remarks.append(snapshot.last_turn.problem)
    for record in snapshot.progress.latest.values():
        if record.traits.publishes and record.problem:
            remarks.append(record.problem)
    remarks += _why_unjudged(snapshot)
    instructed_after = snapshot.contract.instructed_after
    earlier_trees = [
        record.tree for record in snapshot.history if record.tree and record.id <= instructed_after
    ]
    if earlier_trees and earlier_trees[-1] == snapshot.passed_tree:
        remarks.append("Nothing has changed since your last instruction.")
    return " ".join(remarks) or None


def _why_unjudged(snapshot: RunSnapshot) -> list[str]:
    progress = snapshot.progress
    readers = [
        name for name, phase in snapshot.workflow.phases.items() if phase.second_reader and phase.read_only
    ]
    if not readers or progress.judged or progress.latest[snapshot.workflow.proof].is_recheck:
        return []
    tries = [progress.latest[name] for name in readers if name in progress.latest]
    problems = [record.problem for record in tries if record.problem and progress.holds(record)]
    return [
        "The second reader gave no verdict, so the change is unjudged.",
        *(problems or ["The run's budget is used up."]),
    ]
