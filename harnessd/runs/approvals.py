"""Findings, and what a person decided about them. Whether a decision still holds is worked out on reading."""

import secrets
import sqlite3
from collections.abc import Sequence

import msgspec
from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harness_protocol.runs import Approval, Finding, NewTest, RunState
from harnessd.runs import records, transitions
from harnessd.runs.records import Dossier, RunRecord
from harnessd.runs.states import Trigger
from harnessd.store.transaction import Snapshot, Transaction, as_json

AUTHORIZATION = "authorization"
_MAX_SHOWN = 20


class Inspection(Struct, kw_only=True):
    findings: list[Finding] = []
    new_tests: list[NewTest] = []
    caveats: list[str] = []

    @property
    def digest(self) -> str:
        return digest([(finding.kind, finding.digest) for finding in self.findings])


def record_inspection(db: Transaction, run: RunRecord, tree: str, inspection: Inspection) -> None:
    sql = "INSERT OR REPLACE INTO inspections VALUES (?, ?, ?, ?)"
    db.execute(sql, run.id, tree, run.contract_hash, as_json(inspection))


def inspection_of(db: Snapshot, run: RunRecord, tree: str | None) -> Inspection | None:
    sql = "SELECT result FROM inspections WHERE run = ? AND tree = ? AND contract_hash = ?"
    result = db.value(sql, run.id, tree, run.contract_hash)
    return msgspec.json.decode(result, type=Inspection) if result else None


def of_run(db: Snapshot, run_id: str) -> list[Approval]:
    """Newest first, with the status that was recorded."""
    # Counted apart, so that many operations do not crowd out an approval of the work.
    sql = """SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY kind = ? ORDER BY number DESC) AS place
        FROM approvals WHERE run = ?) WHERE place <= ? ORDER BY number DESC"""
    return [from_row(row) for row in db.rows(sql, AUTHORIZATION, run_id, _MAX_SHOWN)]


def from_row(row: sqlite3.Row) -> Approval:
    decoded = {name: msgspec.json.decode(row[name] or "null") for name in ("findings", "request")}
    return msgspec.convert(dict(row) | decoded, Approval)


def standing(run: RunRecord, recorded: Sequence[Approval], inspection: Inspection | None) -> list[Approval]:
    """`inspection` is that of the run's present tree, if it has passed."""

    def holds(approval: Approval) -> bool:
        if approval.kind == AUTHORIZATION:
            is_asked = approval is recorded[0] and run.state == RunState.AWAITING_AUTHORIZATION
            return approval.status != "pending" or is_asked
        is_open = approval.status == "approved" or run.state == RunState.AWAITING_HUMAN_APPROVAL
        return approval.status == "rejected" or bool(
            is_open and inspection and inspection.digest == approval.digest
        )

    return [
        approval if holds(approval) else structs.replace(approval, status="stale") for approval in recorded
    ]


def run_of(db: Snapshot, approval_id: str) -> str:
    if run_id := db.value("SELECT run FROM approvals WHERE id = ?", approval_id.strip().lower()):
        return str(run_id)
    raise HarnessError(ErrorCode.NOT_FOUND, f"There is no approval {approval_id!r}.", "See `hctl inbox`.")


def rejected_trees(db: Snapshot, run_id: str) -> set[str]:
    """In this run, or in one that it retries."""
    sql = """WITH RECURSIVE line (id) AS (SELECT ? UNION SELECT retry_of FROM runs JOIN line USING (id))
        SELECT tree FROM approvals WHERE run IN line AND status = 'rejected' AND tree IS NOT NULL"""
    return {row["tree"] for row in db.rows(sql, run_id)}


def conclude(db: Transaction, dossier: Dossier) -> None:
    """The checks have passed. The run is ready, unless there are findings that nobody has accepted."""
    run = dossier.run
    inspection = inspection_of(db, run, dossier.passed_tree)
    assert inspection, "a last phase passes only after its inspection"
    same = [a for a in of_run(db, run.id) if a.digest == inspection.digest and a.status != "rejected"]
    if not inspection.findings or any(approval.status == "approved" for approval in same):
        return transitions.move(db, run.id, Trigger.PROVE, _remark(dossier))
    approval_id = same[0].id if same else insert(db, run.id, "tampering", inspection.digest)
    db.update("approvals", approval_id, findings=as_json(inspection.findings))
    summary = " ".join(finding.summary for finding in inspection.findings)
    records.record_event(
        db, run.id, "approval.requested", summary, approval=approval_id, digest=inspection.digest
    )
    reason = "The checks pass, but the work has changed what they check."
    fix = f"If that is as it should be: `hctl approve {run.id} --id {approval_id}`."
    return transitions.move(db, run.id, Trigger.ASK_APPROVAL, reason, fix)


