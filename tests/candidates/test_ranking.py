from itertools import permutations

import pytest

from harness_protocol.candidates import Candidate, OthersTests
from harnessd.candidates.ranking import TriedTest, rank, tally

BEST = {"proof": "proved", "shown": True, "judged": "passed", "lines": 1, "cost_usd": 0.0}
# Each is worse than all that follow it together.
FLAWS = [
    ({"proof": "faulted"}, "second reader found"),
    ({"shown": False}, "no test or check"),
    ({"concerns": 1}, "more concerns"),
    ({"others_tests": OthersTests(failed=1, failed_tests=["test_x"])}, "test_x"),
    ({"judged": None}, "no verdict"),
    ({"lines": 2}, "more lines"),
    ({"cost_usd": None}, "unknown cost"),
]


def candidate(name, **facts):
    return Candidate(id=name, agent="script", state="READY_FOR_QA", **(BEST | facts))


@pytest.mark.parametrize("place", range(len(FLAWS)))
def test_each_measure_outweighs_all_later_ones_and_is_given_as_the_reason(place):
    flaw, reason = FLAWS[place]
    later = {name: value for other, _ in FLAWS[place + 1 :] for name, value in other.items()}
    winner, loser = rank([candidate("a", **flaw), candidate("b", **later)])
    assert (winner.id, winner.rank, loser.rank) == ("b", 1, 2)
    assert reason in winner.why and reason in loser.why


def test_the_order_of_starting_decides_only_between_equals():
    proofs = ("held", "unfinished", "failed", "cancelled")
    for order in permutations(proofs):
        ranked = rank([candidate(proof, proof=proof) for proof in order])
        assert tuple(each.id for each in ranked) == proofs and "No candidate is proved" in ranked[0].why
    assert "started later" in rank([candidate("a"), candidate("b")])[0].why


def of_a(name="t", on_base="failed", **fates):
    return TriedTest("a", name, on_base, fates)


A_PASSES_B = TriedTest("b", "own", "failed", {"a": "passed"})
A_FAILS_B = TriedTest("b", "own", "failed", {"a": "failed"})


@pytest.mark.parametrize(
    ("tests", "failed", "disputed"),
    [
        ([of_a(b="not_loaded", c="passed")], 0, 0),
        ([of_a(b="failed", c="passed")], 1, 0),
        ([of_a(b="failed", on_base="passed")], 1, 0),
        ([of_a(b="failed"), A_PASSES_B], 0, 1),
        ([of_a(b="failed", c="not_loaded")], 0, 1),
        ([of_a(b="failed", c="passed", d="failed", e="failed")], 0, 1),
        ([of_a("t", b="failed"), of_a("u", b="failed"), A_PASSES_B], 2, 0),
        ([of_a("t[1]", b="failed"), of_a("t[2]", b="failed"), A_PASSES_B], 0, 2),
        ([of_a("t", b="failed", c="failed"), of_a("u", b="failed", c="failed"), A_PASSES_B], 0, 2),
        ([of_a("t", b="failed"), of_a("u", b="failed"), A_FAILS_B], 0, 2),
    ],
)
def test_a_failure_counts_only_if_something_else_bears_it_out(tests, failed, disputed):
    counted = tally("b", tests)
    assert (counted.failed, counted.disputed) == (failed, disputed)
