"""The statuses with which test runners say that tests failed, and nothing else went wrong. Pure."""

import re
from collections.abc import Collection

# For any other runner it is 1, and more means that the runner itself went wrong.
_FIXED = {
    "make": 2,
    "gmake": 2,
    "phpunit": 2,
    "mix": 2,
    "jasmine": 3,
    "bazel": 3,
    "ctest": 8,
    "xcodebuild": 65,
    "nextest": 100,
    "cargo": 101,
    "task": 201,
}
# These exit with their number of failures, up to a limit.
_COUNTING = {"mocha": 255, "_mocha": 255, "ts-mocha": 255, "cypress": 255, "hardhat": 255, "robot": 250}


def runners_in(command: str) -> list[str]:
    """List the programs in a command that have statuses of their own."""
    return sorted(set(re.findall(r"[\w-]+", command)) & (_FIXED.keys() | _COUNTING.keys()))


def for_failed_tests(runners: Collection[str], failures: int) -> set[int]:
    """Return the statuses with which these runners report that number of failed tests."""
    fixed = {status for runner, status in _FIXED.items() if runner in runners}
    counted = {min(failures, limit) for runner, limit in _COUNTING.items() if runner in runners}
    return {1} | fixed | counted
