"""Records the beginning and the end of one attempt of a phase."""

from dataclasses import replace

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.runs.phases.context import Assignment, PhaseResult
from harnessd.runs.state import artifacts, records, transitions
from harnessd.runs.state.records import Dossier
from harnessd.store.transaction import Transaction
from harnessd.workflow import states
from harnessd.workflow.artifact_kinds import ACCUMULATING, CRITERIA, REPAIRS, Repair
from harnessd.workflow.definition import is_lens
from harnessd.workflow.planner import Start
from harnessd.workflow.states import Trigger

_MAX_SAID_CHARS = 2000


def begin(db: Transaction, dossier: Dossier, step: Start, agent: str) -> int:
    run, role = dossier.run, dossier.workflow.phase(step.phase).role
    alike = (
        r
        for r in reversed(dossier.history)
        if r.agent and (r.name == step.phase or r.kind == role == "agent")
    )
    if agent and (last := next(alike, None)) and last.agent != agent and last.failure:
        summary = f"{agent} takes over from {last.agent}. {last.problem if last.resets_at else ''}".strip()
        records.record_event(db, run.id, "agent.handed_off", summary, previous=last.agent, agent=agent)
    summary = _announcement(dossier, step, agent)
    records.record_event(db, run.id, "phase.started", summary, phase=step.phase, attempt=step.attempt)
    return db.insert(
        "phases",
        run=run.id,
        name=step.phase,
        kind=role,
        agent=agent or None,
        attempt=step.attempt,
        contract_hash=run.contract_hash,
        is_recheck=step.is_recheck,
        status="running",
        basis=dossier.course.basis(step.phase),
        started_at=db.now,
    )


def finish(db: Transaction, job: Assignment, duration_s: float, result: PhaseResult) -> PhaseResult:
    """The result is as it was recorded."""
    dossier, step, run = job.dossier, job.step, job.dossier.run
    # Whatever ended a turn whose question is open, the run goes on from the answer.
    if records.get(db, run.id).state not in states.WORKING:
        result = PhaseResult(is_cut_short=True, usage=result.usage)
    if result.is_flawed and result.status != "interrupted":
        result = _after_flaw(job, result)
    tree = dossier.passed_tree if step.phase in dossier.workflow.judges else result.tree
    db.update(
        "phases", job.phase_id, status=result.status, duration_s=duration_s, tree=tree, problem=result.problem
    )
    _keep_artifacts(db, job, result, tree)
    summary = f"Phase {step.phase} ended after {duration_s:.1f} s. {result.problem or ''}".strip()
    facts = {"phase": step.phase, "attempt": step.attempt, "status": result.status, "problem": result.problem}
    records.record_event(
        db,
        run.id,
        "phase.finished",
        summary,
        kind=job.phase.kind,
        tree=tree,
        usage=structs.asdict(result.usage),
        duration_s=round(duration_s, 3),
        **facts,
    )
    if step.is_recheck and result.status != "interrupted":
        records.update(db, run.id, recheck=None)
        if not result.passed and run.recheck == "then_pause":
            fix = f"Fix it in the worktree and run `hctl verify {run.id}`, or leave it to the agent."
            transitions.move(db, run.id, Trigger.PAUSE, result.problem, fix)
    return result


def _after_flaw(job: Assignment, result: PhaseResult) -> PhaseResult:
    """Once its retries are used, a worker's turn is left to the checks. Nothing can stand in for any other phase."""
    name = job.step.phase
    if job.phase.kind == "agent" and not job.dossier.course.is_last_try(name):
        return replace(result, passed=False)
    if job.phase.role == "agent":
        return result
    what = f"The review {name} is unverified" if is_lens(name) else f"The phase {name} could not be done"
    fix = f"See why in `hctl logs {job.dossier.run.id}`."
    return replace(result, blocked=HarnessError(ErrorCode.BLOCKED, f"{what}. {result.problem}", fix))


def _keep_artifacts(db: Transaction, job: Assignment, result: PhaseResult, tree: str | None) -> None:
    dossier, step, by = job.dossier, job.step, job.agent or None
    now = records.load(db, dossier.run.id).artifacts if result.artifacts else {}
    settled = dossier.course.settled_by_the_user(step.phase)
    # Criteria come last, since they depend on the documents beside them.
    for name, value in sorted(result.artifacts.items(), key=lambda item: item[0] == CRITERIA):
        # What a person has saved meanwhile stands too.
        if name in ACCUMULATING or (name not in settled and now.get(name) == dossier.artifacts.get(name)):
            artifacts.save(
                db, dossier, name, value, step.phase, by=by, tree=tree, context_hash=result.context_hash
            )
    if step.mends and result.status == "passed":
        said = db.value("SELECT answer FROM phases WHERE id = ?", job.phase_id) or ""
        cause = (step.mends.problem or "")[:_MAX_SAID_CHARS]
        repair = Repair(
            phase=step.mends.name, attempt=step.attempt, cause=cause, answer=said[-_MAX_SAID_CHARS:]
        )
        artifacts.save(db, dossier, REPAIRS, [repair], step.phase, by=by)


def _announcement(dossier: Dossier, step: Start, agent: str) -> str:
    role = dossier.workflow.phase(step.phase).role
    if role == "agent":
        last = max(dossier.max_attempts, step.attempt)
        return f"Attempt {step.attempt} of {last}: {step.phase}, by the agent {agent}"
    if role == "checks":
        return f"Checking a clean checkout: {', '.join(dossier.contract.config.checks)}"
    return f"Phase {step.phase}" + f", by the agent {agent}" * bool(agent)
