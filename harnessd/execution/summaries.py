"""Reads the summaries that test runners print, to see whether any test ran. Pure.

Most runners exit with 0 when they find no test, or skip them all.
"""

import re

from harnessd.execution import excerpts

_SOME = r"[1-9]\d*"
# For each runner: what it prints when no test ran, and what it prints when one did. Both match from a line's start.
_SUMMARIES = {
    "cargo": (r"test result: ok\. 0 passed", rf"test result: \w+\. {_SOME} passed"),
    "nextest": (r"Summary \[.*\] 0 tests run", rf"Summary \[.*\] {_SOME} tests? run"),
    "go": (r"(?:\?|ok) +\t\S+\t.*\[no test", r"ok +\t\S+\t(?!.*\[no tests to run\])"),
    "gotestsum": (r"DONE 0 tests", rf"DONE {_SOME} tests?"),
    "unittest": (
        r"Ran 0 tests in |Ran (?P<all>\d+) tests? in \S+\s+OK \(skipped=(?P=all)\)",
        rf"Ran (?P<ran>{_SOME}) tests? in \S+(?!\S)(?!\s+OK \(skipped=(?P=ran)\))",
    ),
    "pytest": (
        r"=* ?(?:no tests ran|(?:\d+ (?:skipped|deselected|warnings?|tests? collected),? )+)\s?in \d",
        rf"=* ?(?:\d+ \w+, )*{_SOME} (?:passed|failed|xfailed|xpassed)\b",
    ),
    "jest, vitest": (
        r"No (?:tests|test files) found|Tests:? +\d+ (?:skipped|todo)\b|Tests:? +(?:0 total|no tests)",
        rf"Tests:? .*\b{_SOME} (?:passed|failed)",
    ),
    "mocha, bun": (r"0 pass(?:ing \(|$)", rf"{_SOME} (?:pass|fail)(?:ing\b|$)"),
    "node:test, TAP": (
        r"[#\u2139] pass +0$|1\.\.0\b",
        rf"[#\u2139] pass +{_SOME}|ok \d+(?!\d|.*# *(?i:skip|todo))",
    ),
    "workspaces": (
        r"No projects matched the filters|None of the selected packages has a \"test\" script"
        r"|No tasks were executed",
        r"Tasks: +[1-9]",
    ),
    "RSpec, minitest, ExUnit, jasmine": (
        r"0 (?:examples|runs|tests|specs), 0 |No specs found|There are no tests to run",
        rf"{_SOME} (?:example|run|test|doctest|spec)s?, ",
    ),
    "Maven, PHPUnit": (
        r"(?:\[\w+\] )?(?:No tests to run|Tests are skipped|Tests run: 0,|No tests executed!)",
        rf"(?:\[\w+\] )?Tests run: {_SOME}|OK \({_SOME} test|Tests: {_SOME}, ",
    ),
    "CTest, .NET": (r"No tests were found!|No test (?:is available|matches)", r"\d+% tests passed|Passed! "),
}
# A workspace's tool puts the package's name before each line, as in "packages/a test: " or "a:test: ".
_LINE_START = r"^[ \t]*(?:\S+[ :]test: +)?"
_NONE_RAN = re.compile(f"{_LINE_START}(?:{'|'.join(none for none, _ in _SUMMARIES.values())})", re.MULTILINE)
_SOME_RAN = re.compile(f"{_LINE_START}(?:{'|'.join(some for _, some in _SUMMARIES.values())})", re.MULTILINE)
_A_TEST_FAILED = re.compile(
    rf"Assertion\w*Error|\b{_SOME} (?:failed|failing|failures?)\b|\bfailures={_SOME}|\bFailures: {_SOME}"
    r"|^\s*(?:--- )?FAIL(?:ED)?: |^\s*not ok \d",
    re.MULTILINE,
)


def says_none_ran(output: str) -> bool:
    """Return whether a runner says that it ran no test, and none says otherwise. An unknown runner says neither."""
    text = _plain(output)
    return bool(_NONE_RAN.search(text)) and not _SOME_RAN.search(text)


def says_some_ran(output: str) -> bool:
    return bool(_SOME_RAN.search(_plain(output)))


def says_a_test_failed(output: str) -> bool:
    """Return whether an output tells of a test that ran and failed, as opposed to code that did not compile."""
    return bool(_A_TEST_FAILED.search(_plain(output)))


def _plain(output: str) -> str:
    """Strip an output of colours, and cut its long lines."""
    return excerpts.from_output(output, 2 * len(output) + 2)
