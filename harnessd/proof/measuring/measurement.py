"""What measuring a change finds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.syntax.mutations import Mutation
from harnessd.syntax.probes import ParsedFile

# A mutant has `crashed` if only new tests fail on it, and by no assertion: a test that checks nothing would too. It is
# `unjudged` if it did not compile or load, hung, or could not be given to all of its tests.
Fate = Literal["killed", "survived", "crashed", "unjudged"]


class Witness(NamedTuple):
    """A test, or a whole check that names no tests."""

    check: str
    test: str | None = None

    @property
    def name(self) -> str:
        return self.test or self.check


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What is to be measured."""

    targets: Sequence[ChangedStatement]
    # Unchanged files beside the changed ones. If tests load these, they could have loaded a changed one too.
    neighbours: Sequence[ParsedFile]
    outcomes: Mapping[str, CheckOutcome]  # of the checks that run tests, on the work
    new_tests: Collection[Witness]
    repaired_tests: Collection[Witness]
    changed_tests: Collection[str]  # the files
    spent_s: float  # of the receipt's time, before the measurement


@dataclass
class ReachingTests:
    """The tests of one check that run a statement."""

    tests: set[TestResult] = field(default_factory=set)  # some of which are only known to load its file
    named: set[TestResult] = field(default_factory=set)  # those of them that a probe has named
    has_others: bool = False  # whether it also ran where the probe could tell no test


@dataclass(frozen=True)
class Mutant:
    """A mutation of a changed statement, and what the tests made of it."""

    target: ChangedStatement
    mutation: Mutation
    fate: Fate
    killers: tuple[Witness, ...] = ()


@dataclass
class Measurement:
    """All that is known of a change's statements. One that is neither reached nor unreached is unmeasured."""

    targets: list[ChangedStatement] = field(default_factory=list)
    reached: dict[ChangedStatement, dict[str, ReachingTests]] = field(
        default_factory=dict
    )  # by the names of the checks
    unreached: list[ChangedStatement] = field(default_factory=list)
    # The files that the tests load, and the folders from which they load some file.
    loaded_files: set[str] = field(default_factory=set)
    loaded_folders: set[str] = field(default_factory=set)
    mutants: list[Mutant] = field(default_factory=list)
    failing_alone: list[Witness] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # sentences that say what could not be measured
