"""What can be made again is freed by itself, and nothing else is."""

import os
import time
from pathlib import Path

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.thorough

SETUP = 'setup = "mkdir -p node_modules/lib && echo installed > node_modules/lib/index.js"'


def test_an_ended_run_gives_up_its_install_but_no_file_of_a_persons(world):
    world.project(settings=SETUP, files={".gitignore": "node_modules/\nnotes/\n"})
    edited, ended, ready = (world.run(task=f"Fix the value, try {number}") for number in range(3))
    library = "node_modules/lib/index.js"
    world.write({"notes/todo": "mine"}, Path(ended["worktree"]))
    os.utime(Path(edited["worktree"], library), (time.time() + 60,) * 2)
    world.hctl("cancel", edited["id"])
    world.hctl("cancel", ended["id"])

    until(lambda: "installs.freed" in [event["type"] for event in world.events(ended["id"])])
    assert not Path(ended["worktree"], "node_modules").exists()
    assert Path(ended["worktree"], "notes/todo").read_text() == "mine"
    until(lambda: (world.json("status").get("disk") or {}).get("worktrees") == 3)
    assert Path(edited["worktree"], library).exists() and Path(ready["worktree"], library).exists()
    assert "3 worktrees" in world.hctl("status").stdout


def test_a_landed_runs_branch_moves_out_of_the_users_list(world):
    world.project()
    run = world.run()
    work = world.git("rev-parse", run["branch"])
    world.hctl("merge")

    until(lambda: not world.git("branch", "--list", "harness/*"))
    assert world.git("rev-parse", f"refs/harnessd/merged/{run['id']}") == work
    assert "value" in world.hctl("diff", run["id"]).stdout
    until(lambda: "worktree.removed" in [event["type"] for event in world.events(run["id"])])

    # As an earlier version left it, and then with work that did not land.
    world.git("branch", run["branch"], work)
    world.hctl("gc")
    assert not world.git("branch", "--list", "harness/*")
    world.git("branch", run["branch"], run["base"])
    world.hctl("gc")
    assert world.git("branch", "--list", "harness/*")
