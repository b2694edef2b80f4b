"""Nothing is proved or landed with new conflict markers, or in the middle of a git operation."""

from pathlib import Path

import pytest

from tests.support.repositories import MARKERS, ready_run, shell
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


@pytest.fixture
def conflicting(world):
    """A proved run that conflicts with main, in a file that no check reads."""
    _, tree = ready_run(
        world, f"{FIX}; echo run > notes.txt", settings="max_attempts = 2", files={"notes.txt": "base\n"}
    )
    world.commit({"notes.txt": "main\n"})
    world.agent("echo $HARNESS_ATTEMPT > other.txt")
    return tree


@pytest.mark.parametrize("then", ["true", "git add -A", "git commit -am Merged"])
def test_no_route_proves_the_markers_of_a_merge(world, conflicting, then):
    before = world.git("rev-parse", "main")
    shell(world, f"git merge main; {then}", conflicting)

    assert "notes.txt" in world.error("verify", conflicting.name)["message"]
    assert world.error("merge")["code"] == "CONFLICT"
    world.hctl("takeover")
    assert "notes.txt" in world.error("resume")["message"]
    assert world.json("revise", "Go on", status=1)["state"] == "FAILED"
    assert "conflict markers" in world.prompt(3)
    world.hctl("retry", status=None)
    world.error("merge")
    assert world.git("rev-parse", "main") == before


@pytest.mark.parametrize("who", ["person", "agent"])
def test_a_merge_whose_conflicts_are_edited_away_lands(world, conflicting, who):
    shell(world, "git merge main", conflicting)
    if who == "person":
        (conflicting / "notes.txt").write_text("both\n")
        world.hctl("verify", conflicting.name)
    else:
        world.agent("git status | grep -q 'both modified' && echo both > notes.txt")
        world.hctl("revise", "Resolve it")
    assert world.json("merge")["state"] == "COMPLETE"
    assert world.git("show", "main:notes.txt") == "both"


@pytest.mark.parametrize(
    "operation",
    [
        "git rebase main; git checkout --theirs notes.txt; git add -A",
        "git cherry-pick main; git checkout --ours notes.txt; git add -A",
        "git format-patch -1 --stdout main | git am",
        "git bisect start",
        "git rebase --exec false HEAD~1",
    ],
)
def test_an_unfinished_operation_is_refused_and_left_as_it_is(world, conflicting, operation):
    shell(world, operation, conflicting)
    status = world.git("status", cwd=conflicting)
    for command in (["verify", conflicting.name], ["merge"]):
        assert "in the middle of" in world.error(*command)["message"]
    assert world.json("show")["outcome"] == "unproved"
    assert world.git("status", cwd=conflicting) == status


def test_an_agent_is_told_of_the_rebase_that_it_left_and_can_finish_it(world, conflicting):
    finish = "echo both > notes.txt; git add -A; GIT_EDITOR=true git rebase --continue"
    world.agent(f"if [ $HARNESS_ATTEMPT = 2 ]; then git rebase main; else {finish}; fi")
    assert world.json("revise", "Rebase it")["state"] == "READY_FOR_QA"
    assert "in the middle of a rebase" in world.prompt(3)
    world.hctl("merge")
    assert world.git("show", "main:notes.txt") == "both"


def test_a_conflict_that_leaves_no_markers_needs_a_decision(world):
    _, tree = ready_run(world, f"{FIX}; echo run > notes.txt", files={"notes.txt": "base\n"})
    world.git("rm", "notes.txt")
    world.git("commit", "--message", "Drop the notes")
    shell(world, "git merge main", tree)
    assert "still has conflicts" in world.error("verify", tree.name)["message"]
    assert "still has conflicts" in world.error("verify", cwd=tree)["message"]
    world.git("rm", "notes.txt", cwd=tree)
    world.hctl("verify", tree.name)
    assert world.json("merge")["state"] == "COMPLETE"


def test_markers_that_the_project_holds_on_purpose_are_no_conflict(world):
    agent = f"{FIX}; echo more >> example.txt; mv old.txt new.txt; printf 'Title\\n=======\\n' > title.rst"
    ready_run(world, agent, files={"example.txt": MARKERS, "old.txt": MARKERS})
    assert world.json("merge")["state"] == "COMPLETE"


def test_unresolved_work_cannot_be_approved(world):
    run = world.project(f"{FIX}; echo '# Edited' >> harness.toml").run(status=3)
    tree, approve = Path(run["worktree"]), ["approve", "--id", run["approvals"][0]["id"]]

    shell(world, "git bisect start", tree)
    assert "in the middle of a bisect" in world.error(*approve)["message"]
    shell(world, "git bisect reset", tree)
    (tree / "notes.txt").write_text(MARKERS)
    assert "conflict markers" in world.error(*approve)["message"]
    assert world.json("show")["state"] == run["state"]

    (tree / "notes.txt").unlink()
    world.hctl(*approve)
    world.run_when("READY_FOR_QA")


def test_an_attached_run_is_not_proved_in_the_middle_of_a_merge(world):
    world.project(files={"notes.txt": "base\n"})
    shell(
        world, "git switch -c side; echo side > notes.txt; git commit -am Side; git switch main", world.repo
    )
    world.commit({"notes.txt": "main\n"})
    world.on_a_terminal("trust", when={"[y/N]": "y\n"})
    world.hctl("attach", "start", "Fix")
    shell(world, f"git merge side; {FIX}", world.repo)
    assert "in the middle of a merge" in world.error("attach", "verify")["message"]
    world.git("commit", "--all", "--message", "Merged")
    assert "notes.txt" in world.error("attach", "verify")["message"]
