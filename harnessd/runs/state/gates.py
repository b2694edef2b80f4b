"""A workflow's gates: what a person must approve before a run goes on, publishes, or is accepted."""

from dataclasses import dataclass

from harnessd.runs.state import approvals, records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow.states import Trigger


@dataclass(frozen=True)
class GateApproved:
    """Published when a person approves a gate. `kind` is the approval's."""

    run_id: str
    kind: str


def request(db: Transaction, snapshot: RunSnapshot, name: str) -> str:
    """Return the id of the pending approval for a phase's gate, which is made if there is none."""
    gate = snapshot.progress.gate(name)
    assert gate
    kind = snapshot.workflow.phases[name].traits.approval
    return request_by_digest(db, snapshot.run.id, kind, gate, _subject(snapshot, name))


def request_by_digest(db: Transaction, run_id: str, kind: str, gate: str, subject: str) -> str:
    """Return the id of the pending approval that has the digest `gate`, which is made if there is none."""
    sql = "SELECT id FROM approvals WHERE run = ? AND digest = ? AND status = 'pending'"
    pending_id: str | None = db.value(sql, run_id, gate)
    if pending_id:
        return pending_id
    approval_id = approvals.insert(db, run_id, kind, gate, subject=subject)
    records.record_event(db, run_id, "approval.requested", subject, approval=approval_id, digest=gate)
    return approval_id


def ask(db: Transaction, snapshot: RunSnapshot, name: str) -> None:
    """Stop a run at a phase's gate, until a person decides."""
    run_id = snapshot.run.id
    approve = f"`hctl approve {run_id} --id {request(db, snapshot, name)}`"
    if snapshot.workflow.phases[name].traits.publishes:
        fix = f"Read it with `hctl pr {run_id}`, which also takes --branch. To publish it: {approve}."
        transitions.move(
            db, run_id, Trigger.ASK_AUTHORIZATION, "The pull request is ready to be published.", fix
        )
        return
    fix = f"To go on: {approve}."
    outputs = snapshot.progress.saved_outputs(name)
    if outputs:
        fix = f"Read it with `hctl spec show {outputs[0]} --run {run_id}`. {fix}"
    reason = f"The phase {name} has a gate, which only a person opens."
    transitions.move(db, run_id, Trigger.ASK_APPROVAL, reason, fix)


def grant(db: Transaction, snapshot: RunSnapshot, approval_id: str, kind: str) -> None:
    """Record a person's approval of a gate."""
    approvals.decide(db, snapshot, approval_id, "approved", None)
    db.publish(GateApproved(snapshot.run.id, kind))


def _subject(snapshot: RunSnapshot, name: str) -> str:
    """What a person says by approving a phase's gate."""
    outputs = [
        f"{output} (revision {snapshot.artifacts[output].revision})"
        for output in snapshot.progress.saved_outputs(name)
    ]
    return snapshot.workflow.phases[name].traits.approval_subject.format(
        name=name,
        tree=(snapshot.passed_tree or "")[:12],
        commit=(snapshot.run.merged_commit or "")[:12],
        artifacts=f", with {', '.join(outputs)}" if outputs else "",
    )
