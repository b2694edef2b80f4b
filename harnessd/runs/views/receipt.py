"""Builds the receipt: the `Run` that `hctl show` prints, and that every command on a run returns.

`read` gathers what the database holds into a `StoredRun`, `build` is pure, and `shorten` cuts the result down for a
list. "A field of the receipt" in docs/architecture.md says how to add one.
"""

from dataclasses import dataclass, field

import msgspec
from msgspec import structs

from harness_protocol.artifacts import Criterion, Question, ReviewFinding
from harness_protocol.candidates import Candidate
from harness_protocol.policy import Ruling
from harness_protocol.projects import Evidence
from harness_protocol.runs import AgentTurn, Approval, Run, RunState
from harnessd.clock import rfc3339
from harnessd.proof.inspection import Inspection
from harnessd.registry import personas
from harnessd.runs.merge.standing import Standing
from harnessd.runs.phases import base_checks, review
from harnessd.runs.state import (
    approvals,
    artifacts,
    candidates,
    criteria,
    dependencies,
    evidence,
    merge_queue,
    past_events,
    questions,
    records,
    updates,
)
from harnessd.runs.state.merge_queue import QueueEntry
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.runs.views import hints
from harnessd.store import events
from harnessd.store.transaction import Reader
from harnessd.workflow import planner, states, usage
from harnessd.workflow.progress import PhaseRecord

_MAX_LISTED = 50
_MAX_BRIEF_TASK_CHARS = 200
_MAX_BRIEF_SUBJECT_CHARS = 300
_MAX_BRIEF_SUMMARY_CHARS = 1000


@dataclass
class StoredRun:
    """All that the database holds for a run's receipt. A brief one leaves the later fields empty."""

    snapshot: RunSnapshot
    evidence: list[evidence.Recorded]
    approvals: list[Approval]
    # That of the tree which last passed.
    inspection: Inspection | None
    cursor: int
    revision_cursor: int
    queue_entry: QueueEntry | None
    candidates: list[Candidate]
    parents: list[str]
    plan: str | None = None
    denied: list[Ruling] = field(default_factory=list)
    # That of the tree which was last checked. It may have failed the audit.
    last_inspection: Inspection | None = None
    criteria: list[Criterion] = field(default_factory=list)
    claims: set[str] = field(default_factory=set)
    undone_tasks: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    findings: list[ReviewFinding] = field(default_factory=list)
    production: list[Evidence] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read(db: Reader, run_id: str, *, brief: bool) -> StoredRun:
    """Read a run for its receipt. With `brief`, only what a list of runs shows."""
    snapshot = records.load(db, run_id)
    stored = StoredRun(
        snapshot=snapshot,
        evidence=evidence.list_recorded(db, run_id),
        approvals=approvals.list_recorded(db, run_id),
        inspection=approvals.find_inspection(db, snapshot.run, snapshot.passed_tree),
        cursor=events.latest_id(db, events.Scope(run_id)),
        revision_cursor=events.cursor_before_latest(db, run_id, "contract.revised"),
        queue_entry=merge_queue.find(db, run_id),
        candidates=candidates.listing(db, run_id) if snapshot.run.candidacy else [],
        parents=dependencies.parents(db, run_id),
    )
    if not brief:
        stored.denied = past_events.denied_operations(db, run_id, _MAX_LISTED)
        stored.criteria = criteria.load_criteria(db, snapshot)
        stored.last_inspection = approvals.find_inspection(db, snapshot.run, _last_checked_tree(snapshot))
        stored.claims = criteria.load_claimed_ids(db, snapshot)
        stored.undone_tasks = criteria.load_undone_tasks(db, snapshot)
        stored.questions = questions.unanswered(db, snapshot)
        stored.findings = review.standing(db, snapshot)
        stored.production = evidence.latest_from_production(db, run_id)
        stored.warnings = hints.warnings(db, snapshot)
        stored.plan = _plan_to_approve(db, snapshot)
    return stored


def _plan_to_approve(db: Reader, snapshot: RunSnapshot) -> str | None:
    """For `--gate plan`, what the phase at the gate was given and has written."""
    if (
        "plan" not in snapshot.contract.choices.gates
        or snapshot.run.state != RunState.AWAITING_HUMAN_APPROVAL
    ):
        return None
    step = snapshot.next_step()
    if not isinstance(step, planner.Ask) or not step.gate or snapshot.last_verdict:
        return None
    phase = snapshot.workflow.phase(step.gate)
    written = [artifacts.load_current(db, snapshot.run.id, name) for name in (*phase.inputs, *phase.outputs)]
    return "\n\n".join(artifact.text.strip() for artifact in written if artifact) or None


