"""`hctl retry`."""

import pytest

from tests.support.world import FIX

pytestmark = pytest.mark.thorough


def test_retry_starts_a_linked_run_from_the_old_branch(world):
    old = world.project(
        agent="echo wrong > value.txt; echo keep > kept.txt", settings="max_attempts = 1"
    ).run(status=1)
    world.hctl("gc")
    world.agent(f"test -e kept.txt && {FIX}")
    new = world.json("retry")
    assert (new["state"], new["retry_of"], new["base"], new["attempt"]) == (
        "READY_FOR_QA",
        old["id"],
        old["base"],
        1,
    )
    assert "value is wrong" in world.prompt(1) and world.json("show", old["id"])["state"] == "FAILED"
    world.hctl("merge")
    assert (world.repo / "kept.txt").exists()
