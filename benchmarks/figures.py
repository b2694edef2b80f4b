"""A measured figure, and the way that rivals are measured."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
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
        return self.value / self.at_least if self.at_least else (self.at_most or 0) / (self.value or 1e-9)

    @property
    def result(self) -> str:
        return f"{self.value:.3g}{self.unit}"

    @property
    def target(self) -> str:
        bound = self.at_least or self.at_most
        return f"at {'least' if self.at_least else 'most'} {bound:g}{self.unit}" if bound else ""

    def row(self) -> str:
        verdict = ("met" if self.is_met else "**missed**") if self.target else ""
        detail = f" ({self.detail})" if self.detail else ""
        return f"| {self.measure} | {self.result}{detail} | {self.target} | {verdict} |"


def medians(rounds: int, *rivals: Callable[[], float]) -> list[float]:
    """The rivals take turns, so that a change in the machine's load falls on all of them alike."""
    samples = [[rival() for rival in rivals] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def p95(samples: list[float]) -> float:
    return statistics.quantiles(samples, n=20)[-1]
