"""Decides a run's next step from its workflow and its recorded history. It is pure, so recovery is no
different from going on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from harnessd.workflow.definition import REVISE
from harnessd.workflow.progress import PhaseRecord, WorkflowProgress

MAX_CRASHES_IN_A_ROW = 20


@dataclass(frozen=True)
class Budgets:
    """They start afresh with each instruction of a person's, which came after the phase `fresh_after`.

    The phases in `self_funded` have retries of their own, so their repairs spend none of `attempts`.
    """

    attempts: int
    time_s: float
    cost_usd: float | None
    fresh_after: int = 0
    tokens: int | None = None
    self_funded: Collection[str] = ()

    def last_attempt(self, history: Sequence[PhaseRecord]) -> int:
        earlier = (r.attempt for r in history if r.id <= self.fresh_after and r.is_finished)
        own = sum(self.failures(history, name) for name in self.self_funded)
        return max(earlier, default=0) + self.attempts + own

    def failures(self, history: Sequence[PhaseRecord], name: str) -> int:
        return sum(r.name == name and r.status == "failed" for r in history if r.id > self.fresh_after)

    def time_left_s(self, history: Sequence[PhaseRecord]) -> float:
        return self.time_s - sum(
            r.duration_s for r in history if r.id > self.fresh_after and not r.is_recheck
        )

    def cost_left_usd(self, history: Sequence[PhaseRecord]) -> float | None:
        spent_usd = sum(record.cost_usd or 0 for record in history if record.id > self.fresh_after)
        return None if self.cost_usd is None else self.cost_usd - spent_usd

    def tokens_left(self, history: Sequence[PhaseRecord]) -> int | None:
        spent = sum(
            (r.input_tokens or 0) + (r.output_tokens or 0) for r in history if r.id > self.fresh_after
        )
        return None if self.tokens is None else self.tokens - spent

    def exhausted(self, history: Sequence[PhaseRecord]) -> Literal["cost", "tokens"] | None:
        """The budget that leaves an agent nothing to spend."""
        cost_usd, tokens = self.cost_left_usd(history), self.tokens_left(history)
        if cost_usd is not None and cost_usd <= 0:
            return "cost"
        return "tokens" if tokens is not None and tokens <= 0 else None


@dataclass(frozen=True)
class Start:
    """The read-only phases in `beside` run at the same time. `mends` is the failure that a repair is for."""

    phase: str
    attempt: int
    is_recheck: bool = False
    beside: tuple[str, ...] = ()
    mends: PhaseRecord | None = None


@dataclass(frozen=True)
class Ask:
    """A person must answer the open questions or, if there is a `gate`, approve what that phase has made."""

    gate: str | None = None


@dataclass(frozen=True)
class Proved:
    pass


@dataclass(frozen=True)
class Stop:
    cause: Literal["attempts", "time", "cost", "tokens", "same_tree", "no_repair", "retries", "crashes"]
    failure: PhaseRecord | None = None


Step = Start | Ask | Proved | Stop


def next_step(
    progress: WorkflowProgress, budgets: Budgets, *, recheck: bool = False, is_accepted: bool = False
) -> Step:
    """Production is part of the route only once the work `is_accepted`."""
    workflow, history = progress.workflow, progress.history
    if len(list(takewhile(lambda r: r.status == "crashed", reversed(history)))) >= MAX_CRASHES_IN_A_ROW:
        return Stop("crashes")
    attempt = max(
        (r.attempt for r in progress.finished if (r.kind, r.status) != ("agent", "failed")), default=1
    )
    if recheck:
        return Start(workflow.proof, attempt, is_recheck=True)
    if progress.has_questions:
        return Ask()
    step = _along(progress, budgets, attempt, is_accepted)
    if _is_unheard(history, budgets.fresh_after) and not _leads_to_a_turn(progress, step):
        step = Start(REVISE, attempt + 1)
    if not isinstance(step, Start):
        return step
    # A person who resumes after their own edits have failed is asking for a repair.
    is_asked_for = bool(progress.finished and progress.finished[-1].is_recheck)
    if step.attempt > max(budgets.last_attempt(history), attempt + is_asked_for):
        return Stop("attempts", step.mends)
    # What has been accepted is validated, however long it took to make.
    if budgets.time_left_s(history) <= 0 and workflow.phase(step.phase).kind != "production":
        return Stop("time")
    if workflow.phase(step.phase).kind == "agent" and (budget := budgets.exhausted(history)):
        return Stop(budget)
    return step


def _leads_to_a_turn(progress: WorkflowProgress, step: Step) -> bool:
    workflow = progress.workflow
    name = step.phase if isinstance(step, Start) else step.gate if isinstance(step, Ask) else None
    return bool(name and name not in workflow.judges and workflow.phase(name).kind != "checks")


def _is_unheard(history: Sequence[PhaseRecord], instructed_after: int) -> bool:
    """Whether the latest instruction awaits a turn. A person who takes that turn over may finish it."""
    since = [record for record in history if record.id > instructed_after]
    turns = [record for record in since if record.kind == "agent"]
    is_done_by_hand = any(
        r.is_recheck and r.status == "passed" and turns and r.id > turns[0].id for r in since
    )
    return (
        bool(instructed_after) and not is_done_by_hand and not any(turn.status == "passed" for turn in turns)
    )


def _along(progress: WorkflowProgress, budgets: Budgets, attempt: int, is_accepted: bool) -> Step:
    workflow = progress.workflow
    for name in workflow.route:
        phase, failure = workflow.phases[name], progress.failure(name)
        if failure and phase.kind != "agent":
            return _after_failure(progress, budgets, failure, attempt)
        if phase.kind in ("qa", "learn") or (phase.kind == "production" and not is_accepted):
            continue
        if not progress.is_done(name):
            return Start(name, attempt, beside=_beside(progress, name) if phase.read_only else ())
        if progress.is_gated(name):
            return Ask(name)
    return Proved()


def _beside(progress: WorkflowProgress, first: str) -> tuple[str, ...]:
    """The read-only phases that wait for nothing, up to the next one that must see or change the work."""
    workflow, ready = progress.workflow, []
    settled = set(workflow.route[: workflow.route.index(first)])
    for name in workflow.route[workflow.route.index(first) + 1 :]:
        phase = workflow.phases[name]
        if phase.role in ("agent", "checks"):
            break
        if settled >= set(phase.needs):
            if not progress.is_done(name):
                ready += [name] if phase.read_only else []
            elif not progress.is_gated(name):
                settled.add(name)
    return tuple(ready[: workflow.max_parallel - 1])


def _after_failure(
    progress: WorkflowProgress, budgets: Budgets, failure: PhaseRecord, attempt: int
) -> Start | Stop:
    phase = progress.workflow.phases[failure.name]
    alike = (failure.name, "failed", failure.tree, failure.basis)
    same = [r for r in progress.finished if (r.name, r.status, r.tree, r.basis) == alike]
    if phase.kind == "checks" and not failure.is_recheck and len(same) > 1:
        return Stop("same_tree", failure)
    if not phase.repair:
        return Stop("no_repair", failure)
    repair = progress.workflow.phase(phase.repair)
    # A repair that only reads spends no attempt, so it always has a bound of its own.
    retries = budgets.attempts - 1 if phase.retries is None and repair.read_only else phase.retries
    if retries is not None and budgets.failures(progress.history, failure.name) > retries:
        return Stop("retries", failure)
    return Start(phase.repair, attempt + (not repair.read_only), mends=failure)
