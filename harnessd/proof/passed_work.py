"""What an inspection is given."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harness_protocol.projects import Evidence
from harnessd.execution.verdicts import CheckOutcome
from harnessd.git.repository import Change, Saved

# Is told which slow step begins, and a sentence that says so.
OnStep = Callable[[Literal["tests.replayed", "tests.tried", "tests.measured"], str], Awaitable[object]]


@dataclass(frozen=True)
class PassedWork:
    """A commit on which the checks have passed."""

    saved: Saved
    changes: Sequence[Change]  # from the base
    outcomes: Mapping[str, CheckOutcome]  # by the names of the checks
    must_pass: Sequence[str] = ()
    # All that a person has asked for: the task, their instructions and answers, and the criteria.
    task: str = ""
    hidden_losses: Sequence[str] = ()  # the hidden checks that have lost a test, which `outcomes` cannot show
    earlier_evidence: Sequence[Evidence] = ()  # the failures of the run's earlier attempts
    hook_paths: Collection[str] = ()  # the changed files that would alter what a git hook does
