"""Records the beginning and the end of one attempt of a phase."""

from dataclasses import replace

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.state import artifacts, records, transitions
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow import states
from harnessd.workflow.artifact_kinds import ACCUMULATING, CRITERIA, REPAIRS, Repair
from harnessd.workflow.definition import is_lens
from harnessd.workflow.planner import Start
from harnessd.workflow.states import Trigger

_MAX_SAID_CHARS = 2000


def begin(db: Transaction, snapshot: RunSnapshot, step: Start, agent: str) -> int:
    run, role = snapshot.run, snapshot.workflow.phase(step.phase).role
    alike = (
        r
        for r in reversed(snapshot.history)
        if r.agent and (r.name == step.phase or r.kind == role == "agent")
    )
    if agent and (last := next(alike, None)) and last.agent != agent and last.failure:
        summary = f"{agent} takes over from {last.agent}. {last.problem if last.resets_at else ''}".strip()
        records.record_event(db, run.id, "agent.handed_off", summary, previous=last.agent, agent=agent)
    summary = _announcement(snapshot, step, agent)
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
        basis=snapshot.progress.basis(step.phase),
        started_at=db.now,
    )


def finish(db: Transaction, job: PhaseContext, duration_s: float, result: PhaseResult) -> PhaseResult:
    """The result is as it was recorded."""
    snapshot, step, run = job.snapshot, job.step, job.snapshot.run
    # Whatever ended a turn whose question is open, the run goes on from the answer.
    if records.get(db, run.id).state not in states.WORKING:
        result = PhaseResult(is_cut_short=True, usage=result.usage)
    if result.is_flawed and result.status != "interrupted":
        result = _after_flaw(job, result)
    tree = snapshot.passed_tree if step.phase in snapshot.workflow.after_proof else result.tree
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


def _after_flaw(job: PhaseContext, result: PhaseResult) -> PhaseResult:
    """Once its retries are used, a worker's turn is left to the checks. Nothing can stand in for any other phase."""
    name = job.step.phase
    if job.phase.kind == "agent" and not job.snapshot.progress.is_last_try(name):
        return replace(result, passed=False)
    if job.phase.role == "agent":
        return result
    what = f"The review {name} is unverified" if is_lens(name) else f"The phase {name} could not be done"
    fix = f"See why in `hctl logs {job.snapshot.run.id}`."
    return replace(result, blocked=HarnessError(ErrorCode.BLOCKED, f"{what}. {result.problem}", fix))


def _keep_artifacts(db: Transaction, job: PhaseContext, result: PhaseResult, tree: str | None) -> None:
    snapshot, step, by = job.snapshot, job.step, job.agent or None
    now = records.load(db, snapshot.run.id).artifacts if result.artifacts else {}
    settled = snapshot.progress.settled_by_the_user(step.phase)
    # Criteria come last, since they depend on the documents beside them.
    for name, value in sorted(result.artifacts.items(), key=lambda item: item[0] == CRITERIA):
        # What a person has saved meanwhile stands too.
        if name in ACCUMULATING or (name not in settled and now.get(name) == snapshot.artifacts.get(name)):
            artifacts.save(
                db, snapshot, name, value, step.phase, by=by, tree=tree, context_hash=result.context_hash
            )
    if step.mends and result.status == "passed":
        said = db.value("SELECT answer FROM phases WHERE id = ?", job.phase_id) or ""
        cause = (step.mends.problem or "")[:_MAX_SAID_CHARS]
        repair = Repair(
            phase=step.mends.name, attempt=step.attempt, cause=cause, answer=said[-_MAX_SAID_CHARS:]
        )
        artifacts.save(db, snapshot, REPAIRS, [repair], step.phase, by=by)


def _announcement(snapshot: RunSnapshot, step: Start, agent: str) -> str:
    role = snapshot.workflow.phase(step.phase).role
    if role == "agent":
        last = max(snapshot.max_attempts, step.attempt)
        return f"Attempt {step.attempt} of {last}: {step.phase}, by the agent {agent}"
    if role == "checks":
        return f"Checking a clean checkout: {', '.join(snapshot.contract.config.checks)}"
    return f"Phase {step.phase}" + f", by the agent {agent}" * bool(agent)
