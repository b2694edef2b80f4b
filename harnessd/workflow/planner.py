"""Decides a run's next step, from its workflow and its recorded history.

The planner keeps no position in the workflow. Each time, it walks the route from the start and stops at the
first phase that is not done, has failed, or waits for a person. So an edited artifact, a revised contract and a
crash need no handling of their own: each only changes what counts as done. And since it is pure, recovering a
run is the same as going on with it.

The answer is one of five steps: `Start` a phase, `Ask` a person, `Declined` by the agent, `Proved`, or `Stop`.
The driver carries it out.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from harnessd.workflow.budgets import Budgets
from harnessd.workflow.definition import REVISE, Phase
from harnessd.workflow.progress import PhaseRecord, WorkflowProgress

MAX_CRASHES_IN_A_ROW = 20


@dataclass(frozen=True)
class Start:
    """Start a phase."""

    phase: str
    attempt: int
    # A person asked for these checks.
    is_recheck: bool = False
    # Further read-only phases, which run at the same time.
    beside: tuple[str, ...] = ()
    # The failure that this phase is to repair, or the pass that was sent back.
    repairs: PhaseRecord | None = None


@dataclass(frozen=True)
class Ask:
    """Ask a person to answer the open questions or, if there is a `gate`, to approve what that phase made."""

    gate: str | None = None


@dataclass(frozen=True)
class Declined:
    """In this turn the agent gave up, or found nothing to change."""

    turn: PhaseRecord


@dataclass(frozen=True)
class Proved:
    """Every phase is done."""


@dataclass(frozen=True)
class Stop:
    """The run cannot go on by itself."""

    cause: Literal[
        "attempts", "time", "cost", "tokens", "same_tree", "no_repair", "retries", "resolutions", "crashes"
    ]
    failure: PhaseRecord | None = None


Step = Start | Ask | Declined | Proved | Stop


def next_step(
    progress: WorkflowProgress, budgets: Budgets, *, recheck: bool = False, is_accepted: bool = False
) -> Step:
    """The step to take now.

    With `recheck`, a person has asked for the checks. Production is part of the route once the work `is_accepted`.
    """
    crashes = takewhile(lambda record: record.status == "crashed", reversed(progress.history))
    if len(list(crashes)) >= MAX_CRASHES_IN_A_ROW:
        return Stop("crashes")
    attempt = _current_attempt(progress)
    if recheck:
        return Start(progress.workflow.proof, attempt, is_recheck=True)
    if progress.has_questions:
        return Ask()
    declining_turn = progress.declining_turn(budgets.fresh_after)
    if declining_turn:
        return Declined(declining_turn)
    step: Step = Start(progress.workflow.resolver, attempt)
    if not progress.has_untouched_conflicts:
        step = _next_on_route(progress, budgets, attempt, is_accepted)
    if _instruction_awaits_a_turn(progress, budgets.fresh_after) and not _leads_to_a_turn(progress, step):
        step = Start(REVISE, attempt + 1)
    if isinstance(step, Start):
        return _stop_for_budget(progress, budgets, step, attempt) or step
    return step


def phase_of(step: Step) -> str | None:
    """The phase that a step starts, or whose gate it asks about."""
    if isinstance(step, Start):
        return step.phase
    if isinstance(step, Ask):
        return step.gate
    if isinstance(step, Declined):
        return step.turn.name
    return None


def _current_attempt(progress: WorkflowProgress) -> int:
    """A turn that failed is repeated under the same number."""
    counted = (
        record.attempt
        for record in progress.finished
        if not (record.traits.changes_work and record.status == "failed")
    )
    return max(counted, default=1)


def _stop_for_budget(progress: WorkflowProgress, budgets: Budgets, step: Start, attempt: int) -> Stop | None:
    history = progress.history
    allowed = max(budgets.last_attempt(history), attempt)
    if progress.finished and progress.finished[-1].is_recheck:
        # A person who resumes after their own edits have failed is asking for a repair.
        allowed = max(allowed, attempt + 1)
    if step.attempt > allowed:
        return Stop("attempts", step.repairs)
    traits = progress.workflow.phase(step.phase).traits
    # What has been accepted is validated, however long it took to make.
    if budgets.time_left_s(history) <= 0 and not traits.needs_acceptance:
        return Stop("time")
    exhausted = budgets.exhausted(history)
    if exhausted and traits.is_agent_turn:
        return Stop(exhausted)
    return None


def _leads_to_a_turn(progress: WorkflowProgress, step: Step) -> bool:
    """Whether an agent will still work after this step, and so see a person's instruction."""
    name = phase_of(step)
    if name is None or name in progress.workflow.after_proof:
        return False
    if name == progress.workflow.resolver:
        # Conflict markers go first, but a failure can be left to the turn that takes up the instruction.
        return progress.has_untouched_conflicts
    return not progress.workflow.phase(name).traits.runs_checks


