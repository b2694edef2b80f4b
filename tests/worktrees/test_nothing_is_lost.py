"""No commit or file of a run is dropped, whatever was done in its worktree, or to the folders around it."""

import shutil
from pathlib import Path

import pytest

from tests.support.repositories import blob_id, reachable, ready_run, shell
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize(
    "moves",
    [
        "git checkout HEAD~1",
        "git reset --hard HEAD~1",
        "git checkout --orphan fresh",
        "git checkout --detach; git branch -D {branch}; git checkout HEAD~1",
        "git commit --amend -m Reworded",
    ],
)
def test_gc_keeps_every_commit_wherever_head_was_left(world, moves):
    run = world.project("echo half > work.txt", settings="max_attempts = 1").run(status=1)
    tree, saved = Path(run["worktree"]), world.git("rev-parse", run["branch"])
    assert shell(world, moves.format(**run), tree).returncode == 0
    shell(world, "echo mine > mine.txt; git add -A; git commit -m Mine; echo loose > loose.txt", tree)
    mine = world.git("rev-parse", "HEAD", cwd=tree)

    assert world.json("gc")["worktrees"] == [run["id"]] and not tree.exists()
    assert {saved, mine, blob_id(world, "loose\n")} <= reachable(world)


def test_a_look_at_an_old_commit_leaves_the_branch_with_the_work(world):
    run = world.project("echo half > work.txt", settings="max_attempts = 1").run(status=1)
    world.git("checkout", "HEAD~1", cwd=run["worktree"])
    world.hctl("gc")
    assert world.git("show", f"{run['branch']}:work.txt") == "half"


def test_what_an_agent_commits_and_then_abandons_is_kept_and_named(world):
    detour = "echo tried > idea.txt; git add -A; git commit -m Idea; git reset --hard HEAD~1"
    run, _ = ready_run(world, f"{detour}; {FIX}")
    world.hctl("merge")
    [ref] = [event["payload"]["ref"] for event in world.events(run["id"]) if event["type"] == "work.kept"]
    assert world.git("show", f"{ref}:idea.txt") == "tried"


def test_a_file_is_work_even_if_the_runs_side_files_are_gone(world):
    world.write({".env": "KEY=private\n"})
    run, tree = ready_run(world, settings='copy = [".env"]')
    shutil.rmtree(world.home / "runs" / run["id"])
    (tree / "added.txt").write_text("by hand\n")

    assert world.error("merge")["code"] == "STALE"
    world.hctl("verify", run["id"])
    world.hctl("merge")
    assert world.git("ls-files").split() == ["added.txt", "harness.toml", "value.txt"]


@pytest.mark.parametrize("lost", ["link", "entry", "branch"])
def test_a_worktree_that_has_lost_its_ties_to_the_repository_gets_them_back(world, lost):
    run, tree = ready_run(world)
    if lost == "link":
        (tree / ".git").unlink()
    elif lost == "entry":
        shutil.rmtree(world.repo / ".git/worktrees")
    else:
        world.git("update-ref", "-d", f"refs/heads/{run['branch']}")
    (tree / "added.txt").write_text("by hand\n")
    world.hctl("verify", run["id"])
    world.hctl("merge")
    assert world.git("show", "main:added.txt", "main:value.txt").split("\n") == ["by hand", "fixed"]


@pytest.mark.parametrize("is_cloned_afresh", [False, True])
def test_when_the_repository_is_gone_the_run_can_be_ended_and_its_files_are_kept(world, is_cloned_afresh):
    world.project()
    world.git("clone", "--bare", ".", world.folder / "remote.git")
    world.git("remote", "add", "origin", world.folder / "remote.git")
    run = world.run()
    shutil.rmtree(world.repo)
    if is_cloned_afresh:
        world.git("clone", "remote.git", world.repo, cwd=world.folder)
        assert [each["id"] for each in world.json("ls")["runs"]] == [run["id"]]

    error = world.error("merge", run["id"])
    assert "is gone" in error["message"] and run["worktree"] in error["hint"]
    assert [each["id"] for each in world.json("ls", "--all")["runs"]] == [run["id"]]
    assert world.json("cancel", run["id"])["state"] == "CANCELLED"
    collected = world.json("gc")
    assert (collected["worktrees"], collected["kept"]) == ([run["id"]], [])
    rescued = world.home / "rescued" / run["id"]
    assert str(rescued) in collected["rescued"][0]["reason"]
    assert (rescued / "value.txt").read_text() == "fixed\n"


@pytest.mark.parametrize("how", ["git worktree remove ../feature", "rm -rf ../feature"])
def test_a_run_outlives_the_worktree_in_which_it_began(world, how):
    world.project()
    world.git("worktree", "add", "../feature")
    run = world.run(cwd=world.folder / "feature")
    assert shell(world, how, world.repo).returncode == 0

    world.agent("echo more > more.txt")
    assert world.json("revise", run["id"], "Add more")["state"] == "READY_FOR_QA"
    assert world.json("merge", run["id"])["state"] == "COMPLETE"
    assert world.git("show", "feature:value.txt") == "fixed"


def test_a_repository_can_move_while_it_has_a_runs_branch(world):
    ready_run(world)
    world.hctl("takeover", "--here")
    world.write({"added.txt": "by hand\n"})
    world.repo = world.repo.rename(world.folder / "renamed")
    world.hctl("resume")
    world.hctl("wait")
    world.hctl("merge")
    assert world.git("show", "main:added.txt") == "by hand"
