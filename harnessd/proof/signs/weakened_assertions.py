"""Finds old tests that now check less: an assertion is dropped, shut off, or given more room. Pure.

A changed expectation is not looked for here. The base's tests are run on the new code to find that.
"""

import re
from collections import Counter
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.files import Version, qualified
from harnessd.proof.signs.hollow_tests import is_vacuous
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.assertions import Assertion, assertions_in, can_fail
from harnessd.syntax.scopes import Scopes
from harnessd.syntax.terms import Term
from harnessd.syntax.testcases import Case

_ASKS_TO_EDIT_TESTS = (
    r"(?:remov|delet|drop|relax|loosen|simplif|refactor|rewrit|clean|split|merg|consolidat|dedup|parametri|convert|mov)"
    r"\w* (?:\S+ ){0,5}(?:tests?|assert\w*|toleranc\w+|specs?)\b|flak|revert"
)
# Tolerances, by whether a larger number allows more.
_TOLERANCES = {
    **dict.fromkeys(("rel", "abs", "delta", "rel_tol", "abs_tol", "rtol", "atol", "epsilon"), True),
    **dict.fromkeys(("places", "decimal"), False),
}
_APPROXIMATE = re.compile(r"approx|almost|close|indelta|inepsilon", re.IGNORECASE)


def find(work: Work) -> Iterator[Concern]:
    if work.task.says(_ASKS_TO_EDIT_TESTS):
        return
    before = _count(
        [case for file in work.files for case in file.altered_cases(file.old)], work.old_test_scopes, work
    )
    after = _count(
        [case for file in work.files for case in file.altered_cases(file.new)], work.test_scopes, work
    )
    constants = _changed_constants(work)
    for file in (*work.files, *work.unchanged_tests):
        altered = set(file.altered_cases(file.new))
        for old, new in _paired_cases(file.old, file.new):
            work.check_time()
            if new not in altered and not (constants and constants & new.function.names()):
                continue
            had = live_assertions(old, work.old_test_scopes)
            has = live_assertions(new, work.test_scopes)
            # An assertion that has moved to another test is not lost.
            lost = [one for one in had if after[one.shape(work.renames)] < before[one.shape(work.renames)]]
            lost = _less(lost, has, work.renames)
            fault = _loosened(had, has, work) or _dropped(lost, _less(has, had, work.renames), work)
            if fault:
                yield file.sign("weakened_assertion", new.whole.line, f"The test {quoted(new.name)} {fault}.")


def _changed_constants(work: Work) -> set[str]:
    """Name what is assigned on a changed line at the top of a test file."""
    return {
        term.parts[0].last_name
        for file in work.files
        for term in file.new.module.find("assign", into_functions=False)
        if file.new.is_test(term) and file.touches(term)
    }


def _paired_cases(old: Version, new: Version) -> Iterator[tuple[Case, Case]]:
    """Pair the tests that have the same name in both versions of a file, and only one test has."""
    names = [Counter(_key(case) for case in version.cases) for version in (old, new)]
    new_cases = {_key(case): case for case in new.cases}
    for case in old.cases:
        if names[0][_key(case)] == names[1][_key(case)] == 1:
            yield case, new_cases[_key(case)]


def _key(case: Case) -> tuple[object, ...]:
    groups = [
        term.arguments[0].value for term in case.whole.ancestors() if term.kind == "call" and term.arguments
    ]
    return (qualified(case.function), case.name, *groups)


def live_assertions(case: Case, scopes: Scopes) -> list[Assertion]:
    """List the assertions of a test that can fail it."""
    return [
        assertion
        for assertion in assertions_in(case.function, scopes)
        if can_fail(assertion, case.function, scopes) and not is_vacuous(assertion, case, scopes)
    ]


def _count(cases: list[Case], scopes: Scopes, work: Work) -> Counter[str]:
    shapes: Counter[str] = Counter()
    for case in cases:
        work.check_time()
        shapes.update(assertion.shape(work.renames) for assertion in live_assertions(case, scopes))
    return shapes


def _less(assertions: list[Assertion], others: list[Assertion], renames: dict[str, str]) -> list[Assertion]:
    """List the assertions that have no twin among some others."""
    twins = Counter(other.shape(renames) for other in others)
    found = []
    for assertion in assertions:
        twins[assertion.shape(renames)] -= 1
        if twins[assertion.shape(renames)] < 0:
            found.append(assertion)
    return found


