"""What the agent can put right goes back to it once. What is left is on the receipt, and holds nothing."""

import pytest

from tests.support.shop import FIXED, LABELS, shop
from tests.support.waiting import until

MEASURE = "measure = true"
TASK = "Fix `pages`, and add `total`"
UNTESTED = {
    "shop.py": FIXED
    + "\n\ndef total(prices):\n    if not prices:\n        return 0\n    return sum(prices) + 5\n"
}
TEST = (
    "\n\ndef test_total():\n    from shop import total\n\n    assert (total([]), total([1, 2])) == (0, 8)\n"
)


@pytest.mark.thorough
def test_an_agent_that_puts_a_concern_right_leaves_none(world):
    run = shop(world, UNTESTED, {"tests/test_label.py": LABELS + TEST}, settings=MEASURE).run(task=TASK)
    assert (run["attempt"], run["concerns"], run["shown"]) == (2, [], True)
    assert "You are asked only once" in world.prompt(2) and "shop.py:" in world.prompt(2)


def test_a_concern_that_stays_is_shown_with_its_line_and_the_same_tree_is_not_checked_twice(world):
    world.settings(
        """notify = 'echo "$HARNESS_MESSAGE" > "$SCRATCH/new"; mv "$SCRATCH/new" "$SCRATCH/told"'"""
    )
    shop(world, UNTESTED, {}, settings=MEASURE).run("--detach", task=TASK)
    until((world.scratch / "told").exists)
    run = world.json("show")
    assert (run["state"], world.turns()) == ("READY_FOR_QA", ["implement 1", "repair 2"])
    [concern] = run["concerns"]
    place = f"shop.py:{concern['line']}"
    assert (concern["kind"], run["shown_by"][0]) == ("untested", "tests/test_pages.py::test_partial_page")
    for text in (world.hctl("show").stdout, (world.scratch / "told").read_text()):
        assert place in text and "test_partial_page" in text
    assert "1 concern" in world.hctl("ls").stdout
    assert world.sql("SELECT count(*) FROM evidence WHERE purpose = 'work'") == [(1,)]


@pytest.mark.thorough
def test_nothing_goes_back_without_an_attempt_or_from_a_persons_own_check(world):
    run = shop(world, UNTESTED, settings=f"{MEASURE}\nmax_attempts = 1").run(task=TASK)
    assert run["concerns"] and world.json("verify", run["id"])["concerns"] == run["concerns"]
    assert world.turns() == ["implement 1"]


@pytest.mark.thorough
def test_an_agent_that_finds_nothing_to_put_right_leaves_the_run_ready(world):
    editing = world.editing(UNTESTED, {})
    shop(world, settings=MEASURE)
    world.agent(f'{editing}; [ "$HARNESS_ATTEMPT" = 1 ] || echo "Outcome: no change"')
    assert world.run(task=TASK)["state"] == "READY_FOR_QA" and len(world.turns()) == 2
