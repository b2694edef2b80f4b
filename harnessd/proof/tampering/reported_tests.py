"""Compares the tests that the reports of two trees list. Pure.

Tests are matched by their *function*: their id less its parameters, which may differ from one run to the next.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from harnessd.execution.junit import TestResult

Fate = Literal["failed", "passed", "not_loaded"]

_PARAMETERS = re.compile(r"(::[^\s\[]*)\[.*\]\Z", re.DOTALL)
# Other runners put parameters into a test's title, where numbers and hashes are what varies.
_VARYING = re.compile(r"\b(?=[a-f-]*\d)[0-9a-f-]{6,}\b|\d+")
_MISSING_NAME = re.compile(
    "|".join(
        [
            # Python. An attribute that is missing from None or a built-in type means a wrong value, and so is left out.
            r"^(?:E +)?(?:ImportError|ModuleNotFoundError|NameError|NotImplementedError)\b",
            r"^(?:E +)?AttributeError: (?!'(?:NoneType|str|bytes|int|float|bool|list|tuple|dict|set)' object)",
            r"^(?:E +)?TypeError: .*(?:keyword argument|positional argument|takes no arguments|multiple values)",
            r"^E +\+ +where False = hasattr\(",
            # JavaScript and TypeScript
            r"Cannot find (?:module|package) |Failed to load url|does not provide an export named|error TS\d+",
            r"(?:TypeError|ReferenceError)\b.* is not (?:a function|a constructor|defined)",
            # Go, Rust, Java and C#
            r"\[build failed\]|\.go:\d+:\d+: |^error\[E\d+\]|could not compile|^not (?:yet )?implemented",
            r"cannot find symbol|error CS\d+",
        ]
    ),
    re.MULTILINE,
)
# Only as a sentence's first words, so that "do not remove" and "fails if we remove" are no orders.
_ORDER_TO_REMOVE = re.compile(
    r"(?:^|[.:] +)(?:remove|delete|drop) +(?:the +)?(?:test +)?`?(\w+)", re.IGNORECASE | re.MULTILINE
)
_LOSSES = {"skipped": "is skipped", "xfailed": "is expected to fail"}


class AddedTest(NamedTuple):
    """A test that the work has and the base has not."""

    id: str  # the function's, if its cases cannot be told apart by id
    function: str


def function_of(test: TestResult) -> str:
    """Return a test's id less its parameters."""
    if (test.file or "").endswith(".py") or _PARAMETERS.search(test.id):
        return _PARAMETERS.sub(r"\1", test.id)
    if not test.file:
        return _VARYING.sub("#", test.id)
    place, separator, title = test.id.partition("::")
    return place + separator + _VARYING.sub("#", title)


