"""Which run a command means, and what it says when that run is in the wrong state."""

import pytest

pytestmark = pytest.mark.thorough


def test_final_states_stay_final_and_refusals_say_what_to_do(world):
    run = world.project(agent="true").run(status=1)
    for command in ("pause", "resume", "cancel", "verify", "merge"):
        error = world.error(command, run["id"])
        assert (error["code"], "it is FAILED" in error["message"], "hctl retry" in error["hint"]) == (
            "CONFLICT",
            True,
            True,
        )
    assert not any((world.home / "callers").iterdir())


def test_a_change_needs_run_only_when_several_qualify(world):
    world.project(agent=world.gate("turn"))
    assert world.error("cancel")["code"] == world.error("show")["code"] == "NOT_FOUND"
    first, second = world.run("--detach")["id"], world.run("--detach")["id"]
    error = world.error("cancel", status=2)
    assert first in error["message"] and second in error["message"]
    assert world.json("show")["id"] == second
    assert world.json("cancel", second[:6].upper(), cwd=world.scratch)["id"] == second
    assert world.json("-C", str(world.repo), "cancel", cwd=world.scratch)["id"] == first
    assert world.error("show", "%")["code"] == "NOT_FOUND"