def approve(db: Transaction, run_id: str, approval_id: str | None, present_tree: str) -> None:
    dossier = records.load(db, run_id)
    approval = named(db, dossier, approval_id, present_tree, "approve")
    if approval.status == "approved":
        return
    decide(db, dossier, approval.id, "approved", None)
    transitions.move(db, run_id, Trigger.DECIDE)
    transitions.move(db, run_id, Trigger.PROVE, _remark(dossier))


def reject(db: Transaction, dossier: Dossier, approval_id: str | None, reason: str) -> None:
    """Only records it. A rejection needs no fresh tree: it lets nothing through."""
    if approval_id or dossier.run.state == RunState.AWAITING_HUMAN_APPROVAL:
        meant = approval_id or pending(db, dossier, dossier.passed_tree)
        approval_id = named(db, dossier, meant, dossier.passed_tree, "reject").id
    else:
        approval_id = insert(db, dossier.run.id, "qa", Inspection().digest)
    decide(db, dossier, approval_id, "rejected", reason)


def as_of(db: Snapshot, dossier: Dossier, tree: str | None) -> list[Approval]:
    """How the run's approvals stand if its work is `tree`."""
    inspection = inspection_of(db, dossier.run, tree) if tree == dossier.passed_tree else None
    return standing(dossier.run, of_run(db, dossier.run.id), inspection)


def pending(db: Snapshot, dossier: Dossier, tree: str | None) -> str | None:
    return next((approval.id for approval in as_of(db, dossier, tree) if approval.status == "pending"), None)


def named(db: Snapshot, dossier: Dossier, approval_id: str | None, tree: str | None, verb: str) -> Approval:
    run = dossier.run
    if approval_id is None:
        if run.state not in (RunState.AWAITING_HUMAN_APPROVAL, RunState.AWAITING_AUTHORIZATION):
            raise transitions.wrong_state(run, verb)
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "An approval is given by its id, which stands for what you have read.",
            f"Read it with `hctl show {run.id}`, and pass that id with --id.",
        )
    approval = next((a for a in as_of(db, dossier, tree) if a.id == approval_id.strip().lower()), None)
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
        is_waiting = run.state == RunState.AWAITING_HUMAN_APPROVAL and tree != dossier.passed_tree
        raise HarnessError(
            ErrorCode.STALE,
            f"Approval {approval.id} is stale: the run has changed since it was asked for.",
            f"Check it again with `hctl verify {run.id}`." if is_waiting else f"See `hctl show {run.id}`.",
        )
    return approval


def insert(db: Transaction, run_id: str, kind: str, of_digest: str, request: str | None = None) -> str:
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
        created_at=db.now,
    )
    return approval_id


def decide(
    db: Transaction,
    dossier: Dossier,
    approval_id: str,
    status: str,
    reason: str | None,
    scope: str | None = None,
) -> None:
    actor = db.origin.actor
    tree = None if dossier.run.state == RunState.AWAITING_AUTHORIZATION else dossier.passed_tree
    db.update(
        "approvals",
        approval_id,
        status=status,
        tree=tree,
        scope=scope,
        contract_hash=dossier.run.contract_hash,
        decided_by=actor,
        decided_at=db.now,
        reason=reason,
    )
    records.record_event(
        db,
        dossier.run.id,
        f"approval.{status}",
        f"{status.capitalize()} by {actor}",
        approval=approval_id,
        digest=db.value("SELECT digest FROM approvals WHERE id = ?", approval_id),
        tree=tree,
        reason=reason,
        scope=scope,
    )


def _remark(dossier: Dossier) -> str | None:
    """What a pass alone would not tell."""
    turn = dossier.last_finished("agent")
    earlier = [r.tree for r in dossier.history if r.tree and r.id <= dossier.contract.instructed_after]
    is_unheeded = earlier[-1:] == [dossier.passed_tree]
    remarks = [turn and turn.problem, is_unheeded and "Nothing has changed since your last instruction."]
    return " ".join(remark for remark in remarks if remark) or None
