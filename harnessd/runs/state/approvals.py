"""Approvals: what a person is asked, and what they decide.

An approval is of findings that a pass may be faked, of a workflow's gate (`gates`), or of one operation of an
agent (`authorizations`). Each is bound to a digest of what was shown. Whether it still holds is worked out on reading.
"""

import secrets
import sqlite3
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Approval, Finding, RunState
from harnessd.proof import sign_kinds
from harnessd.proof.inspection import Inspection
from harnessd.runs.state import records, transitions
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.transaction import Reader, Transaction, as_json
from harnessd.workflow.states import Trigger

AUTHORIZATION = "authorization"
GATE = "gate"
PUBLICATION = "publication"
QA = "qa"
# The state in which a run waits for each kind of gate.
_ASKED_IN = {
    GATE: RunState.AWAITING_HUMAN_APPROVAL,
    PUBLICATION: RunState.AWAITING_AUTHORIZATION,
    QA: RunState.READY_FOR_QA,
}
_MAX_SHOWN = 20


def record_inspection(db: Transaction, run: RunRecord, tree: str, inspection: Inspection) -> None:
    sql = "INSERT OR REPLACE INTO inspections VALUES (?, ?, ?, ?)"
    db.execute(sql, run.id, tree, run.contract_hash, as_json(inspection))


def find_inspection(db: Reader, run: RunRecord, tree: str | None) -> Inspection | None:
    """What was found when a tree passed under the run's present contract, if it has."""
    sql = "SELECT result FROM inspections WHERE run = ? AND tree = ? AND contract_hash = ?"
    result = db.value(sql, run.id, tree, run.contract_hash)
    return msgspec.json.decode(result, type=Inspection) if result else None


def findings_of_tree(db: Reader, run_id: str, tree: str) -> list[Finding]:
    """The findings that a tree has had, under any of the run's contracts."""
    results = [
        row["result"]
        for row in db.rows("SELECT result FROM inspections WHERE run = ? AND tree = ?", run_id, tree)
    ]
    return [
        finding for result in results for finding in msgspec.json.decode(result, type=Inspection).findings
    ]


def list_recorded(db: Reader, run_id: str) -> list[Approval]:
    """A run's latest approvals, newest first, with the status that was recorded."""
    # Counted apart, so that many operations do not crowd out an approval of the work.
    sql = """SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY kind = ? ORDER BY number DESC) AS place
        FROM approvals WHERE run = ?) WHERE place <= ? ORDER BY number DESC"""
    return [from_row(row) for row in db.rows(sql, AUTHORIZATION, run_id, _MAX_SHOWN)]


def from_row(row: sqlite3.Row) -> Approval:
    decoded = {name: msgspec.json.decode(row[name] or "null") for name in ("findings", "request")}
    return msgspec.convert(dict(row) | decoded, Approval)


def with_current_status(
    snapshot: RunSnapshot, recorded: Sequence[Approval], inspection: Inspection | None
) -> list[Approval]:
    """The recorded approvals, with those that no longer hold marked as stale.

    `inspection` is that of the run's present tree, if that has passed.
    """
    run = snapshot.run
    workflow = snapshot.workflow
    gated_phases = [name for name in workflow.route if inspection or name not in workflow.after_proof]
    gates = {snapshot.progress.gate(name) for name in gated_phases}
    gates |= snapshot.decisions.keys() & {record.no_change_digest for record in snapshot.history}
    if snapshot.declining_turn:
        gates.add(snapshot.declining_turn.no_change_digest)

    def holds(approval: Approval) -> bool:
        if approval.status == "rejected":
            return True
        is_approved = approval.status == "approved"
        if approval.subject:
            is_asked = run.state == _ASKED_IN[approval.kind] and approval.digest not in snapshot.decisions
            return approval.digest in gates and (is_approved or is_asked)
        if approval.kind == AUTHORIZATION:
            return is_approved or (approval is recorded[0] and run.state == RunState.AWAITING_AUTHORIZATION)
        if inspection is None or inspection.digest != approval.digest:
            return False
        return is_approved or run.state == RunState.AWAITING_HUMAN_APPROVAL

    return [
        approval if holds(approval) else structs.replace(approval, status="stale") for approval in recorded
    ]


def find_run_id(db: Reader, approval_id: str) -> str:
    """The id of the run that an approval belongs to."""
    run_id = db.value("SELECT run FROM approvals WHERE id = ?", approval_id.strip().lower())
    if run_id:
        return str(run_id)
    raise HarnessError(ErrorCode.NOT_FOUND, f"There is no approval {approval_id!r}.", "See `hctl inbox`.")


def rejected_trees(db: Reader, run_id: str) -> set[str]:
    """The trees that a person has rejected, in this run or in one that it retries."""
    sql = """WITH RECURSIVE line (id) AS (SELECT ? UNION SELECT retry_of FROM runs JOIN line USING (id))
        SELECT tree FROM approvals WHERE run IN line AND status = 'rejected' AND tree IS NOT NULL"""
    return {row["tree"] for row in db.rows(sql, run_id)}


