"""`hctl gc`."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.thorough


def test_gc_keeps_a_worktree_whose_work_it_cannot_save(world):
    run = world.project(agent="true").run(status=1)
    world.git("init", "--quiet", "nested", cwd=run["worktree"])
    world.git("commit", "--allow-empty", "-m", "only here", cwd=f"{run['worktree']}/nested")
    [kept] = world.json("gc")["kept"]
    assert "nested" in kept["reason"] and Path(run["worktree"], "nested/.git").exists()