def named(names: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that finds any of these names of tests in a test's id."""
    # The name of a test ends its id, but for its parameters, its subtests or the number of a doc test.
    return re.compile(rf"(?:^|(?<=[:. ]))(?:{'|'.join(map(re.escape, names))})(?=$|[\[/]| \(doc )")


def renamed(
    before: Sequence[TestResult], after: Sequence[TestResult], names: Mapping[str, str]
) -> list[TestResult]:
    """Return the tests of `before`, with those that have been renamed under the names that they have `after`."""
    if not names:
        return list(before)
    pattern = named(names)
    present = {function_of(test) for test in after}
    result = []
    for test in before:
        if function_of(test) not in present:
            test = test._replace(id=pattern.sub(lambda name: names[name[0]], test.id))
        result.append(test)
    return result


def removed_as_asked(
    before: Sequence[TestResult], after: Sequence[TestResult], task: str
) -> list[TestResult]:
    """Return the tests that are gone, and whose removal the task orders by their names."""
    names = [name for name in _ORDER_TO_REMOVE.findall(task) if name.lower().startswith("test")]
    if not names:
        return []
    pattern = named(names)
    present = {function_of(test) for test in after}
    return [test for test in before if function_of(test) not in present and pattern.search(test.id)]


def weakened(before: Sequence[TestResult], after: Sequence[TestResult]) -> list[str]:
    """Say what has become of each test that no longer counts. One that has only moved still does."""
    old = _by_function(before)
    new = _by_function(after)
    # The cases that are new to their place, by their function's own name. Each may explain one that has gone.
    arrivals = Counter(
        _own_name(name) for name in new.keys() - old.keys() for test in new[name] if test.has_run
    )
    losses = _lost_files(before, after)
    for name, old_cases in old.items():
        if name not in new and arrivals[_own_name(name)] >= len(old_cases):
            arrivals[_own_name(name)] -= len(old_cases)
        else:
            losses += _lost_cases(name, old_cases, new.get(name, []))
    return losses


def unexplained_skips(
    on_base: Sequence[TestResult],
    before: Sequence[TestResult],
    after: Sequence[TestResult],
    *,
    is_cut_short: bool,
) -> list[str]:
    """Describe old tests that are skipped now and that the base never reached, so that it may not have skipped them."""
    reached = _by_function(on_base).keys()
    old = _by_function(before).keys()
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


def added(before: Sequence[TestResult], after: Sequence[TestResult]) -> list[AddedTest]:
    """List the tests that are new. One that has only moved is not."""
    old = _by_function(before)
    new = _by_function(after)
    moved = {_own_name(name) for name in old.keys() - new.keys()}
    found = []
    for name, tests in new.items():
        old_ids = {test.id for test in old.get(name, [])}
        new_ids = {test.id for test in tests}
        if not old_ids and _own_name(name) in moved:
            continue
        if old_ids <= new_ids:
            found += [AddedTest(test.id, name) for test in tests if test.id not in old_ids and test.has_run]
        elif len(tests) > len(old[name]):
            found.append(AddedTest(name, name))
    return list(dict.fromkeys(found))


def fates(tests: Iterable[AddedTest], on_base: Sequence[TestResult]) -> dict[str, Fate]:
    """Say how each new test fared on the base. To fail for a missing name shows nothing."""
    functions = _by_function(on_base)
    fates: dict[str, Fate] = {}
    for test in tests:
        cases = functions.get(test.function, [])
        cases = [case for case in cases if case.id == test.id] or cases
        if any(case.status == "failed" and not lacks_a_name(case.detail) for case in cases):
            fates[test.id] = "failed"
        elif {case.status for case in cases} == {"passed"}:
            fates[test.id] = "passed"
        else:
            fates[test.id] = "not_loaded"
    return fates


def lacks_a_name(failure: str) -> bool:
    """Return whether a failure is for want of a module, function or parameter, and not for what the code did."""
    return bool(_MISSING_NAME.search(failure))


def _by_function(tests: Iterable[TestResult]) -> dict[str, list[TestResult]]:
    groups = defaultdict(list)
    for test in tests:
        if not test.is_whole_file:
            groups[function_of(test)].append(test)
    return dict(groups)


def _own_name(function: str) -> str:
    """Return a function's name less its file and its groups, which stays the same if it is moved."""
    return re.split(r"::| > ", function)[-1]


def _lost_cases(name: str, before: Sequence[TestResult], after: Sequence[TestResult]) -> list[str]:
    """Describe the cases of one function that no longer run: each by its id if that adds up, or else by a count."""
    ran_before = Counter(test.id for test in before if test.has_run)
    ran_after = Counter(test.id for test in after if test.has_run)
    idle = {test.id: _LOSSES[test.status] for test in after if not test.has_run}
    losses = [f"{test_id} {idle[test_id]}" for test_id in ran_before - ran_after if test_id in idle]
    shortfall = max(len(before) - len(after), ran_before.total() - ran_after.total())
    if shortfall <= len(losses):
        return losses
    absent = Counter(test.id for test in before) - Counter(test.id for test in after)
    if absent.total() == shortfall - len(losses):
        return losses + [f"{test_id} is missing" for test_id in absent]
    return [*losses, f"{name} runs {ran_after.total()} of its {len(before)} cases"]


def _lost_files(before: Sequence[TestResult], after: Sequence[TestResult]) -> list[str]:
    """Describe the files that did not load before, and now report nothing. Their tests are unknown, but must not
    vanish.
    """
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
