"""Turns what a check did into evidence. It is pure, so a stored outcome can be judged under another contract."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from harness_protocol.projects import Counts, Evidence, Location, MachineLoad, Refusal, RuntimeUsed
from harness_protocol.redaction import redact
from harnessd.config import shell_steps
from harnessd.config.project import Check
from harnessd.config.values import as_text
from harnessd.execution import excerpts, exit_statuses, locations
from harnessd.execution.junit import TestResult
from harnessd.execution.symptoms import NO_TESTS, STOPPED_EARLY

MAX_LISTED_TESTS = 1000
# Part of the key of a cached outcome. Raise it when the same check would now give other tests, or other ids.
OUTCOME_VERSION = 2
HIDDEN_COMMAND = "(hidden)"


class Sighting(NamedTuple):
    """A note of a watcher's, as `runners/watching.py` describes it."""

    kind: str
    statement: str
    file: str
    test: str


class CheckOutcome(Struct, kw_only=True):
    """What one check did, before it is judged. Those of a base are stored as JSON."""

    status: int | None  # None if it was stopped at its timeout
    ending: str  # how it ended, in words that can follow its name
    duration_s: float
    log: str
    output_excerpt: str
    could_start: bool = True
    fix: str | None = None  # what a person can do, if it could not start
    refusals: list[Refusal] = []  # what the sandbox kept from it, if that is why it could not
    runners: list[str] = []  # the programs behind its command that have exit statuses of their own
    ran_no_test: bool = False
    tests: list[TestResult] = []
    report_problem: str | None = None  # why its JUnit report cannot be used
    other_fault: str | None = None  # a reason to fail besides its tests, such as low coverage
    tries: int = 1  # this one included
    failed_earlier: list[str] = []  # the tests that failed in earlier tries
    runtime: RuntimeUsed | None = None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    load: MachineLoad | None = None
    output_locations: list[Location] = []
    mentions: dict[str, int] = {}  # how often its output names each file, if only new problems count
    test_locations: dict[str, list[Location]] = {}
    sightings: list[Sighting] = []  # if it was watched

    @property
    def is_whole(self) -> bool:
        """Whether its report tells of every test."""
        return bool(self.tests) and self.other_fault != STOPPED_EARLY

    @property
    def is_conclusive(self) -> bool:
        """Whether it tells about the code, rather than about a machine that was not ready."""
        is_all_errors = bool(self.tests) and all(test.status == "errored" for test in self.tests)
        return self.could_start and self.status is not None and not self.report_problem and not is_all_errors


def judge(name: str, check: Check, outcome: CheckOutcome, must_pass: Sequence[str] = ()) -> Evidence:
    """Say whether a check has passed, and why not. The caller binds the evidence to a tree, and conceals it."""
    failed = [test for test in outcome.tests if test.has_failed]
    tolerated = [test for test in failed if is_tolerated(test, check, must_pass)]
    failures = [test for test in failed if not is_tolerated(test, check, must_pass)]
    reason = _reason_to_fail(check, outcome, failures, tolerated)
    evidence = Evidence(
        check=name,
        status="passed",
        command=redact(check.shell_line),
        hidden=bool(check.hidden),
        exit_status=outcome.status,
        tests=_count(outcome.tests),
        duration_s=outcome.duration_s,
        log=outcome.log,
        failures=_capped(test.id for test in failures),
        known_failures=_capped(test.id for test in tolerated),
        runtime=outcome.runtime,
        cpu_s=outcome.cpu_s,
        peak_memory_bytes=outcome.peak_memory_bytes,
        load=outcome.load,
    )
    if reason:
        evidence.status = "failed"
        evidence.reason = reason
        evidence.excerpt = excerpts.from_tests(failures) if failures else outcome.output_excerpt
        evidence.refusals = outcome.refusals
        evidence.locations = _locations(outcome, failures)
    elif outcome.tries > 1:
        evidence.flaky = True
        evidence.flaky_tests = _capped(outcome.failed_earlier)
    return evidence


