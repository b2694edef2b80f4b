"""Finds the tests that a change renames. Pure.

A test may be tidied as it is renamed, for example by taking its data from a fixture. It is still the same test if it
asserts as much about the same functions, with the same values. Its old version is run on the new code in any case.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from harnessd.proof.signs.weakened_assertions import live_assertions
from harnessd.proof.signs.work import OutOfTime, Work
from harnessd.syntax.scopes import Scopes
from harnessd.syntax.terms import Term, statements
from harnessd.syntax.testcases import Case

_MAX_CPU_SECONDS = 10


class _Substance(NamedTuple):
    """What a test checks, wherever its parts are written."""

    claims: Counter[
        tuple[str, str]
    ]  # the relation of each assertion, and the function or member that it is about
    values: set[str]


def renamed_tests(work: Work) -> dict[str, str]:
    """Map the name of each test that is gone to that of the new test which it has become."""
    gone = []
    arrived = []
    for file in work.files:
        old_names = {case.name for case in file.old.cases}
        new_names = {case.name for case in file.new.cases}
        gone += [case for case in file.old.cases if case.name not in new_names]
        arrived += [case for case in file.new.cases if case.name not in old_names]
    by_shape: dict[str, list[Case]] = {}
    for case in arrived:
        by_shape.setdefault(case.shape(), []).append(case)
    pairs = {}
    for case in gone:
        twins = by_shape.get(case.shape(work.renames))
        if twins:
            pairs[case] = twins.pop(0)
    unpaired = [case for twins in by_shape.values() for case in twins]
    work.deadline = time.thread_time() + _MAX_CPU_SECONDS
    # A test that there is no time to pair counts as missing.
    with suppress(OutOfTime):
        for old, new in _tidied([case for case in gone if case not in pairs], unpaired, work):
            pairs[old] = new
    return {old.name: new.name for old, new in pairs.items()}


def _tidied(gone: list[Case], arrived: list[Case], work: Work) -> Iterator[tuple[Case, Case]]:
    """Pair each old test with the closest new one that checks all that it did."""
    if not gone:
        return
    files = (*work.unchanged_tests, *work.files)
    old_fixtures = _fixtures([file.old.module for file in files])
    new_fixtures = _fixtures([file.new.module for file in files])
    candidates = {case: _substance(case, work.test_scopes, new_fixtures, {}) for case in arrived}
    for case in gone:
        work.check_time()
        old = _substance(case, work.old_test_scopes, old_fixtures, work.renames)
        heirs = [
            heir for heir, new in candidates.items() if old.claims <= new.claims and old.values <= new.values
        ]
        if old.claims and heirs:
            heir = min(heirs, key=lambda heir: len(candidates[heir].values))
            del candidates[heir]
            yield case, heir


def _fixtures(modules: list[Term]) -> dict[str, Term]:
    return {
        function.text: function
        for module in modules
        for function in module.find("function", into_functions=False)
        if any(mark.last_name == "fixture" for mark in function.marks)
    }


def _substance(
    case: Case, scopes: Scopes, fixtures: Mapping[str, Term], renames: Mapping[str, str]
) -> _Substance:
    claims: Counter[tuple[str, str]] = Counter()
    for assertion in live_assertions(case, scopes):
        flow = scopes.expanded(assertion.actual, into_functions=False)
        subject = next((term.last_name for term in flow if term.kind in ("call", "member")), "")
        claims[assertion.relation, renames.get(subject, subject)] += 1
    functions = [case.function]
    for function in functions:
        asked_for = [fixtures[name] for name in function.parameters if name in fixtures]
        functions += [fixture for fixture in asked_for if fixture not in functions]
    parts = [part for function in functions for part in (*function.marks, *statements(function.body))]
    literals = [term for part in parts for term in scopes.expanded(part) if term.kind == "literal"]
    return _Substance(claims, {repr(literal.value) for literal in literals})