def _last_checked_tree(snapshot: RunSnapshot) -> str | None:
    proof = snapshot.progress.latest.get(snapshot.workflow.proof)
    return proof.tree if proof else None


def rests_on_a_pass(snapshot: RunSnapshot) -> bool:
    """Whether what the run waits for would be void if its worktree were edited."""
    run = snapshot.run
    if run.merged_commit:
        return False
    if run.state not in (RunState.AWAITING_HUMAN_APPROVAL, RunState.AWAITING_AUTHORIZATION):
        return run.state == RunState.READY_FOR_QA
    name = planner.phase_of(snapshot.next_step())
    return name is None or name in snapshot.workflow.after_proof


def build(stored: StoredRun, tree: str | None, worktree: str | None, queued_reason: str | None) -> Run:
    """The receipt of a run whose work is now `tree`, which is None if the work cannot be read."""
    snapshot = stored.snapshot
    run = snapshot.run
    contract = snapshot.contract
    inspection = stored.inspection if run.merged_commit or tree == snapshot.passed_tree else None
    results = evidence.latest_for_tree(snapshot, stored.evidence, tree)
    current_approvals = approvals.with_current_status(snapshot, stored.approvals, inspection)
    pending_id = next((approval.id for approval in current_approvals if approval.status == "pending"), None)
    artifacts_tree = snapshot.passed_tree if run.merged_commit else tree
    is_as_checked = bool(run.merged_commit) or tree == _last_checked_tree(snapshot)
    receipt = Run(
        id=run.id,
        task=contract.task,
        state=run.state,
        outcome=_outcome(run),
        phase=None,
        attempt=0,
        max_attempts=snapshot.max_attempts,
        reason=run.reason,
        hint=hints.hint_when_ready(snapshot, pending_id) or run.hint,
        agent=_agent(snapshot),
        workflow=contract.config.workflow,
        mode=contract.config.mode,
        project=run.root,
        branch=run.branch,
        worktree=worktree,
        target=run.target,
        base=run.base,
        tree=tree,
        contract_hash=run.contract_hash,
        evidence=results,
        approvals=current_approvals,
        usage=usage.of_run(snapshot.history),
        retry_of=run.retry_of,
        merged_commit=run.merged_commit,
        created_at=run.created_at,
        updated_at=run.updated_at,
        cursor=stored.cursor,
        revision=contract.revision,
        revision_cursor=stored.revision_cursor,
        instructions=contract.instructions,
        must_pass=contract.choices.must_pass,
        includes_dirty=run.base_parent is not None,
        base_evidence=base_checks.recorded_evidence(run),
        turns=[_turn(record) for record in snapshot.history if record.agent][-_MAX_LISTED:],
        denied=stored.denied,
        resumes_at=rfc3339(run.resumes_at) if run.resumes_at else None,
        is_attached=run.is_attached,
        definitions=personas.used(contract.personas.values()),
        issue=contract.ticket.issue if contract.ticket else None,
        phases=snapshot.progress.statuses(),
        artifacts=[
            structs.replace(envelope, stale=snapshot.progress.staleness(name, artifacts_tree))
            for name, envelope in snapshot.artifacts.items()
        ],
        questions=stored.questions,
        criteria=criteria.trace_to_evidence(
            snapshot,
            stored.criteria,
            stored.claims,
            results,
            stored.last_inspection if is_as_checked else None,
            stored.approvals,
        ),
        findings=stored.findings,
        pull_request=run.pull_request,
        production=stored.production,
        warnings=stored.warnings,
        title=snapshot.title,
        files=run.files,
        undone_tasks=stored.undone_tasks,
        after=stored.parents,
        batch=run.batch,
        plan=stored.plan,
        candidacy=run.candidacy,
        candidates=stored.candidates,
        resolutions=updates.resolutions(snapshot),
    )
    last_answer = snapshot.last_answer
    if last_answer:
        receipt.summary = last_answer.text or None
    if snapshot.history:
        receipt.phase = snapshot.history[-1].name
        receipt.attempt = snapshot.history[-1].attempt
    if inspection:
        receipt.new_tests = inspection.new_tests
        receipt.caveats = inspection.caveats
        receipt.shown = inspection.shown
        receipt.shown_by = inspection.shown_by
        receipt.not_shown = inspection.not_shown
        receipt.concerns = inspection.concerns
        receipt.judged = snapshot.progress.judged
    if stored.queue_entry and run.state not in states.FINAL:
        _add_landing(receipt, stored.queue_entry)
    if rests_on_a_pass(snapshot) and not inspection and not run.is_working:
        reason = "The evidence is stale: the work has changed since it was checked."
        mark_unproved(receipt, reason, f"Check it again with `hctl verify {run.id}`.")
    elif run.state == RunState.READY_FOR_QA and run.is_publishing:
        receipt.hint = f"Its pull request is being published. Follow that with `hctl wait {run.id}`."
    elif run.state == RunState.READY_FOR_QA and run.is_following:
        receipt.reason = "The work that it comes after is changing. It takes that in once that is proved."
        receipt.hint = f"Follow it with `hctl wait {run.id}`."
    elif run.hold and run.is_driven:
        receipt.hold = run.hold
        receipt.reason = run.hold_reason
        receipt.hint = run.hold_hint
    elif queued_reason:
        receipt.reason = queued_reason
    if run.is_sidelined and not run.has_work_of_its_own:
        _add_why_sidelined(receipt, run)
    return receipt


