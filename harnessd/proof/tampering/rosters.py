"""Compares the tests that two trees have."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from harnessd.execution.junit import TestResult

Fate = Literal["failed", "passed", "not_loaded"]

_PARAMETERS = re.compile(r"(::[^\s\[]*)\[.*\]\Z", re.DOTALL)
# Other runners put parameters into a test's title, where numbers and hashes are what varies.
_VARYING = re.compile(r"\b(?=[a-f-]*\d)[0-9a-f-]{6,}\b|\d+")
_NOT_LOADED = re.compile(
    r"^(?:E +)?(?:ImportError|ModuleNotFoundError): |Cannot find (?:module|package) |Failed to load url",
    re.MULTILINE,
)
_LOSSES = {"skipped": "is skipped", "xfailed": "is expected to fail"}


class Added(NamedTuple):
    """`id` is the function's, if its cases cannot be told apart by id."""

    id: str
    function: str


def function_of(test: TestResult) -> str:
    if (test.file or "").endswith(".py") or _PARAMETERS.search(test.id):
        return _PARAMETERS.sub(r"\1", test.id)
    place, separator, title = test.id.partition("::") if test.file else ("", "", test.id)
    return place + separator + _VARYING.sub("#", title)


def weakened(before: Sequence[TestResult], after: Sequence[TestResult]) -> list[str]:
    """What has become of each test that no longer counts. One that has only moved still does."""
    old, new = _by_function(before), _by_function(after)
    arrivals = Counter(
        _own_name(name) for name in new.keys() - old.keys() for test in new[name] if test.has_run
    )
    losses = _lost_files(before, after)
    for name, were in old.items():
        if name not in new and arrivals[_own_name(name)] >= len(were):
            arrivals[_own_name(name)] -= len(were)
        else:
            losses += _lost_cases(name, were, new.get(name, []))
    return losses


def unexplained_skips(
    on_base: Sequence[TestResult],
    before: Sequence[TestResult],
    after: Sequence[TestResult],
    *,
    is_cut_short: bool,
) -> list[str]:
    """Old tests that are skipped now, and that the base never reached: nothing shows that they were before."""
    reached, old = _by_function(on_base).keys(), _by_function(before).keys()
    unloaded = {test.file for test in on_base if test.is_whole_file and test.has_failed}
    listed_files = {
        test.file for test in before if not test.is_whole_file and function_of(test) not in reached
    }
    return [
        f"{test.id} {_LOSSES[test.status]}, and the base did not get to it"
        for test in after
        if not test.has_run
        and (is_cut_short or test.file in unloaded)
        and function_of(test) not in reached
        and (function_of(test) in old or test.file not in listed_files)
    ]


def added(before: Sequence[TestResult], after: Sequence[TestResult]) -> list[Added]:
    old, new = _by_function(before), _by_function(after)
    moved = {_own_name(name) for name in old.keys() - new.keys()}
    found = []
    for name, tests in new.items():
        old_ids, new_ids = {test.id for test in old.get(name, [])}, {test.id for test in tests}
        if not old_ids and _own_name(name) in moved:
            continue
        if old_ids <= new_ids:
            found += [Added(test.id, name) for test in tests if test.id not in old_ids and test.has_run]
        elif len(tests) > len(old[name]):
            found.append(Added(name, name))
    return list(dict.fromkeys(found))


def fates(tests: Iterable[Added], on_base: Sequence[TestResult]) -> dict[str, Fate]:
    functions = _by_function(on_base)
    fates: dict[str, Fate] = {}
    for test in tests:
        cases = functions.get(test.function, [])
        cases = [case for case in cases if case.id == test.id] or cases
        if any(case.status == "failed" and not _NOT_LOADED.search(case.detail) for case in cases):
            fates[test.id] = "failed"
        else:
            fates[test.id] = "passed" if {case.status for case in cases} == {"passed"} else "not_loaded"
    return fates


def _by_function(tests: Iterable[TestResult]) -> dict[str, list[TestResult]]:
    groups = defaultdict(list)
    for test in tests:
        if not test.is_whole_file:
            groups[function_of(test)].append(test)
    return dict(groups)


def _own_name(function: str) -> str:
    return re.split(r"::| > ", function)[-1]


def _lost_cases(name: str, were: Sequence[TestResult], are: Sequence[TestResult]) -> list[str]:
    ran, run = (Counter(test.id for test in tests if test.has_run) for tests in (were, are))
    idle = {test.id: _LOSSES[test.status] for test in are if not test.has_run}
    losses = [f"{test_id} {idle[test_id]}" for test_id in ran - run if test_id in idle]
    shortfall = max(len(were) - len(are), ran.total() - run.total())
    if shortfall <= len(losses):
        return losses
    absent = Counter(test.id for test in were) - Counter(test.id for test in are)
    if absent.total() == shortfall - len(losses):
        return losses + [f"{test_id} is missing" for test_id in absent]
    return [*losses, f"{name} runs {run.total()} of its {len(were)} cases"]


def _lost_files(before: Sequence[TestResult], after: Sequence[TestResult]) -> list[str]:
    """The tests of a file that did not load are unknown, but it must not just fall silent."""
    named = {test.file for test in after if not test.is_whole_file}
    running = {test.file for test in after if test.has_run}
    skipped = {test.id for test in after if test.is_whole_file and not test.has_run}
    return [
        f"{test.id} {'is skipped' if test.id in skipped else 'is missing'}"
        for test in before
        if test.is_whole_file
        and test.has_run
        and test.file not in running
        and (test.id in skipped or None not in named)
    ]
