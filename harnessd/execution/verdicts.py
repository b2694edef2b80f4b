"""Turns what a check did into evidence. It is pure, so a stored outcome can be judged under another contract."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from harness_protocol.projects import Counts, Evidence, Location, RuntimeUsed
from harness_protocol.redaction import redact
from harnessd.config import shell_steps
from harnessd.config.project import Check
from harnessd.config.values import as_text
from harnessd.execution import excerpts, exit_statuses, locations
from harnessd.execution.junit import TestResult
from harnessd.execution.symptoms import NO_TESTS, STOPPED_EARLY

MAX_LISTED_TESTS = 1000


class Outcome(Struct, kw_only=True):
    """What one check did, before it is judged.

    `status` is None if the check was stopped at its timeout. `tries` counts this one. `runners` are the programs
    behind its command that have exit statuses of their own. If it could not start, `fix` may say what to do.
    """

    status: int | None
    ending: str
    duration_s: float
    log: str
    output_excerpt: str
    could_start: bool = True
    fix: str | None = None
    runners: list[str] = []
    ran_no_test: bool = False
    tests: list[TestResult] = []
    report_problem: str | None = None
    other_fault: str | None = None
    tries: int = 1
    failed_earlier: list[str] = []
    runtime: RuntimeUsed | None = None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    output_locations: list[Location] = []
    test_locations: dict[str, list[Location]] = {}

    @property
    def is_whole(self) -> bool:
        """Whether its report tells of every test."""
        return bool(self.tests) and self.other_fault != STOPPED_EARLY

    @property
    def is_conclusive(self) -> bool:
        """Whether it tells about the code, rather than about a machine that was not ready."""
        is_all_errors = bool(self.tests) and all(test.status == "errored" for test in self.tests)
        return self.could_start and self.status is not None and not self.report_problem and not is_all_errors


def judge(name: str, check: Check, outcome: Outcome, must_pass: Sequence[str] = ()) -> Evidence:
    """The caller binds the evidence to a tree."""
    tests = outcome.tests
    failed = [test for test in tests if test.has_failed]
    known = [test.id for test in failed if is_tolerated(test, check, must_pass)]
    new = [test for test in failed if not is_tolerated(test, check, must_pass)]
    reason = None if outcome.status == 0 else outcome.ending
    if outcome.report_problem:
        reason = f"{outcome.ending}, and its JUnit report {outcome.report_problem}"
    elif new:
        reason = f"{len(new)} of {len(tests)} tests failed"
    elif outcome.other_fault:
        reason = outcome.other_fault
    elif known and outcome.could_start and says_only_that_tests_failed(check, outcome):
        reason = None
    elif outcome.status == 0 and outcome.ran_no_test and not check.allow_no_tests:
        reason = NO_TESTS
    ran = sum(test.has_run for test in tests)
    is_flaky = not reason and outcome.tries > 1
    return Evidence(
        check=name,
        status="failed" if reason else "passed",
        command=command_of(check),
        exit_status=outcome.status,
        tests=Counts(passed=ran - len(failed), failed=len(failed), skipped=len(tests) - ran)
        if tests
        else None,
        duration_s=outcome.duration_s,
        log=outcome.log,
        reason=reason,
        excerpt=excerpts.from_tests(new) if new else outcome.output_excerpt if reason else None,
        failures=_capped(test.id for test in new),
        known_failures=_capped(known),
        flaky=is_flaky,
        flaky_tests=_capped(outcome.failed_earlier) if is_flaky else [],
        runtime=outcome.runtime,
        cpu_s=outcome.cpu_s,
        peak_memory_bytes=outcome.peak_memory_bytes,
        locations=_locations(outcome, new) if reason else [],
    )


def without_running(name: str, check: Check, status: str, reason: str | None = None) -> Evidence:
    return Evidence(check=name, status=status, command=command_of(check), reason=reason)


def command_of(check: Check) -> str:
    return redact(check.shell_line)


def is_tolerated(test: TestResult, check: Check, must_pass: Sequence[str]) -> bool:
    return is_listed(test, check, check.known_failures) and not is_listed(test, check, must_pass)


def is_listed(test: TestResult, check: Check, entries: Sequence[str]) -> bool:
    """An entry names a test, all its parameters, or a whole class, file or folder, from `cwd` or the root."""
    return any(
        known_as == entry or known_as.startswith((f"{entry}::", f"{entry}[", f"{entry}/", f"{entry} > "))
        for entry in (entry.removeprefix("./").removesuffix("/") for entry in entries)
        for known_as in (test.id, f"{check.cwd}/{test.id}")
    )


def named_tests(entry: str, checks: Mapping[str, Check], outcomes: Mapping[str, Outcome]) -> list[TestResult]:
    return [
        test
        for name, outcome in outcomes.items()
        for test in outcome.tests
        if is_listed(test, checks[name], [entry])
    ]


def fates(entries: Sequence[str], check: Check, outcome: Outcome) -> dict[str, str]:
    """Of the entries that name some of a check's tests. A failure counts here even if it is tolerated."""
    found = {entry: [test for test in outcome.tests if is_listed(test, check, [entry])] for entry in entries}
    return {
        entry: "failed"
        if any(test.has_failed for test in tests)
        else "passed"
        if any(test.has_run for test in tests)
        else "skipped"
        for entry, tests in found.items()
        if tests
    }


def says_only_that_tests_failed(check: Check, outcome: Outcome) -> bool:
    """Whether the exit status is the one that its runner gives for the failures in its report."""
    if shell_steps.step_that_sets_status(shell_steps.steps_of(as_text(check.run))):
        return False
    failures = sum(test.has_failed for test in outcome.tests)
    runners = [*outcome.runners, *exit_statuses.runners_in(as_text(check.run))]
    return failures > 0 and outcome.status in exit_statuses.for_failed_tests(runners, failures)


def _locations(outcome: Outcome, failures: Sequence[TestResult]) -> list[Location]:
    """Where tests have failed, the output is not asked: it tells of the tolerated ones too."""
    if not failures:
        return outcome.output_locations
    return locations.distinct(place for test in failures for place in outcome.test_locations.get(test.id, []))


def _capped(test_ids: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(test_ids))[:MAX_LISTED_TESTS]