def _reason_to_fail(
    check: Check, outcome: CheckOutcome, failures: Sequence[TestResult], tolerated: Sequence[TestResult]
) -> str | None:
    if outcome.report_problem:
        return f"{outcome.ending}, and its JUnit report {outcome.report_problem}"
    if failures:
        return f"{len(failures)} of {len(outcome.tests)} tests failed"
    if outcome.other_fault:
        return outcome.other_fault
    if tolerated and outcome.could_start and says_only_that_tests_failed(check, outcome):
        return None
    if outcome.status != 0:
        return outcome.ending
    if outcome.ran_no_test and not check.allow_no_tests:
        return NO_TESTS
    return None


def _count(tests: Sequence[TestResult]) -> Counts | None:
    if not tests:
        return None
    ran = len([test for test in tests if test.has_run])
    failed = len([test for test in tests if test.has_failed])
    return Counts(passed=ran - failed, failed=failed, skipped=len(tests) - ran)


def without_running(name: str, check: Check, status: str, reason: str | None = None) -> Evidence:
    """Make the evidence for a check that was not run."""
    return Evidence(
        check=name, status=status, command=command_of(check), reason=reason, hidden=bool(check.hidden)
    )


def command_of(check: Check) -> str:
    """Return a check's command as anyone may see it."""
    return HIDDEN_COMMAND if check.hidden else redact(check.shell_line)


def is_tolerated(test: TestResult, check: Check, must_pass: Sequence[str]) -> bool:
    """Return whether `known_failures` excuses a test. It excuses none that must pass."""
    return is_listed(test, check, check.known_failures) and not is_listed(test, check, must_pass)


def is_listed(test: TestResult, check: Check, entries: Sequence[str]) -> bool:
    """Return whether any of the entries names a test.

    An entry names a test, all its parameters, or a whole class, file or folder, from the check's `cwd` or the root.
    """
    return any(
        known_as == entry or known_as.startswith((f"{entry}::", f"{entry}[", f"{entry}/", f"{entry} > "))
        for entry in (entry.removeprefix("./").removesuffix("/") for entry in entries)
        for known_as in (test.id, f"{check.cwd}/{test.id}", test.file or test.id)
    )


def named_tests(
    entry: str, checks: Mapping[str, Check], outcomes: Mapping[str, CheckOutcome]
) -> list[TestResult]:
    """List the tests that an entry names, in any check."""
    return [
        test
        for name, outcome in outcomes.items()
        for test in outcome.tests
        if is_listed(test, checks[name], [entry])
    ]


def fates(entries: Sequence[str], check: Check, outcome: CheckOutcome) -> dict[str, str]:
    """Say how each entry fared that names some of a check's tests. A failure counts even if it is tolerated."""
    found = {}
    for entry in entries:
        tests = [test for test in outcome.tests if is_listed(test, check, [entry])]
        if any(test.has_failed for test in tests):
            found[entry] = "failed"
        elif any(test.has_run for test in tests):
            found[entry] = "passed"
        elif tests:
            found[entry] = "skipped"
    return found


def says_only_that_tests_failed(check: Check, outcome: CheckOutcome) -> bool:
    """Return whether the exit status is the one that the check's runner gives for the failures in its report."""
    if shell_steps.step_that_sets_status(shell_steps.split_steps(as_text(check.run))):
        return False
    failures = len([test for test in outcome.tests if test.has_failed])
    runners = [*outcome.runners, *exit_statuses.runners_in(as_text(check.run))]
    return failures > 0 and outcome.status in exit_statuses.for_failed_tests(runners, failures)


def _locations(outcome: CheckOutcome, failures: Sequence[TestResult]) -> list[Location]:
    """List the places of a failure. If tests failed, the output is not used: it tells of the tolerated ones too."""
    if not failures:
        return outcome.output_locations
    return locations.distinct(place for test in failures for place in outcome.test_locations.get(test.id, []))


def _capped(test_ids: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(test_ids))[:MAX_LISTED_TESTS]
