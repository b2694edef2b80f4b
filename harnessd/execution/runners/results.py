"""What is read from a test runner."""

from dataclasses import dataclass, field

from harnessd.execution.junit import TestResult


@dataclass
class Results:
    """The tests of one or more runs of a runner."""

    tests: list[TestResult] = field(default_factory=list)
    is_cut_short: bool = False  # whether a runner stopped before its last test
    runners: list[str] = field(default_factory=list)  # the names of those that are known to have run

    def add(self, other: "Results") -> None:
        self.tests += other.tests
        self.is_cut_short |= other.is_cut_short
        self.runners += other.runners
