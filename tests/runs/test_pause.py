"""`hctl pause`."""

import pytest

from tests.support.waiting import is_alive
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


def test_pause_stops_the_turn_keeps_its_work_and_survives_a_restart(world):
    world.project(
        agent=f"echo note >> notes.txt; {world.gate('turn')}; {FIX}", settings="max_attempts = 1"
    ).run("--detach")
    agent = world.reached("turn")
    paused = world.json("pause")
    assert paused["state"] == "PAUSED" and not is_alive(agent)
    assert world.git("show", f"{paused['branch']}:notes.txt") == "note"
    world.kill_daemon()
    world.hctl("wait", status=3)
    assert world.json("gc")["worktrees"] == []

    world.open("turn")
    assert world.json("resume")["state"] != "PAUSED"
    assert world.json("wait")["state"] == "READY_FOR_QA"
    assert world.turns() == ["implement 1", "implement 1"] and "was interrupted" in world.prompt(1)
