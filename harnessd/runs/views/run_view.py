"""Runs as clients see them."""

from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import structs

from harness_protocol.artifacts import Criterion, Question, ReviewFinding
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.policy import Ruling
from harness_protocol.projects import Evidence
from harness_protocol.runs import AgentTurn, Approval, Diff, Run, RunState
from harnessd.clock import rfc3339
from harnessd.proof.inspection import Inspection
from harnessd.registry import personas
from harnessd.runs.phases import base_checks, review
from harnessd.runs.services import Services
from harnessd.runs.state import approvals, artifacts, criteria, evidence, questions, records
from harnessd.runs.state.evidence import Recorded
from harnessd.runs.state.records import RunRecord, RunSnapshot
from harnessd.runs.views import hints
from harnessd.runs.worktrees.work_diff import diff_work
from harnessd.store import events
from harnessd.store.transaction import Reader
from harnessd.workflow import states, usage
from harnessd.workflow.artifact_kinds import TASKS
from harnessd.workflow.planner import Ask, Start
from harnessd.workflow.progress import PhaseRecord

_MAX_TITLE_CHARS = 200
_MAX_LISTED = 50
_MAX_BRIEF_SUBJECT_CHARS = 300


class _Stored(NamedTuple):
    """`inspection` is that of the tree which last passed."""

    snapshot: RunSnapshot
    evidence: list[Recorded]
    approvals: list[Approval]
    inspection: Inspection | None
    cursor: int
    revision_cursor: int
    denied: list[Ruling]
    criteria: list[Criterion]
    claims: set[str]
    questions: list[Question]
    findings: list[ReviewFinding]
    production: list[Evidence]
    warnings: list[str]


async def show(services: Services, run_id: str, *, brief: bool = False) -> Run:
    """`brief` is for lists. It cuts long texts, and looks at the worktree only where a pass depends on it."""

    def read(db: Reader) -> _Stored:
        snapshot = records.load(db, run_id)
        return _Stored(
            snapshot,
            evidence.of_run(db, run_id),
            approvals.of_run(db, run_id),
            approvals.inspection_of(db, snapshot.run, snapshot.passed_tree),
            events.latest_id(db, events.Scope(run_id)),
            events.cursor_before_latest(db, run_id, "contract.revised"),
            [] if brief else _denied(db, run_id),
            [] if brief else criteria.stated(db, snapshot),
            set() if brief else criteria.claimed(db, snapshot),
            [] if brief else questions.unanswered(db, snapshot),
            [] if brief else review.standing(db, snapshot),
            [] if brief else evidence.from_production(db, run_id),
            [] if brief else warnings(db, snapshot),
        )

    stored = await services.store.read(read)
    run = stored.snapshot.run
    tree: str | None = run.merged_tree or run.tree
    problem = None
    if _rests_on_a_pass(stored.snapshot) or (stored.evidence and not brief and not run.merged_commit):
        tree, problem = await services.interactive.run(lambda: _present_tree(services, stored.snapshot))
    view = _describe(services, stored, tree)
    if problem:
        view.reason, view.hint = problem.message, problem.hint
        if run.state == RunState.READY_FOR_QA:
            view.outcome = "unproved"
    return _cut_short(view) if brief else view


def _rests_on_a_pass(snapshot: RunSnapshot) -> bool:
    """Whether what it waits for would be void if its worktree were edited."""
    run = snapshot.run
    if run.merged_commit or run.state not in (
        RunState.AWAITING_HUMAN_APPROVAL,
        RunState.AWAITING_AUTHORIZATION,
    ):
        return run.state == RunState.READY_FOR_QA and not run.merged_commit
    step = snapshot.next_step()
    name = step.gate if isinstance(step, Ask) else step.phase if isinstance(step, Start) else None
    return name is None or name in snapshot.workflow.after_proof


