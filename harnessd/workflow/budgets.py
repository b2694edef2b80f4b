"""What a run may spend, and how much of that is left. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from harnessd.workflow.progress import PhaseRecord


@dataclass(frozen=True)
class Budgets:
    """A run's limits of attempts, time, cost and tokens. They start afresh with each instruction of a person's."""

    attempts: int
    time_s: float
    cost_usd: float | None
    # The id of the last phase record before the latest instruction.
    fresh_after: int = 0
    tokens: int | None = None
    # The phases that have retries of their own, so that their repairs spend none of `attempts`.
    self_funded: Collection[str] = ()
    # The most turns for fitting proved work to one update. They spend none of `attempts`.
    resolutions: int = 3
    # The time starts afresh after this phase record too: proved work does not fail because its target has moved.
    time_fresh_after: int = 0

    def last_attempt(self, history: Sequence[PhaseRecord]) -> int:
        """The number of the last attempt that the run may make."""
        earlier = (
            record.attempt for record in history if record.id <= self.fresh_after and record.is_finished
        )
        free_repairs = sum(self.failures(history, name) for name in self.self_funded)
        return max(earlier, default=0) + self.attempts + free_repairs

    def failures(self, history: Sequence[PhaseRecord], name: str) -> int:
        """How often a phase has failed since the latest instruction."""
        return sum(
            1 for record in self._counted(history) if record.name == name and record.status == "failed"
        )

    def time_left_s(self, history: Sequence[PhaseRecord]) -> float:
        """Checks that a person asked for spend none of it."""
        return self.time_s - sum(
            record.duration_s
            for record in self._counted(history)
            if record.id > self.time_fresh_after and not record.is_recheck
        )

    def cost_left_usd(self, history: Sequence[PhaseRecord]) -> float | None:
        if self.cost_usd is None:
            return None
        return self.cost_usd - sum(record.cost_usd or 0 for record in self._counted(history))

    def tokens_left(self, history: Sequence[PhaseRecord]) -> int | None:
        if self.tokens is None:
            return None
        spent = (
            (record.input_tokens or 0) + (record.output_tokens or 0) for record in self._counted(history)
        )
        return self.tokens - sum(spent)

    def exhausted(self, history: Sequence[PhaseRecord]) -> Literal["cost", "tokens"] | None:
        """The budget that leaves an agent nothing to spend, if any."""
        cost_usd = self.cost_left_usd(history)
        if cost_usd is not None and cost_usd <= 0:
            return "cost"
        tokens = self.tokens_left(history)
        if tokens is not None and tokens <= 0:
            return "tokens"
        return None

    def _counted(self, history: Sequence[PhaseRecord]) -> list[PhaseRecord]:
        return [record for record in history if record.id > self.fresh_after]
