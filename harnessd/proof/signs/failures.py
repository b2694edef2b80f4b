"""What failed before the work passed, which tells what a suppression or an edited doctest was for. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from harness_protocol.projects import Evidence, Location
from harnessd.execution.symptoms import LOW_COVERAGE
from harnessd.execution.verdicts import CheckOutcome


@dataclass(frozen=True, kw_only=True)
class Failures:
    """The failures of the checks on the base, and in a run's earlier attempts."""

    # The lines that a check named when it failed with no failing test, as a linter or a type checker does.
    on_base: Sequence[Location] = ()
    earlier: Sequence[Location] = ()
    of_coverage: bool = False
    test_files: Collection[str | None] = ()  # those with a test that fails on the base

    @classmethod
    def of(cls, on_base: Mapping[str, CheckOutcome], earlier: Sequence[Evidence]) -> Self:
        failed = [outcome for outcome in on_base.values() if outcome.status != 0]
        faults = [outcome.other_fault for outcome in failed] + [evidence.reason for evidence in earlier]
        linted = [outcome for outcome in failed if not any(test.has_failed for test in outcome.tests)]
        return cls(
            on_base=[place for outcome in linted for place in outcome.output_locations],
            earlier=[place for evidence in earlier if not evidence.failures for place in evidence.locations],
            of_coverage=LOW_COVERAGE in faults,
            test_files={test.file for outcome in failed for test in outcome.tests if test.has_failed},
        )