def warnings(db: Reader, snapshot: RunSnapshot) -> list[str]:
    sql = "SELECT json_extract(payload, '$.summary') FROM events WHERE run = ? AND type = ? ORDER BY id DESC LIMIT 3"
    found = [row[0] for row in reversed(db.rows(sql, snapshot.run.id, "delivery.warning"))]
    tasks, limit = artifacts.value_of(db, snapshot, TASKS) or [], snapshot.contract.config.review.max_lines
    if (lines := sum(task.changed_lines for task in tasks)) > limit:
        found.append(
            f"The tasks come to about {lines:,} changed lines, too many to review well "
            f"(review.max_lines = {limit}). Consider splitting the change."
        )
    return found + list(filter(None, [_about_its_pull_request(snapshot.run)]))


def _about_its_pull_request(run: RunRecord) -> str | None:
    pull, is_over = run.pull_request, run.state in states.FINAL or run.merged_commit
    if pull and is_over and pull.status in ("open", "publishing"):
        what = f"{pull.url} was still open" if pull.url else f"The branch {pull.branch} was being published"
        return f"{what} when the run {'was merged here' if run.merged_commit else 'ended'}, and is no longer followed."
    if pull and run.state == RunState.READY_FOR_QA and pull.status == "closed":
        return f"Its pull request is closed. Reopen it and run `hctl pr {run.id}`, or give that another --branch."
    if pull and run.state == RunState.READY_FOR_QA and (pull.status, pull.checks) == ("open", "failed"):
        return "A check of its pull request still fails, and the repair found nothing to change."
    return None


def _cut_short(view: Run) -> Run:
    view.task = view.task.strip().partition("\n")[0][:_MAX_TITLE_CHARS]
    view.evidence = [structs.replace(result, excerpt=None) for result in view.evidence]
    view.instructions, view.base_evidence, view.new_tests, view.turns = [], [], [], []
    view.phases, view.artifacts = [], []
    for entry in view.evidence:
        entry.failures = []
    for approval in view.approvals:
        if approval.request and len(approval.request.subject) > _MAX_BRIEF_SUBJECT_CHARS:
            approval.request.subject = f"{approval.request.subject[:_MAX_BRIEF_SUBJECT_CHARS]}..."
            approval.request.allowed_by = []
        approval.findings = [
            structs.replace(f, diff=None, tests=f.tests[:3], paths=f.paths[:3]) for f in approval.findings
        ]
    return view


async def listing(services: Services, project: Path | None, limit: int) -> list[Run]:
    run_ids = await services.store.read(lambda db: records.ids(db, project=project, limit=limit))
    return [await show(services, run_id, brief=True) for run_id in run_ids]


async def is_working(services: Services, run_id: str) -> bool:
    return (await services.store.read(lambda db: records.get(db, run_id))).is_working


async def wait(services: Services, run_id: str) -> Run:
    with services.followers.following(run_id):
        while True:
            changed = services.changed.upcoming()
            if (
                not await is_working(services, run_id)
                and (view := await show(services, run_id)).outcome != "working"
            ):
                return view
            await changed.wait()


async def diff(services: Services, run_id: str, of_tree: str | None = None) -> Diff:
    """By default, of its work as it is now."""
    run = await services.store.read(lambda db: records.get(db, run_id))
    return await services.interactive.run(lambda: diff_work(services.worktrees, run, of_tree))


def _present_tree(services: Services, snapshot: RunSnapshot) -> tuple[str | None, HarnessError | None]:
    """The tree of a run's work, if it can be read, and what keeps it from being landed as it is."""
    worktree = services.worktree(snapshot.run)
    try:
        tree = worktree.present_tree()
        return tree, worktree.unfinished_operation() if _rests_on_a_pass(snapshot) else None
    except HarnessError as error:
        if error.code != ErrorCode.GIT_FAILED:
            raise
        error.message = f"The work cannot be read: {error.message}"
        return None, error


