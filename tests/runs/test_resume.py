"""`hctl resume` after a pause. test_blocked.py has it after a block, and test_takeover.py after a takeover."""

import shutil

import pytest

from tests.support.waiting import is_alive
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


def test_a_pause_during_the_checks_resumes_with_the_checks(world):
    # The base is checked beside the turn, and may reach a gate first.
    world.project(check=f"[ $HARNESS_PHASE = base ] && exit; {world.gate('check')}").run("--detach")
    check = world.reached("check")
    world.hctl("pause")
    assert not is_alive(check) and not any((world.home / "checkouts").iterdir())
    world.open("check")
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA" and world.turns() == ["implement 1"]


def test_a_worktree_that_was_deleted_is_made_again_from_the_branch(world):
    world.project(agent=f"echo note >> notes.txt; {world.gate('turn')}; {FIX}").run("--detach")
    world.reached("turn")
    shutil.rmtree(world.json("pause")["worktree"])
    world.open("turn")
    world.hctl("resume")
    assert world.git("show", f"{world.json('wait')['branch']}:notes.txt") == "note\nnote"