def _instruction_awaits_a_turn(progress: WorkflowProgress, instructed_after: int) -> bool:
    """Whether no turn has followed the latest instruction. A person who takes that turn over may finish it."""
    if not instructed_after:
        return False
    since = [record for record in progress.history if record.id > instructed_after]
    turns = [
        record for record in since if record.traits.changes_work and record.name != progress.workflow.resolver
    ]
    if not turns:
        return True
    if any(turn.status == "passed" for turn in turns):
        return False
    return not any(
        record.is_recheck and record.status == "passed" and record.id > turns[0].id for record in since
    )


def _next_on_route(progress: WorkflowProgress, budgets: Budgets, attempt: int, is_accepted: bool) -> Step:
    workflow = progress.workflow
    for name in workflow.route:
        phase = workflow.phases[name]
        failure = progress.failure(name)
        if failure and not phase.traits.is_agent_turn:
            return _after_failure(progress, budgets, failure, attempt)
        if not phase.traits.is_performed or (phase.traits.needs_acceptance and not is_accepted):
            continue
        if phase.second_reader and not _can_afford_second_reader(progress, budgets, phase):
            continue
        if not progress.is_done(name):
            return Start(name, attempt, beside=_parallel_phases(progress, name))
        if name == workflow.proof:
            improvement = _send_back(progress, budgets, attempt)
            if improvement:
                return improvement
        if progress.is_gated(name):
            return Ask(name)
    return Proved()


def _send_back(progress: WorkflowProgress, budgets: Budgets, attempt: int) -> Start | None:
    """The one turn in which the agent may put right what the proof found, if the run can afford it.

    Work that has passed is not failed for want of an attempt, or of the time to check it again.
    """
    passed = progress.pass_to_send_back(budgets.fresh_after)
    repair = progress.workflow.phases[progress.workflow.proof].repair
    if not passed or not repair or not progress.workflow.phase(repair).traits.changes_work:
        return None
    step = Start(repair, attempt + 1, repairs=passed)
    # Once that turn has begun, the worktree may no longer hold what passed.
    if any(record.traits.changes_work and record.id > passed.id for record in progress.history):
        return step
    time_left_s = budgets.time_left_s(progress.history)
    if _stop_for_budget(progress, budgets, step, attempt) or time_left_s < budgets.time_s / 2:
        return None
    return step


def _can_afford_second_reader(progress: WorkflowProgress, budgets: Budgets, phase: Phase) -> bool:
    """Work that has passed is not failed for want of the time or the money to read it again."""
    if budgets.time_left_s(progress.history) <= 0:
        return False
    return not (phase.traits.is_agent_turn and budgets.exhausted(progress.history))


def _parallel_phases(progress: WorkflowProgress, first: str) -> tuple[str, ...]:
    """The read-only phases that can run beside `first`, up to the next phase that must see or change the work."""
    workflow = progress.workflow
    if not workflow.phases[first].read_only:
        return ()
    position = workflow.route.index(first)
    settled = set(workflow.route[:position])
    ready = []
    for name in workflow.route[position + 1 :]:
        phase = workflow.phases[name]
        if phase.traits.changes_work or phase.traits.runs_checks:
            break
        if not settled.issuperset(phase.needs):
            continue
        if progress.is_done(name):
            if not progress.is_gated(name):
                settled.add(name)
        elif phase.read_only:
            ready.append(name)
    return tuple(ready[: workflow.max_parallel - 1])


def _after_failure(
    progress: WorkflowProgress, budgets: Budgets, failure: PhaseRecord, attempt: int
) -> Start | Stop:
    """The repair of a failed phase, or the reason why there is none."""
    phase = progress.workflow.phases[failure.name]
    if progress.is_fitting_to_update and (phase.traits.runs_checks or phase.second_reader):
        if progress.resolutions_spent >= budgets.resolutions:
            return Stop("resolutions", failure)
        return Start(progress.workflow.resolver, attempt, repairs=failure)
    if (
        (phase.traits.runs_checks or phase.second_reader)
        and not failure.is_recheck
        and _has_failed_before(progress, failure)
    ):
        return Stop("same_tree", failure)
    if not phase.repair:
        return Stop("no_repair", failure)
    retries = phase.retries
    if not progress.workflow.phase(phase.repair).read_only:
        attempt += 1
    elif retries is None:
        # A repair that only reads spends no attempt, so it needs a bound of its own.
        retries = budgets.attempts - 1
    if retries is not None and budgets.failures(progress.history, failure.name) > retries:
        return Stop("retries", failure)
    return Start(phase.repair, attempt, repairs=failure)


def _has_failed_before(progress: WorkflowProgress, failure: PhaseRecord) -> bool:
    """Whether the same phase has already failed on the same tree, with the same artifacts."""
    return any(
        (record.name, record.status, record.tree, record.basis)
        == (failure.name, "failed", failure.tree, failure.basis)
        for record in progress.finished
        if record is not failure
    )
