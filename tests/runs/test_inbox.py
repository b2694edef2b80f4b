"""Failed runs in the inbox."""

import pytest

from tests.support.world import FIX

pytestmark = pytest.mark.thorough


def waiting(world):
    return {item["run"]: item["state"] for item in world.json("inbox")["items"]}


def test_a_failed_run_waits_until_it_is_retried_revised_or_dismissed(world):
    world.project("echo wrong > value.txt", settings="max_attempts = 1")
    retried, revised, dismissed = (world.run("--detach")["id"] for _ in range(3))
    for run in (retried, revised, dismissed):
        world.run_when("FAILED", run)
    world.hctl("daemon", "stop")
    assert waiting(world) == dict.fromkeys([retried, revised, dismissed], "FAILED")
    assert f"hctl dismiss {dismissed}" in world.hctl("inbox").stdout

    world.agent(FIX)
    ready = [world.json("retry", retried)["id"], world.json("revise", revised, "Try harder")["id"]]
    assert "hctl cancel" in world.error("dismiss", ready[0])["hint"]
    assert world.json("dismiss")["id"] == dismissed
    assert waiting(world) == dict.fromkeys(ready, "READY_FOR_QA") and world.json("inbox")["omitted"] == 0
    assert world.json("show", dismissed)["state"] == "FAILED"