def _describe(services: Services, stored: _Stored, tree: str | None) -> Run:
    snapshot, recorded = stored.snapshot, stored.evidence
    run, config = snapshot.run, snapshot.contract.config
    inspection = stored.inspection if run.merged_commit or tree == snapshot.passed_tree else None
    results = evidence.standing(snapshot, recorded, tree)
    outcome, reason, hint = _outcome(run), run.reason, run.hint
    standing = approvals.standing(snapshot, stored.approvals, inspection)
    hint = (
        hints.hint_when_ready(snapshot, next((a.id for a in standing if a.status == "pending"), None)) or hint
    )
    if _rests_on_a_pass(snapshot) and not inspection:
        outcome = "unproved" if run.state == RunState.READY_FOR_QA else outcome
        reason = "The evidence is stale: the work has changed since it was checked."
        hint = f"Check it again with `hctl verify {run.id}`."
    elif run.state == RunState.READY_FOR_QA and run.is_publishing:
        hint = f"Its pull request is being published. Follow that with `hctl wait {run.id}`."
    elif run.id in services.queued:
        reason = services.workspaces.waiting_for_slot
    latest = snapshot.history[-1] if snapshot.history else None
    return Run(
        id=run.id,
        task=snapshot.contract.task,
        state=run.state,
        outcome=outcome,
        phase=latest.name if latest else None,
        attempt=latest.attempt if latest else 0,
        max_attempts=snapshot.max_attempts,
        reason=reason,
        hint=hint,
        agent="attached"
        if run.is_attached
        else next(
            (r.agent for r in reversed(snapshot.history) if r.agent and r.kind == "agent"), config.agent
        ),
        workflow=config.workflow,
        mode=config.mode,
        project=run.root,
        branch=run.branch,
        worktree=None
        if run.worktree_removed
        else run.root
        if run.is_attached
        else str(services.folders.worktree(run.id)),
        target=run.target,
        base=run.base,
        tree=tree,
        contract_hash=run.contract_hash,
        evidence=results,
        approvals=standing,
        usage=usage.of_run(snapshot.history),
        retry_of=run.retry_of,
        merged_commit=run.merged_commit,
        created_at=run.created_at,
        updated_at=run.updated_at,
        cursor=stored.cursor,
        revision=snapshot.contract.revision,
        revision_cursor=stored.revision_cursor,
        instructions=snapshot.contract.instructions,
        must_pass=snapshot.contract.choices.must_pass,
        includes_dirty=run.base_parent is not None,
        base_evidence=base_checks.recorded_evidence(run),
        new_tests=inspection.new_tests if inspection else [],
        caveats=inspection.caveats if inspection else [],
        turns=[_turn(record) for record in snapshot.history if record.agent][-_MAX_LISTED:],
        denied=stored.denied,
        resumes_at=rfc3339(run.resumes_at) if run.resumes_at else None,
        is_attached=run.is_attached,
        definitions=personas.used(snapshot.contract.personas.values()),
        issue=snapshot.contract.ticket.issue if snapshot.contract.ticket else None,
        phases=snapshot.progress.statuses(),
        artifacts=[
            structs.replace(
                head,
                stale=snapshot.progress.staleness(name, snapshot.passed_tree if run.merged_commit else tree),
            )
            for name, head in snapshot.artifacts.items()
        ],
        questions=stored.questions,
        criteria=criteria.traced(snapshot, stored.criteria, stored.claims, results),
        findings=stored.findings,
        pull_request=run.pull_request,
        production=stored.production,
        warnings=stored.warnings,
    )


def _outcome(run: RunRecord) -> str:
    if run.state in (RunState.READY_FOR_QA, RunState.COMPLETE) and not run.is_working:
        return "proved"
    return "working" if run.is_working else "unproved" if run.state in states.FINAL else "waiting"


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


def _denied(db: Reader, run_id: str) -> list[Ruling]:
    """Each operation once, oldest first."""
    sql = """SELECT payload, max(id) AS id FROM events WHERE run = ? AND type = 'tool.denied' AND payload NOT NULL
        GROUP BY json_extract(payload, '$.action', '$.subject') ORDER BY id DESC LIMIT ?"""
    return [
        msgspec.json.decode(row["payload"], type=Ruling)
        for row in reversed(db.rows(sql, run_id, _MAX_LISTED))
    ]
