"""Decides a run's next step from its workflow and its recorded history. It is pure, so recovery is no
different from going on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from harnessd.runs.workflow import REVISE, Workflow

MAX_CRASHES_IN_A_ROW = 20


class PhaseRecord(Struct, kw_only=True):
    """One attempt of a phase. An agent's turn has `passed` once it is over, since only checks judge it."""

    id: int
    name: str
    kind: str
    attempt: int
    contract_hash: str
    status: Literal["running", "passed", "failed", "interrupted", "crashed"]
    is_recheck: bool = False
    tree: str | None = None
    problem: str | None = None
    duration_s: float = 0.0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    session: str | None = None
    agent: str | None = None
    failure: str | None = None
    resets_at: float | None = None
    answer: str | None = None
    output: str | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in ("passed", "failed")


@dataclass(frozen=True)
class Budgets:
    """They start afresh with each instruction of a person's, which came after the phase `fresh_after`."""

    attempts: int
    time_s: float
    cost_usd: float | None
    fresh_after: int = 0
    tokens: int | None = None

    def last_attempt(self, history: Sequence[PhaseRecord]) -> int:
        earlier = (r.attempt for r in history if r.id <= self.fresh_after and r.is_finished)
        return max(earlier, default=0) + self.attempts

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
    phase: str
    attempt: int
    is_recheck: bool = False


@dataclass(frozen=True)
class Proved:
    pass


@dataclass(frozen=True)
class Stop:
    cause: Literal["attempts", "time", "cost", "tokens", "same_tree", "no_repair", "crashes"]


def next_step(
    workflow: Workflow, budgets: Budgets, history: Sequence[PhaseRecord], contract_hash: str, recheck: bool
) -> Start | Proved | Stop:
    if (
        len(list(takewhile(lambda record: record.status == "crashed", reversed(history))))
        >= MAX_CRASHES_IN_A_ROW
    ):
        return Stop("crashes")
    route = workflow.route()
    # A new revision of the contract voids what the checks said, but not the work that was done.
    finished = [
        r for r in history if r.is_finished and (r.kind == "agent" or r.contract_hash == contract_hash)
    ]
    attempt = max((record.attempt for record in finished), default=1)
    if recheck:
        return Start(route[-1], attempt, is_recheck=True)
    is_proved = bool(finished) and finished[-1].name == route[-1] and finished[-1].status == "passed"
    step = Proved() if is_proved else _along(route, workflow, finished, attempt)
    is_turn_next = isinstance(step, Start) and workflow.phase(step.phase).kind == "agent"
    if _is_unheard(history, budgets.fresh_after) and not is_turn_next:
        step = Start(REVISE, attempt + 1)
    if not isinstance(step, Start):
        return step
    # A person who resumes after their own edits have failed is asking for a repair.
    if step.attempt > max(
        budgets.last_attempt(history), attempt + bool(finished and finished[-1].is_recheck)
    ):
        return Stop("attempts")
    if budgets.time_left_s(history) <= 0:
        return Stop("time")
    if workflow.phase(step.phase).kind == "agent" and (budget := budgets.exhausted(history)):
        return Stop(budget)
    return step


def _is_unheard(history: Sequence[PhaseRecord], instructed_after: int) -> bool:
    """Whether the latest instruction awaits a turn. A person who takes that turn over may finish it."""
    since = [record for record in history if record.id > instructed_after]
    turns = [record for record in since if record.kind == "agent"]
    is_done_by_hand = any(
        r.is_recheck and r.status == "passed" and turns and r.id > turns[0].id for r in since
    )
    return bool(instructed_after) and not is_done_by_hand and not any(turn.is_finished for turn in turns)


def _along(route: list[str], workflow: Workflow, finished: list[PhaseRecord], attempt: int) -> Start | Stop:
    latest = {record.name: record for record in finished}
    name = next((name for name in route if name not in latest or latest[name].status == "failed"), route[-1])
    failure = latest.get(name)
    if failure is None or any(record.kind == "agent" and record.id > failure.id for record in finished):
        return Start(name, attempt)
    same_failures = [
        r for r in finished if r.name == name and r.status == "failed" and r.tree == failure.tree
    ]
    if not failure.is_recheck and len(same_failures) > 1:
        return Stop("same_tree")
    repair = workflow.phases[name].repair
    return Start(repair, attempt + 1) if repair else Stop("no_repair")
