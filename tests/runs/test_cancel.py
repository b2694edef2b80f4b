"""`hctl cancel`. test_processes.py shows that it leaves no process."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.thorough


def test_cancel_then_gc_leaves_the_work_on_the_branch(world):
    world.project(agent=f"echo half > half.txt; {world.gate('turn')}").run("--detach")
    world.reached("turn")
    run = world.json("cancel")
    assert run["state"] == "CANCELLED" and world.git("show", f"{run['branch']}:half.txt") == "half"
    world.hctl("wait", status=1)
    Path(run["worktree"], "later.txt").write_text("by hand")

    assert world.json("gc", "--dry-run")["worktrees"] == [run["id"]] and Path(run["worktree"]).exists()
    assert world.json("gc")["worktrees"] == [run["id"]] and not Path(run["worktree"]).exists()
    assert world.git("diff", "--name-only", "main", run["branch"]).split() == ["half.txt", "later.txt"]
    assert (
        len(world.git("worktree", "list").splitlines()) == 1
        and world.git("for-each-ref", "refs/harnessd") == ""
    )
    assert world.json("show")["worktree"] is None and "+half" in world.hctl("diff").stdout
    assert world.json("gc")["worktrees"] == []
