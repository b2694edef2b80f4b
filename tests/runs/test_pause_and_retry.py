"""pause, resume, cancel, retry and gc."""

import shutil
import signal
from pathlib import Path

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


def test_a_pause_during_the_checks_resumes_with_the_checks(world):
    # The base is checked beside the turn, and may reach a gate first.
    world.project(check=f"[ $HARNESS_PHASE = base ] && exit; {world.gate('check')}").run("--detach")
    check = world.reached("check")
    world.hctl("pause")
    assert not is_alive(check) and not any((world.home / "checkouts").iterdir())
    world.open("check")
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA" and world.turns() == ["implement 1"]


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


def test_gc_keeps_a_worktree_whose_work_it_cannot_save(world):
    run = world.project(agent="true").run(status=1)
    world.git("init", "--quiet", "nested", cwd=run["worktree"])
    world.git("commit", "--allow-empty", "-m", "only here", cwd=f"{run['worktree']}/nested")
    [kept] = world.json("gc")["kept"]
    assert "nested" in kept["reason"] and Path(run["worktree"], "nested/.git").exists()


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


def test_ctrl_c_detaches_and_the_run_goes_on(world):
    follower = world.project(agent=f"{world.gate('turn')}; {FIX}").spawn("run", "Fix it")
    while "Attempt 1" not in follower.stdout.readline():
        assert follower.poll() is None
    follower.send_signal(signal.SIGINT)
    assert "Detached" in follower.communicate()[0] and follower.returncode == 130
    world.open("turn")
    assert world.json("wait")["state"] == "READY_FOR_QA"


def test_a_worktree_that_was_deleted_is_made_again_from_the_branch(world):
    world.project(agent=f"echo note >> notes.txt; {world.gate('turn')}; {FIX}").run("--detach")
    world.reached("turn")
    shutil.rmtree(world.json("pause")["worktree"])
    world.open("turn")
    world.hctl("resume")
    assert world.git("show", f"{world.json('wait')['branch']}:notes.txt") == "note\nnote"