def _dropped(lost: list[Assertion], gained: list[Assertion], work: Work) -> str | None:
    gone = {function.text for file in work.files for function in file.old.functions.values()} - work.new_names
    if gone - work.renames.keys() and work.task.says("remov|delet|drop|deprecat"):
        return None
    # What the work removes from the product can no longer be checked.
    lost = [
        one for one in lost if (one.term.names() & work.old_names) <= work.new_names | work.renames.keys()
    ]
    for old in lost:
        same = [
            new for new in gained if old.actual.shape(work.renames) in new.term.shape() + new.actual.shape()
        ]
        if old.relation == "==" and same and all(_is_vaguer(new, old) for new in same):
            return "no longer checks an exact value"
    # One exact comparison may stand for several vague ones.
    exact = [new.actual.shape() for new in gained if new.relation == "=="]
    vague = [
        old for old in lost if old.relation != "==" and any(shape in old.actual.shape() for shape in exact)
    ]
    lost = [old for old in lost if old not in vague]
    # A helper, a loop or a comparison of whole objects may stand for any number of assertions.
    if any(new.relation == "other" or new.term.enclosing("loop") or _is_composite(new) for new in gained):
        return None
    if len(lost) > len(gained):
        return "has lost an assertion"
    return None


def _is_composite(assertion: Assertion) -> bool:
    return assertion.expected is not None and assertion.expected.kind in ("list", "call", "name")


def _is_vaguer(new: Assertion, old: Assertion) -> bool:
    if (
        old.expected is not None
        and old.expected.kind == "literal"
        and old.expected.value in (True, False, None, 0, "")
    ):
        return False
    if new.relation == "==":
        return new.actual.dotted in ("len", "bool") and old.actual.dotted != new.actual.dotted
    is_choice = new.actual.text in ("or", "in") and old.actual.shape() in new.actual.parts[0].shape()
    return new.relation != "other" and (
        new.actual.shape() == old.actual.shape() or is_choice or new.actual.dotted == "len"
    )


def _loosened(had: list[Assertion], has: list[Assertion], work: Work) -> str | None:
    """Find a bound or a tolerance that now allows more."""
    by_subject: dict[str, list[Assertion]] = {}
    for new in has:
        by_subject.setdefault(new.actual.shape(), []).append(new)
    for old in had:
        rooms = [
            _room(new, work.test_scopes)
            for new in by_subject.get(old.actual.shape(work.renames), [])
            if new.relation == old.relation
        ]
        room = _room(old, work.old_test_scopes)
        if room is not None and rooms and all(other is not None and other > room for other in rooms):
            limits = [str(abs(other)).removesuffix(".0") for other in rooms if other]
            if not any(map(work.task.names, limits)):
                return "has a wider bound or tolerance"
    return None


def _room(assertion: Assertion, scopes: Scopes) -> float | None:
    """Return a number that grows with what an assertion allows, or None if there is no telling."""
    if assertion.expected is None:
        return None
    if assertion.relation in ("<", ">"):
        bound = _number(assertion.expected, scopes)
        if bound is None:
            return None
        return bound if assertion.relation == "<" else -bound
    if assertion.relation != "==":
        return None
    calls = [
        call
        for term in (assertion.term, assertion.expected)
        for call in term.find("call")
        if _APPROXIMATE.search(call.last_name)
    ]
    if not calls:
        return 0
    tolerances = [(pair.parts[0].text, pair.body) for pair in calls[0].arguments if pair.kind == "pair"]
    plain = [argument for argument in calls[0].arguments if argument.kind != "pair"]
    name = calls[0].last_name.lower()
    if len(plain) > (1 if name in ("approx", "tobecloseto", "closeto") else 2):
        tolerances.append(("places" if name in ("tobecloseto", "assertalmostequal") else "delta", plain[-1]))
    rooms = []
    for keyword, term in tolerances:
        size = _number(term, scopes)
        if keyword in _TOLERANCES and size is not None:
            rooms.append(size if _TOLERANCES[keyword] else 10 ** -max(min(size, 20), -20))
    # A default tolerance only makes up for rounding.
    return max(rooms, default=0.01 if name == "tobecloseto" else 0)


def _number(term: Term, scopes: Scopes) -> float | None:
    value = scopes.value(term)
    if isinstance(value, int | float) and abs(value) < 1e300:
        return float(value)
    return None
