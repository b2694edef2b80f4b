"""Decides what the run of a check says of a mutant. Pure."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from harnessd.execution import summaries
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.measuring.measurement import Fate
from harnessd.proof.tampering.reported_tests import function_of

# What a compiler, a type checker or a linter prints.
_OBJECTION = re.compile(
    r"error TS\d+|could not compile|error\[E\d+\]|\[(?:build|setup) failed\]|SyntaxError"
    r"|\.pyi?:\d+:(?:\d+:)? (?:error|[A-Z]+\d+)"
    r"|\d+ problems? \(|(?i:would reformat)|Code style issues|^Diff in |^Found \d+ errors?",
    re.MULTILINE,
)
_ASSERTION = re.compile(
    r"Assertion\w*Error|^E +(?:assert |Failed: )|ERR_ASSERTION|\bexpect\(.*\)\.|assertion.* failed|did not panic",
    re.MULTILINE,
)
_CRASH = re.compile(
    r"\b[A-Z]\w*(?:Error|Exception)\b|StopIteration|^panic: |index out of|attempt to \w+|called `\w+::unwrap",
    re.MULTILINE,
)
_LAST_ERROR = re.compile(r"^E +(?!Assertion)[\w.]+(?:Error|Exception): ", re.MULTILINE)


def judge_tests(
    outcome: CheckOutcome, wanted: Sequence[TestResult], passing: Collection[str], new: Collection[str]
) -> tuple[Fate, list[TestResult]]:
    """Judge a run by its tests, and list those that failed through the mutant.

    `wanted` are those that were meant to run, as they fared on the work. The others are names of functions: `passing`
    ones pass on the work every time, and `new` ones are the change's own.
    """
    results = [test for test in outcome.tests if not test.is_whole_file]
    failed = [test for test in results if test.has_failed and function_of(test) in passing]
    killers = [
        test
        for test in failed
        if not _OBJECTION.search(test.detail) and not (function_of(test) in new and _is_crash(test.detail))
    ]
    if killers:
        return "killed", killers
    if failed:
        return "crashed", []
    passed = Counter(function_of(test) for test in results if test.status == "passed")
    expected = Counter(function_of(test) for test in wanted if test.status == "passed")
    if expected and passed >= expected:
        return "survived", []
    return "unjudged", []


def judge_output(outcome: CheckOutcome, *, was_seen_running: bool, has_new_tests: bool) -> Fate:
    """Judge the run of a check that names no tests."""
    output = outcome.output_excerpt
    if outcome.status == 0:
        return "survived"
    if outcome.other_fault or not outcome.could_start or _OBJECTION.search(output):
        return "unjudged"
    if not was_seen_running and not summaries.says_a_test_failed(output):
        return "unjudged"
    if has_new_tests and _is_crash(output):
        return "crashed"
    return "killed"


def passing_functions(outcome: CheckOutcome) -> set[str]:
    """Name the functions of which some case passed, and none failed in any try."""
    flaky = set(outcome.failed_earlier)
    passed = {function_of(test) for test in outcome.tests if test.status == "passed"}
    return passed - {function_of(test) for test in outcome.tests if test.has_failed or test.id in flaky}


def _is_crash(failure: str) -> bool:
    # pytest quotes the test's source, with its assertions, above the error.
    if _LAST_ERROR.search(failure) and "AssertionError" not in failure:
        return True
    return bool(_CRASH.search(failure)) and not _ASSERTION.search(failure)
