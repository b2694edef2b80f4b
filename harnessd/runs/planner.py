"""Decides a run's next step from its workflow and its recorded history. It is pure, so recovery is no
different from going on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from harnessd.runs.workflow import Workflow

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

    @property
    def is_finished(self) -> bool:
        return self.status in ("passed", "failed")


@dataclass(frozen=True)
class Budgets:
    attempts: int
    time_s: float
    cost_usd: float | None

    def time_left_s(self, history: Sequence[PhaseRecord]) -> float:
        return self.time_s - sum(record.duration_s for record in history if not record.is_recheck)

    def cost_left_usd(self, history: Sequence[PhaseRecord]) -> float | None:
        return (
            None if self.cost_usd is None else self.cost_usd - sum(record.cost_usd or 0 for record in history)
        )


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
    cause: Literal["attempts", "time", "cost", "same_tree", "no_repair", "crashes"]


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
    if finished and finished[-1].name == route[-1] and finished[-1].status == "passed":
        return Proved()

    step = _along(route, workflow, finished, attempt)
    if isinstance(step, Stop):
        return step
    cost_left_usd = budgets.cost_left_usd(history)
    if step.attempt > max(budgets.attempts, attempt):
        return Stop("attempts")
    if budgets.time_left_s(history) <= 0:
        return Stop("time")
    if workflow.phases[step.phase].kind == "agent" and cost_left_usd is not None and cost_left_usd <= 0:
        return Stop("cost")
    return step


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
