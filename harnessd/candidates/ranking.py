"""Ranks candidates by their evidence, and says what decided each place. Pure."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, get_args

from msgspec import structs

from harness_protocol.candidates import Candidate, OthersTests, Proof
from harnessd.git.repository import listed
from harnessd.proof.tampering.reported_tests import Fate

_MAX_NAMED_TESTS = 50
_PROOFS: Sequence[Proof | None] = (*get_args(Proof), None)
_PROOF_IN_WORDS: Mapping[Proof | None, str] = {
    "proved": "is proved",
    "faulted": "has a fault that the second reader found",
    "held": "is held for an approval",
    "unfinished": "has not passed the checks",
    "failed": "has failed",
    "cancelled": "was cancelled",
}


class TriedTest(NamedTuple):
    """A test that one candidate added, and how it fared on the base and on each of the others."""

    author: str
    name: str
    on_base: str
    fates: Mapping[str, Fate]


def tally(candidate_id: str, tests: Sequence[TriedTest]) -> OthersTests:
    """Count how a candidate fared on the others' tests.

    A test may be wrong, or ask for a detail that only its author's code has. So a failure counts only if something
    besides that test bears it out.
    """
    tried = [test for test in tests if candidate_id in test.fates]
    failed = []
    disputed = []
    for test in tried:
        if test.fates[candidate_id] != "failed":
            continue
        if _has_a_witness(test) or _is_one_of_several(test, candidate_id, tests):
            failed.append(test.name)
        else:
            disputed.append(test.name)
    return OthersTests(
        passed=sum(test.fates[candidate_id] == "passed" for test in tried),
        not_loaded=sum(test.fates[candidate_id] == "not_loaded" for test in tried),
        failed=len(failed),
        disputed=len(disputed),
        failed_tests=failed[:_MAX_NAMED_TESTS],
        disputed_tests=disputed[:_MAX_NAMED_TESTS],
    )


def _has_a_witness(test: TriedTest) -> bool:
    """Whether the base or another candidate passes a test too, and no more fail it than pass."""
    fates = list(test.fates.values())
    witnesses = fates.count("passed") + (test.on_base == "passed")
    return witnesses > 0 and 1 + witnesses >= fates.count("failed")


def _is_one_of_several(test: TriedTest, candidate_id: str, tests: Sequence[TriedTest]) -> bool:
    """Whether the candidate alone fails several of an author's tests, while the author passes the candidate's."""

    def is_failed_only_by_it(other: TriedTest) -> bool:
        return [host for host, fate in other.fates.items() if fate == "failed"] == [candidate_id]

    # The cases of one parametrized test are one opinion.
    failed_functions = {
        other.name.partition("[")[0]
        for other in tests
        if other.author == test.author and is_failed_only_by_it(other)
    }
    authors_fates = {other.fates.get(test.author) for other in tests if other.author == candidate_id}
    is_author_sound = "passed" in authors_fates and "failed" not in authors_fates
    return is_failed_only_by_it(test) and len(failed_functions) > 1 and is_author_sound


class _Measure(NamedTuple):
    """One thing that candidates are compared by."""

    badness: Callable[[Candidate], float]
    # Completes "The second of these two candidates ...", with how it is worse than the first.
    explain: Callable[[Candidate, Candidate], str]


def _or_worst(amount: float | None) -> float:
    return math.inf if amount is None else amount


def _explain_tests(better: Candidate, worse: Candidate) -> str:
    tests = worse.others_tests
    names = listed(tests.failed_tests, 2)
    return f"fails more of the others' tests, {tests.failed} against {better.others_tests.failed}: {names}"


def _explain_size(better: Candidate, worse: Candidate) -> str:
    if worse.lines is None:
        return "has a change that cannot be read"
    return f"changes more lines outside the tests, {worse.lines} against {better.lines}"


def _explain_cost(better: Candidate, worse: Candidate) -> str:
    if worse.cost_usd is None:
        return f"has an unknown cost, against ${better.cost_usd:g}"
    return f"cost more, ${worse.cost_usd:g} against ${better.cost_usd:g}"


# The first in which two candidates differ decides between them.
_MEASURES = (
    _Measure(lambda candidate: _PROOFS.index(candidate.proof), lambda _, worse: _PROOF_IN_WORDS[worse.proof]),
    _Measure(
        lambda candidate: not candidate.shown, lambda _, worse: "has no test or check that shows its change"
    ),
    _Measure(
        lambda candidate: candidate.concerns,
        lambda better, worse: f"has more concerns, {worse.concerns} against {better.concerns}",
    ),
    _Measure(lambda candidate: candidate.others_tests.failed, _explain_tests),
    _Measure(
        lambda candidate: candidate.judged != "passed", lambda _, worse: "has no verdict of the second reader"
    ),
    _Measure(lambda candidate: _or_worst(candidate.lines), _explain_size),
    _Measure(lambda candidate: _or_worst(candidate.cost_usd), _explain_cost),
)


def rank(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Put candidates in order, best first, each with its `rank` and `why`. Equals keep the order that they have."""
    ordered = sorted(candidates, key=lambda candidate: [measure.badness(candidate) for measure in _MEASURES])
    best, runner_up = ordered[:2]
    why_best = f"Ahead of {runner_up.id}, which {_compare(best, runner_up)}."
    if not is_proved(best):
        why_best = f"No candidate is proved. {best.id} came closest, and {_PROOF_IN_WORDS[best.proof]}."
    elif best.others_tests.disputed:
        tests = listed(best.others_tests.disputed_tests, 2)
        why_best += f" It fails another's {tests}, but nothing else bears that out, so look at who is right."
    whys = [why_best, *(f"Behind {best.id}, since it {_compare(best, other)}." for other in ordered[1:])]
    return [
        structs.replace(candidate, rank=place, why=why)
        for place, (candidate, why) in enumerate(zip(ordered, whys, strict=True), start=1)
    ]


def is_proved(candidate: Candidate) -> bool:
    return candidate.proof in ("proved", "faulted")


def _compare(better: Candidate, worse: Candidate) -> str:
    for measure in _MEASURES:
        if measure.badness(better) != measure.badness(worse):
            return measure.explain(better, worse)
    return "has the same evidence, and was started later"