def _add_why_sidelined(receipt: Run, run: RunRecord) -> None:
    """Say that a candidate is not the one to land. One that asks a person something keeps its own next step too."""
    why, hint = candidates.why_sidelined(receipt.candidates, run)
    if run.state in states.INTERRUPTED and receipt.hint:
        hint = f"{receipt.hint} {hint}"
    if run.candidacy != "discarded":
        receipt.reason = f"{receipt.reason or ''} {why}".strip()
    receipt.hint = hint


def _add_landing(receipt: Run, entry: QueueEntry) -> None:
    receipt.landing = entry.status
    receipt.lands_by_itself = entry.is_automatic
    if receipt.state != RunState.READY_FOR_QA:
        return
    if entry.status == "queued":
        receipt.reason = "It is in the merge queue."
        receipt.hint = (
            f"Follow it with `hctl wait {receipt.id}`. `hctl merge {receipt.id} --withdraw` keeps it back."
        )
    else:
        receipt.reason = entry.problem
        receipt.hint = entry.hint


def add_standing(receipt: Run, standing: Standing) -> None:
    """Say how a ready run stands to its target."""
    receipt.behind = standing.behind
    receipt.conflicts = list(standing.conflicts)
    if (
        standing.conflicts
        and receipt.outcome == "proved"
        and not (receipt.landing or receipt.is_attached)
        and receipt.candidacy != "passed_over"
    ):
        receipt.hint = f"Have the agent resolve the conflict with `hctl update {receipt.id}`."
        if not receipt.pull_request:
            receipt.hint += f" To land it too: `hctl merge {receipt.id} --resolve`."


def mark_unproved(receipt: Run, reason: str, hint: str) -> None:
    """Say why a run's work, as it is now, is not what passed."""
    receipt.reason = reason
    receipt.hint = hint
    if receipt.state == RunState.READY_FOR_QA:
        receipt.outcome = "unproved"


def shorten(receipt: Run) -> None:
    """Cut a receipt down for a list of runs."""
    receipt.task = receipt.task.strip().partition("\n")[0][:_MAX_BRIEF_TASK_CHARS]
    receipt.summary = receipt.summary and receipt.summary[-_MAX_BRIEF_SUMMARY_CHARS:]
    receipt.files = receipt.files[:_MAX_LISTED]
    receipt.shown_by = receipt.shown_by[:_MAX_LISTED]
    receipt.evidence = [structs.replace(result, excerpt=None, failures=[]) for result in receipt.evidence]
    receipt.resolutions = [structs.replace(each, patch=None, summary=None) for each in receipt.resolutions]
    for name in ("instructions", "base_evidence", "new_tests", "candidates", "turns", "phases", "artifacts"):
        setattr(receipt, name, [])
    for approval in receipt.approvals:
        if approval.request and len(approval.request.subject) > _MAX_BRIEF_SUBJECT_CHARS:
            approval.request.subject = f"{approval.request.subject[:_MAX_BRIEF_SUBJECT_CHARS]}..."
            approval.request.allowed_by = []
        approval.findings = [
            structs.replace(finding, diff=None, tests=finding.tests[:3], paths=finding.paths[:3])
            for finding in approval.findings
        ]


def _outcome(run: RunRecord) -> str:
    if run.is_working:
        return "working"
    if run.state in (RunState.READY_FOR_QA, RunState.COMPLETE):
        return "proved"
    if run.state in states.FINAL:
        return "unproved"
    return "waiting"


def _agent(snapshot: RunSnapshot) -> str:
    """The agent that last worked on the run, or else the one that will."""
    if snapshot.run.is_attached:
        return "attached"
    for record in reversed(snapshot.history):
        if record.agent and record.traits.changes_work:
            return record.agent
    return snapshot.contract.config.agent


def _turn(record: PhaseRecord) -> AgentTurn:
    return AgentTurn(
        phase=record.name,
        attempt=record.attempt,
        agent=record.agent or "",
        usage=usage.of_turn(record),
        duration_s=round(record.duration_s, 3),
        answer=record.answer,
        output=msgspec.json.decode(record.output or "null"),
        failure=record.failure,
    )
