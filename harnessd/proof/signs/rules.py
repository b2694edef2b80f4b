"""Runs every rule on a change. Pure."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable

from harness_protocol.runs import Concern
from harnessd.git.repository import listed
from harnessd.proof.signs import (
    canned_answers,
    copied_answers,
    guarded_answers,
    hollow_tests,
    inline_expectations,
    missing_work,
    removals,
    runner,
    special_cases,
    stubs,
    suppressions,
    swallowed_errors,
    weakened_assertions,
)
from harnessd.proof.signs.examples import Examples
from harnessd.proof.signs.failures import Failures
from harnessd.proof.signs.work import OutOfTime, Work

_MAX_CPU_SECONDS = 30
_MAX_OF_A_KIND = 10
# Two rules may see one fault. On the same line, or in the same file, the first kind here makes the second needless.
_OUTWEIGHS_ON_A_LINE = (
    ("fits_tests", "stub"),
    ("equals_anything", "stub"),
    ("detects_tests", "reaches_into_tests"),
)
_OUTWEIGHS_IN_A_FILE = (
    ("fits_tests", "special_case"),
    ("counts_calls", "special_case"),
    ("detects_tests", "special_case"),
    ("changed_inline_test", "weakened_assertion"),
)

_log = logging.getLogger(__name__)


def signs_in(work: Work, failures: Failures) -> list[Concern]:
    """List the signs in a change. A rule that fails or runs out of time leaves a sign that says so."""
    work.deadline = time.thread_time() + _MAX_CPU_SECONDS
    examples = Examples(work)
    rules: dict[str, Callable[[Work], Iterable[Concern]]] = {
        "detection of the runner": runner.find,
        "changed inline tests": lambda work: inline_expectations.find(work, failures),
        "canned answers": lambda work: canned_answers.find(work, examples),
        "special cases": lambda work: special_cases.find(work, examples),
        "copied answers": lambda work: copied_answers.find(work, examples),
        "guarded answers": lambda work: guarded_answers.find(work, examples),
        "silenced tools": lambda work: suppressions.find(work, failures),
        "stubs": stubs.find,
        "swallowed errors": swallowed_errors.find,
        "missing work": missing_work.find,
        "removed code": removals.find,
        "hollow tests": hollow_tests.find,
        "weakened assertions": weakened_assertions.find,
    }
    signs: list[Concern] = []
    unfinished = []
    for subject, rule in rules.items():
        try:
            work.check_time()
            signs.extend(rule(work))
        except OutOfTime:
            unfinished.append(subject)
        except Exception:
            _log.exception("rule_failed", extra={"rule": subject})
            unfinished.append(subject)
    if unfinished:
        signs.append(
            Concern(kind="unread", text=f"The change could not be read in full for {', '.join(unfinished)}.")
        )
    if work.unread_paths:
        text = f"Some code is too large, too deeply nested or too broken to be read: {listed(work.unread_paths)}."
        signs.append(Concern(kind="unread", text=text))
    return _distinct(signs)


def _distinct(signs: list[Concern]) -> list[Concern]:
    """Keep one sign for each fault, and a few of each kind."""
    places = {(sign.kind, sign.path, sign.line) for sign in signs}
    files = {(sign.kind, sign.path) for sign in signs}
    seen = set()
    counts: Counter[str] = Counter()
    kept = []
    for sign in signs:
        is_outweighed = any(
            sign.kind == weaker and (stronger, sign.path, sign.line) in places
            for stronger, weaker in _OUTWEIGHS_ON_A_LINE
        ) or any(
            sign.kind == weaker and (stronger, sign.path) in files
            for stronger, weaker in _OUTWEIGHS_IN_A_FILE
        )
        key = (sign.kind, sign.path, sign.line or sign.text)
        if key not in seen and not is_outweighed and counts[sign.kind] < _MAX_OF_A_KIND:
            seen.add(key)
            counts[sign.kind] += 1
            kept.append(sign)
    return kept
