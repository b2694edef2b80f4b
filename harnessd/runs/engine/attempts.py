"""Records the beginning and the end of one attempt of a phase."""

from dataclasses import replace

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.state import artifacts, records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow import states
from harnessd.workflow.artifact_kinds import ACCUMULATING, CRITERIA, REPAIRS, Repair
from harnessd.workflow.definition import is_lens
from harnessd.workflow.planner import Start
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger

_MAX_QUOTED_CHARS = 2000


def begin(db: Transaction, snapshot: RunSnapshot, step: Start, agent: str) -> int:
    """Record that a phase has started, and return the id of its record. `agent` is empty if it has none."""
    run_id = snapshot.run.id
    previous = _previous_turn(snapshot, step)
    if agent and previous and previous.agent != agent and previous.failure:
        summary = f"{agent} takes over from {previous.agent}."
        if previous.resets_at:
            summary += f" {previous.problem}"
        records.record_event(db, run_id, "agent.handed_off", summary, previous=previous.agent, agent=agent)
    summary = _announcement(snapshot, step, agent)
    records.record_event(db, run_id, "phase.started", summary, phase=step.phase, attempt=step.attempt)
    return records.begin_phase(db, snapshot, step, agent or None)


def finish(db: Transaction, context: PhaseContext, duration_s: float, result: PhaseResult) -> PhaseResult:
    """Record a phase's result and its artifacts, and return the result as it was recorded."""
    snapshot = context.snapshot
    step = context.step
    run = snapshot.run
    # Whatever ended a turn whose question is open, the run goes on from the answer.
    if records.get(db, run.id).state not in states.WORKING:
        result = PhaseResult(is_cut_short=True, usage=result.usage)
    elif context.phase.second_reader and is_lens(step.phase):
        result = _unjudged_if_unusable(result)
    if result.is_flawed and result.status != "interrupted":
        result = _after_flaw(context, result)
    tree = snapshot.passed_tree if step.phase in snapshot.workflow.after_proof else result.tree
    records.update_phase(
        db, context.phase_id, status=result.status, duration_s=duration_s, tree=tree, problem=result.problem
    )
    _save_artifacts(db, context, result, tree)
    if step.repairs and result.status == "passed":
        _save_repair(db, context, step.repairs)
    records.record_event(
        db,
        run.id,
        "phase.finished",
        f"Phase {step.phase} ended after {duration_s:.1f} s. {result.problem or ''}".strip(),
        phase=step.phase,
        kind=context.phase.kind,
        attempt=step.attempt,
        status=result.status,
        problem=result.problem,
        tree=tree,
        usage=structs.asdict(result.usage),
        duration_s=round(duration_s, 3),
    )
    if step.is_recheck and result.status != "interrupted":
        records.update(db, run.id, recheck=None)
        if not result.passed and run.recheck == "then_pause":
            fix = f"Fix it in the worktree and run `hctl verify {run.id}`, or leave it to the agent."
            transitions.move(db, run.id, Trigger.PAUSE, result.problem, fix)
    return result


def _previous_turn(snapshot: RunSnapshot, step: Start) -> PhaseRecord | None:
    """The latest turn at the same job: of the same phase or, for a phase that changes the work, of any such."""
    changes_work = snapshot.workflow.phase(step.phase).traits.changes_work
    for record in reversed(snapshot.history):
        if record.agent and (record.name == step.phase or (changes_work and record.traits.changes_work)):
            return record
    return None


def _unjudged_if_unusable(result: PhaseResult) -> PhaseResult:
    """A second reader that gives no verdict neither blocks nor fails the run. One that met a limit is waited for."""
    if result.is_cut_short or not (result.is_flawed or result.blocked or result.exhausted):
        return result
    problem = result.problem or "The run's budget was used up."
    return PhaseResult(passed=False, problem=problem, usage=result.usage)


def _after_flaw(context: PhaseContext, result: PhaseResult) -> PhaseResult:
    """What becomes of a phase that could not do its job.

    A turn is tried again while it has retries. After that, one that changes the work is left to the checks.
    Nothing can stand in for any other phase, so the run is blocked.
    """
    name = context.step.phase
    traits = context.phase.traits
    if traits.is_agent_turn and not context.snapshot.progress.is_last_try(name):
        return replace(result, passed=False)
    if traits.changes_work:
        return result
    what = f"The review {name} is unverified" if is_lens(name) else f"The phase {name} could not be done"
    fix = f"See why in `hctl logs {context.snapshot.run.id}`."
    return replace(result, blocked=HarnessError(ErrorCode.BLOCKED, f"{what}. {result.problem}", fix))


def _save_artifacts(db: Transaction, context: PhaseContext, result: PhaseResult, tree: str | None) -> None:
    """Save what a phase made, but never over what a person has written, before or during the phase."""
    if not result.artifacts:
        return
    snapshot = context.snapshot
    phase = context.step.phase
    present = records.load(db, snapshot.run.id).artifacts
    settled = snapshot.progress.settled_by_the_user(phase)
    # Criteria come last, since they depend on the documents beside them.
    for name in sorted(result.artifacts, key=lambda name: name == CRITERIA):
        is_untouched = name not in settled and present.get(name) == snapshot.artifacts.get(name)
        if is_untouched or name in ACCUMULATING:
            value = result.artifacts[name]
            by = context.agent or None
            artifacts.save(
                db, snapshot, name, value, phase, by=by, tree=tree, context_hash=result.context_hash
            )


def _save_repair(db: Transaction, context: PhaseContext, failure: PhaseRecord) -> None:
    answer = records.get_phase(db, context.phase_id).answer or ""
    repair = Repair(
        phase=failure.name,
        attempt=context.step.attempt,
        cause=(failure.problem or "")[:_MAX_QUOTED_CHARS],
        answer=answer[-_MAX_QUOTED_CHARS:],
    )
    artifacts.save(db, context.snapshot, REPAIRS, [repair], context.step.phase, by=context.agent or None)


def _announcement(snapshot: RunSnapshot, step: Start, agent: str) -> str:
    traits = snapshot.workflow.phase(step.phase).traits
    if step.phase == snapshot.workflow.resolver:
        return f"Fitting the work to what was brought in, by the agent {agent}"
    if traits.changes_work:
        last = max(snapshot.max_attempts, step.attempt)
        announcement = f"Attempt {step.attempt} of {last}: {step.phase}, by the agent {agent}"
        if step.repairs and step.repairs.sends_back:
            announcement += ". The checks pass, and the work goes back once for its concerns"
        return announcement
    if traits.runs_checks:
        return f"Checking a clean checkout: {', '.join(snapshot.contract.all_checks)}"
    if agent:
        return f"Phase {step.phase}, by the agent {agent}"
    return f"Phase {step.phase}"