def hold_for_findings(db: Transaction, snapshot: RunSnapshot) -> bool:
    """Ask a person about any findings of a pass that nobody has accepted. Return whether the run now waits."""
    run = snapshot.run
    inspection = find_inspection(db, run, snapshot.passed_tree)
    assert inspection, "the proof passes only after its inspection"
    same = [
        approval
        for approval in list_recorded(db, run.id)
        if approval.digest == inspection.digest and approval.status != "rejected"
    ]
    if not inspection.findings or any(approval.status == "approved" for approval in same):
        return False
    approval_id = same[0].id if same else insert(db, run.id, "tampering", inspection.digest)
    db.update("approvals", approval_id, findings=as_json(inspection.findings))
    summary = " ".join(finding.summary for finding in inspection.findings)
    records.record_event(
        db, run.id, "approval.requested", summary, approval=approval_id, digest=inspection.digest
    )
    reason = f"The checks pass, but {sign_kinds.why_held(inspection.findings)}."
    fix = f"If the work is right as it is: `hctl approve {run.id} --id {approval_id}`."
    transitions.move(db, run.id, Trigger.ASK_APPROVAL, reason, fix)
    return True


def reject(db: Transaction, snapshot: RunSnapshot, approval_id: str | None, reason: str) -> None:
    """Record that a person rejects the work. That needs no fresh tree, since it lets nothing through."""
    meant = approval_id or find_pending_id(db, snapshot, snapshot.passed_tree)
    if meant or snapshot.run.state == RunState.AWAITING_HUMAN_APPROVAL:
        approval_id = require_named(db, snapshot, meant, snapshot.passed_tree, "reject").id
    else:
        approval_id = insert(db, snapshot.run.id, QA, Inspection().digest)
    decide(db, snapshot, approval_id, "rejected", reason)


def find_kind(db: Reader, run: RunRecord, approval_id: str | None) -> str | None:
    """The kind of the approval that a person names or, if they name none, of the pending one."""
    if approval_id:
        return str(db.value("SELECT kind FROM approvals WHERE id = ?", approval_id.strip().lower()))
    snapshot = records.load(db, run.id)
    current = list_for_tree(db, snapshot, snapshot.passed_tree)
    return next((approval.kind for approval in current if approval.status == "pending"), None)


def list_for_tree(db: Reader, snapshot: RunSnapshot, tree: str | None) -> list[Approval]:
    """How the run's approvals stand if its work is `tree`."""
    is_passed = tree == snapshot.passed_tree or snapshot.run.merged_commit
    inspection = find_inspection(db, snapshot.run, snapshot.passed_tree) if is_passed else None
    return with_current_status(snapshot, list_recorded(db, snapshot.run.id), inspection)


def find_pending_id(db: Reader, snapshot: RunSnapshot, tree: str | None) -> str | None:
    """The id of the approval that the run waits for, if its work is `tree`."""
    return next(
        (approval.id for approval in list_for_tree(db, snapshot, tree) if approval.status == "pending"), None
    )


def require_named(
    db: Reader, snapshot: RunSnapshot, approval_id: str | None, tree: str | None, verb: str
) -> Approval:
    """The approval that a person names, if they may still decide on it. `verb` is their command."""
    run = snapshot.run
    if approval_id is None:
        is_waiting = run.state in (RunState.AWAITING_HUMAN_APPROVAL, RunState.AWAITING_AUTHORIZATION)
        if not is_waiting and not find_pending_id(db, snapshot, tree):
            raise transitions.wrong_state(run, verb)
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "An approval is given by its id, which stands for what you have read.",
            f"Read it with `hctl show {run.id}`, and pass that id with --id.",
        )
    by_id = {approval.id: approval for approval in list_for_tree(db, snapshot, tree)}
    approval = by_id.get(approval_id.strip().lower())
    if approval is None:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"Run {run.id} has no approval {approval_id!r}.",
            f"See `hctl show {run.id}`.",
        )
    if approval.status == "rejected":
        raise HarnessError(
            ErrorCode.CONFLICT, f"Approval {approval.id} was rejected.", f"See `hctl show {run.id}`."
        )
    if approval.status == "stale":
        is_waiting = run.state in _ASKED_IN.values() and snapshot.passed_tree not in (None, tree)
        raise HarnessError(
            ErrorCode.STALE,
            f"Approval {approval.id} is stale: the run has changed since it was asked for.",
            f"Check it again with `hctl verify {run.id}`." if is_waiting else f"See `hctl show {run.id}`.",
        )
    return approval


def insert(
    db: Transaction,
    run_id: str,
    kind: str,
    of_digest: str,
    request: str | None = None,
    subject: str | None = None,
) -> str:
    """Add a pending approval, and return its id. `request` is for an operation, and `subject` for a gate."""
    approval_id = secrets.token_hex(6)
    db.insert(
        "approvals",
        id=approval_id,
        run=run_id,
        kind=kind,
        status="pending",
        digest=of_digest,
        findings="[]",
        request=request,
        subject=subject,
        created_at=db.now,
    )
    return approval_id


def decide(
    db: Transaction,
    snapshot: RunSnapshot,
    approval_id: str,
    status: Literal["approved", "rejected"],
    reason: str | None,
    scope: str | None = None,
) -> None:
    """Record a person's decision, with the tree and the contract that it is about."""
    actor = db.origin.actor
    tree = None if snapshot.run.state == RunState.AWAITING_AUTHORIZATION else snapshot.passed_tree
    db.update(
        "approvals",
        approval_id,
        status=status,
        tree=tree,
        scope=scope,
        contract_hash=snapshot.run.contract_hash,
        decided_by=actor,
        decided_at=db.now,
        reason=reason,
    )
    records.record_event(
        db,
        snapshot.run.id,
        "approval.approved" if status == "approved" else "approval.rejected",
        f"{status.capitalize()} by {actor}",
        approval=approval_id,
        digest=db.value("SELECT digest FROM approvals WHERE id = ?", approval_id),
        tree=tree,
        reason=reason,
        scope=scope,
    )
