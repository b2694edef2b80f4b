"""Approvals of single operations: asking, answering, and what the answers are worth later."""

from pathlib import Path

from harness_protocol import policy as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Approval
from harnessd.runs.state import approvals, records, rules, transitions
from harnessd.runs.state.approvals import AUTHORIZATION
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader, Transaction, as_json
from harnessd.workflow.states import Trigger

_MAX_SHOWN_CHARS = 300
# An approval holds until it is used up, and a refusal until the contract is revised.
_HOLDS = """CASE status WHEN 'approved' THEN scope != 'once' OR NOT is_used
    WHEN 'rejected' THEN contract_hash = (SELECT contract_hash FROM runs WHERE id = ?1) END"""
_VERBS = {"shell": "run", "network": "reach", "tool": "use the tool"}


def describe_operation(request: wire.Ruling) -> str:
    """An operation in words, such as "run `make deploy`"."""
    subject = request.subject or "something that it does not name"
    if len(subject) > _MAX_SHOWN_CHARS:
        subject = f"{subject[:_MAX_SHOWN_CHARS]}..."
    where = f" in {request.folder}" if request.folder != "." else ""
    return f"{_VERBS.get(request.action, request.action)} `{subject}`{where}"


def ask(db: Transaction, run_id: str, digest: str, request: wire.Ruling) -> None:
    """Stop a run until a person allows or refuses an operation."""
    approval_id = approvals.insert(db, run_id, AUTHORIZATION, digest, request=as_json(request))
    reason = f"The agent asks to {describe_operation(request)} ({request.rule})."
    records.record_event(db, run_id, "approval.requested", reason, approval=approval_id, digest=digest)
    fix = f"To allow it: `hctl approve {run_id} --id {approval_id}`, with --for-run or --always if you like."
    transitions.move(db, run_id, Trigger.ASK_AUTHORIZATION, reason, fix)


def take_answer(db: Transaction, run_id: str, digest: str) -> Approval | None:
    """What a person has said of this very operation, if that still holds. An approval for once is used up."""
    sql = f"SELECT * FROM approvals WHERE run = ?1 AND digest = ?2 AND {_HOLDS} ORDER BY number DESC LIMIT 1"
    for row in db.rows(sql, run_id, digest):
        db.update("approvals", row["id"], is_used=True)
        return approvals.from_row(row)
    return None


def rules_for(db: Reader, snapshot: RunSnapshot) -> list[wire.Rule]:
    """The stored rules of the run's project, and those approved for the run alone."""
    rows = db.rows("SELECT * FROM approvals WHERE run = ? AND scope = 'run'", snapshot.run.id)
    requests = filter(None, (approvals.from_row(row).request for row in rows))
    own = [
        wire.Rule(effect="allow", rule=rule, source=rules.FOR_THIS_RUN)
        for request in requests
        for rule in request.allowed_by
    ]
    return rules.list_stored(db, Path(snapshot.run.git_dir)) + own


def approve(db: Transaction, snapshot: RunSnapshot, approval_id: str | None, scope: str) -> None:
    """Allow the operation: `once`, for the `run`, or `always`, which adds a rule."""
    approval = approvals.require_named(db, snapshot, approval_id, None, "approve")
    if approval.status == "approved" and approval.scope != scope:
        hint = "Add a rule under [policy], or choose when it asks again."
        raise HarnessError(
            ErrorCode.CONFLICT, f"Approval {approval.id} was given already ({approval.scope}).", hint
        )
    if approval.status == "approved" or not approval.request:
        return
    if scope == "always":
        if not approval.request.allowed_by:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS,
                "No rule can allow this operation: it is not fully understood, or it holds a secret.",
                "Approve it once, or with --for-run.",
            )
        allowing = [wire.NewRule(effect="allow", rule=rule) for rule in approval.request.allowed_by]
        rules.add(db, Path(snapshot.run.git_dir), allowing, "approval")
    approvals.decide(db, snapshot, approval.id, "approved", None, scope)
    transitions.move(db, snapshot.run.id, Trigger.DECIDE)


def reject(db: Transaction, snapshot: RunSnapshot, approval_id: str | None, reason: str) -> None:
    """Refuse the operation. The run goes on, and its agent is told the reason."""
    approval = approvals.require_named(
        db, snapshot, approval_id or approvals.find_pending_id(db, snapshot, None), None, "reject"
    )
    if approval.status == "approved":
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Approval {approval.id} was granted.",
            f"To stop the run: `hctl pause {snapshot.run.id}`.",
        )
    approvals.decide(db, snapshot, approval.id, "rejected", reason.strip() or None)
    transitions.move(db, snapshot.run.id, Trigger.DECIDE)


def describe_answer(answer: Approval) -> str:
    """A person's answer, in words for the agent."""
    assert answer.request
    if answer.status == "rejected":
        why = f" Their reason: {answer.reason}" if answer.reason else ""
        return f"A person refused to let you {describe_operation(answer.request)}.{why}"
    return f"A person has allowed you to {describe_operation(answer.request)}."


def list_answers(db: Reader, snapshot: RunSnapshot) -> list[str]:
    """The answers that still hold, in words for the agent, oldest first."""
    sql = f"SELECT * FROM approvals WHERE run = ?1 AND kind = ?2 AND {_HOLDS} ORDER BY number DESC LIMIT 20"
    rows = db.rows(sql, snapshot.run.id, AUTHORIZATION)
    return [describe_answer(approvals.from_row(row)) for row in reversed(rows)]
