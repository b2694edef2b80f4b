from pathlib import Path

import pytest

from tests.support.waiting import is_alive
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


@pytest.fixture
def working(world):
    run = world.project(f"echo half > half.txt; {world.gate('turn')}; {FIX}").run("--detach")
    return run, world.reached("turn")


def test_a_shell_opens_in_the_worktree_and_resume_verifies_the_edits(world, working):
    run, agent = working
    typed = f'{FIX}; echo "venv=[$VIRTUAL_ENV] $(cat half.txt)"; exit\n'
    screen = world.on_a_terminal("takeover", when={"Opening a shell": typed}, env={"VIRTUAL_ENV": "/mine"})
    assert "venv=[] half" in screen and f"hctl resume {run['id']}" in screen and not is_alive(agent)
    world.kill_daemon()
    assert "hctl wait" in world.hctl("resume").stdout
    done = world.json("wait")
    assert done["reason"] == "The agent did not finish its last turn."
    assert world.turns() == ["implement 1"] and world.git("show", f"{done['branch']}:value.txt") == "fixed"


def test_without_edits_the_interrupted_turn_goes_on(world, working):
    taken = world.json("takeover", "--conversation")
    assert (taken["state"], taken["folder"], taken["conversation"]) == ("PAUSED", taken["worktree"], None)
    assert "env" not in taken
    world.open("turn")
    world.hctl("resume")
    assert world.json("wait")["attempt"] == 1 and world.turns() == ["implement 1"] * 2


def test_a_ready_run_returns_as_it_was_or_has_failed_edits_repaired(world):
    run = world.project(settings="max_attempts = 1").run()
    world.hctl("takeover")
    assert world.error("merge", run["id"])["code"] == "CONFLICT"
    assert world.json("resume")["outcome"] == "proved"
    world.hctl("takeover")
    world.write({"value.txt": "slip\n", "mine.txt": ""}, run["worktree"])
    world.hctl("resume")
    assert world.json("wait")["attempt"] == 2 and "value is slip" in world.prompt(2)
    assert "mine.txt" in world.git("ls-tree", run["branch"])


def test_a_run_that_awaits_approval_can_be_put_right_by_hand(world):
    run = world.project(f"{FIX}; touch pytest.ini").run(status=3)
    world.hctl("takeover")
    world.hctl("resume")
    assert world.json("wait", status=3)["approvals"] == run["approvals"]
    world.hctl("takeover")
    Path(run["worktree"], "pytest.ini").unlink()
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA"


def test_here_lends_the_branch_and_resume_takes_it_back(world, working):
    run, _ = working
    world.write({"private.txt": "not for the run"})
    world.hctl("takeover", "--here")
    assert world.git("branch", "--show-current") == run["branch"] and (world.repo / "half.txt").exists()
    world.commit({"committed.txt": ""}, "My own commit")
    world.write({"value.txt": "fixed\n", "new.txt": ""})
    world.kill_daemon()
    world.hctl("takeover", "--here")
    assert "new.txt" in world.hctl("diff", "--stat").stdout

    assert "is back on main" in world.hctl("resume").stdout
    assert world.git("status", "--porcelain", "--branch") == "## main\n?? private.txt"
    assert world.json("wait")["state"] == "READY_FOR_QA" and world.turns() == ["implement 1"]
    assert "My own commit" in world.git("log", run["branch"])
    world.hctl("merge")
    assert world.git("diff", "--name-only", "main~").split() == [
        "committed.txt",
        "half.txt",
        "new.txt",
        "value.txt",
    ]


def test_here_refuses_to_mix_in_uncommitted_changes_or_overwrite_a_file(world, working):
    world.write({"value.txt": "mine\n"})
    assert "value.txt" in world.error("takeover", "--here")["message"]
    assert world.json("show")["state"] == "IMPLEMENTING"
    world.git("checkout", "value.txt")
    world.write({"half.txt": "mine"})
    assert "half.txt" in world.error("takeover", "--here")["message"]
    assert (world.repo / "half.txt").read_text() == "mine" and world.git("branch", "--show-current") == "main"
    world.open("turn")
    world.hctl("resume")
    world.hctl("wait")


def test_a_user_who_has_moved_on_is_left_where_they_are(world):
    run = world.project().run()
    world.hctl("takeover", "--here")
    world.commit({"extra.txt": ""})
    world.git("switch", "-c", "elsewhere", "main")
    world.write({"value.txt": "unrelated\n"})
    assert (
        world.json("verify", run["id"])["tree"]
        == world.git("rev-parse", f"{run['branch']}^{{tree}}")
        != run["tree"]
    )
    assert world.git("status", "--porcelain", "--branch") == "## elsewhere\n M value.txt"


def test_cancel_and_gc_leave_a_borrowed_branch_alone(world):
    world.project().run()
    world.hctl("takeover", "--here")
    mine = world.commit({"extra.txt": ""})
    world.write({"value.txt": "typing\n"})
    world.hctl("cancel")
    assert len(world.json("gc")["worktrees"]) == 1
    assert (world.git("rev-parse", "HEAD"), world.git("status", "--porcelain")) == (mine, " M value.txt")


@pytest.mark.parametrize("how", [(), ("--here",)])
def test_a_run_that_was_taken_over_when_ready_can_be_revised(world, how):
    world.project().run()
    world.hctl("takeover", *how)
    assert world.json("revise", "More")["state"] == "READY_FOR_QA" and world.turns()[-1] == "revise 2"


def test_a_retry_takes_up_the_edits_in_a_checkout_that_still_has_the_branch(world):
    world.project().run()
    world.hctl("takeover", "--here")
    world.write({"mine.txt": ""})
    assert "is still on its branch" in world.json("cancel")["reason"]
    assert "mine.txt" in world.git("ls-tree", world.json("retry")["branch"])
    assert world.git("status", "--porcelain", "--branch") == "## main"


def test_bare_verify_in_a_runs_worktree_uses_that_runs_checks(world):
    run = world.project().run("--check", "! test -e BAD")
    assert world.json("verify", cwd=run["worktree"])["checks_from"] == f"run {run['id']}"
    Path(run["worktree"], "BAD").touch()
    assert not world.json("verify", cwd=run["worktree"], status=1)["passed"]
    assert world.json("verify", "--check", "true", cwd=run["worktree"])["passed"]
