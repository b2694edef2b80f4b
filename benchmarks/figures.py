"""A measured figure with its target, and the statistics that the benchmarks share."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One result. `at_least` or `at_most` is its target, if it has one."""

    measure: str
    value: float
    unit: str
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or self.value)

    @property
    def margin(self) -> float:
        """How many times better than its target it is."""
        if self.at_least:
            return self.value / self.at_least
        return (self.at_most or 0) / (self.value or 1e-9)

    @property
    def result(self) -> str:
        return f"{self.value:.3g}{self.unit}"

    @property
    def target(self) -> str:
        if self.at_least:
            return f"at least {self.at_least:g}{self.unit}"
        if self.at_most:
            return f"at most {self.at_most:g}{self.unit}"
        return ""

    def row(self) -> str:
        """Format the figure as a row of a Markdown table."""
        verdict = ""
        if self.target:
            verdict = "met" if self.is_met else "**missed**"
        result = self.result
        if self.detail:
            result += f" ({self.detail})"
        return f"| {self.measure} | {result} | {self.target} | {verdict} |"


def medians(rounds: int, *rivals: Callable[[], float]) -> list[float]:
    """Return each rival's median result. They take turns, so that a change in the machine's load affects all alike."""
    samples = [[rival() for rival in rivals] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def p95(samples: list[float]) -> float:
    return statistics.quantiles(samples, n=20)[-1]
