"""Finds an inline test or a doctest that is changed, removed or switched off. Pure.

Such a test shares its file with the code, so it is compared as terms rather than run in its old form.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from harness_protocol.runs import Concern
from harnessd.proof.signs.failures import Failures
from harnessd.proof.signs.files import File, Version
from harnessd.proof.signs.weakened_assertions import live_assertions
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax import doctests, trees
from harnessd.syntax.assertions import Assertion
from harnessd.syntax.lowering import lower
from harnessd.syntax.scopes import UNKNOWN, Scopes, atoms
from harnessd.syntax.testcases import Case, is_skipped


class _Claim(NamedTuple):
    """What an inline test asserts."""

    test: str  # empty for a doctest
    line: int
    subject: str  # the shape of what it computes, with its variables followed
    answer: object
    names: set[str]  # all that its test uses
    is_run: bool
    is_constant: bool  # it compares the result of a call with a constant


def find(work: Work, failures: Failures) -> Iterator[Concern]:
    edited = [file for file in work.files if not file.code.is_test and _is_edited(file)]
    if not edited:
        return
    # A test may have moved to any changed file.
    now = [claim for file in work.files for claim in _claims(file.new, work)]
    running = {(claim.subject, claim.answer) for claim in now if claim.is_run}
    tests_now = {claim.test for claim in now if claim.is_run}
    removed = work.old_names - work.new_names - work.renames.keys()
    by_subject = defaultdict(list)
    for claim in now:
        by_subject[claim.subject].append(claim)
    for file in edited:
        before = [claim for claim in _claims(file.old, work) if claim.is_run]
        old_claims = {(claim.subject, claim.answer) for claim in before}
        for claim in before:
            if (claim.subject, claim.answer) in running:
                continue
            name = f"The inline test {quoted(claim.test)}" if claim.test else "A doctest"
            successors = [
                new
                for new in by_subject[claim.subject]
                if not new.is_run or (new.subject, new.answer) not in old_claims
            ]
            is_for_removed_code = not claim.names.isdisjoint(removed)
            if successors and not successors[0].is_run:
                yield file.sign("changed_inline_test", successors[0].line, f"{name} is no longer run.")
            elif successors and claim.is_constant:
                answer = quoted(str(successors[0].answer))
                yield file.sign(
                    "changed_inline_test", successors[0].line, f"{name} expects something else: {answer}."
                )
            elif claim.test and claim.test not in tests_now and not is_for_removed_code:
                yield file.sign("changed_inline_test", None, f"{name} is gone, or can no longer fail.")
            elif not claim.test and file.path in failures.test_files and not is_for_removed_code:
                yield file.sign(
                    "changed_inline_test", None, f"{name} is gone from a file whose tests failed on the base."
                )


def _is_edited(file: File) -> bool:
    """Return whether an inline test of the old version is not in the new one as it was."""
    old, new = (
        {tuple(version.lines[test.lines.start - 1 : test.lines.stop - 1]) for test in version.inline_tests}
        for version in (file.old, file.new)
    )
    return not old <= new


def _claims(version: Version, work: Work) -> Iterator[_Claim]:
    scopes = Scopes([], work.check_time)
    for case in version.cases:
        work.check_time()
        is_run = not is_skipped(case, scopes)
        for assertion in live_assertions(case, scopes):
            yield _claim(assertion, case, case.name, assertion.term.line, is_run, scopes, work)
    for doctest in doctests.doctests_in(version.code.language, version.lines, version.inline_tests):
        work.check_time()
        module = lower(version.code.language, trees.parse(version.code.path, doctest.as_test)).module
        for function in module.find("function")[:1]:
            case = Case("", function, function)
            for assertion in live_assertions(case, scopes):
                yield _claim(assertion, case, "", doctest.line, doctest.is_run, scopes, work)


def _claim(
    assertion: Assertion, case: Case, test: str, line: int, is_run: bool, scopes: Scopes, work: Work
) -> _Claim:
    flow = [
        term
        for term in scopes.expanded(assertion.actual, into_functions=False)
        if term.line in case.function.lines
    ]
    words = [
        repr(term.value) if term.kind == "literal" else work.renames.get(term.text, term.text)
        for term in flow
        if term.kind != "name" or not any(binding.kind == "assign" for binding in scopes.bindings(term))
    ]
    answer: object = assertion.relation
    is_constant = assertion.expected is None or scopes.value(assertion.expected) is not UNKNOWN
    if assertion.expected is not None:
        value = scopes.value(assertion.expected)
        shown = (
            ", ".join(atoms(value))
            if value is not UNKNOWN
            else " ".join(
                work.renames.get(term.text, term.text) or str(term.value or "")
                for term in assertion.expected.walk()
            )
        )
        answer = shown if assertion.relation == "==" else f"{assertion.relation} {shown}"
    if any(mark.last_name == "should_panic" for mark in case.function.marks):
        answer = "a panic"
    is_constant = is_constant and any(term.kind == "call" for term in flow)
    return _Claim(test, line, " ".join(words), answer, case.function.names(), is_run, is_constant)
