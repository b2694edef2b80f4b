"""`hctl verify`, of a run and of your own files."""

from pathlib import Path


def test_editing_the_worktree_makes_evidence_stale_until_it_is_verified(world):
    run = world.project().run()
    worktree = Path(run["worktree"])
    world.git("update-index", "--assume-unchanged", "value.txt", cwd=worktree)
    (worktree / "value.txt").write_text("fixed, differently\n")
    stale = world.json("show")
    assert (
        (stale["evidence"][0]["status"], stale["evidence"][0]["tree"])
        == ("stale", run["tree"])
        != ("stale", stale["tree"])
    )
    assert "(stale)" in world.hctl("ls").stdout
    world.hctl("wait", status=1)
    assert world.error("merge")["code"] == "STALE"

    fresh = world.json("verify", run["id"])
    assert fresh["evidence"][0]["status"] == "passed" and fresh["tree"] == stale["tree"]
    assert world.turns() == ["implement 1"]


def test_a_failed_verify_pauses_and_resume_hands_it_to_the_agent(world):
    run = world.project().run()
    Path(run["worktree"], "value.txt").write_text("oops\n")
    paused = world.json("verify", run["id"], status=1)
    assert (paused["state"], paused["evidence"][0]["status"], len(world.turns())) == ("PAUSED", "failed", 1)
    assert world.error("merge", run["id"])["code"] == "CONFLICT"
    world.hctl("resume")
    assert world.json("wait")["attempt"] == 2 and "value is oops" in world.prompt(2)


def test_verify_without_a_run_checks_the_users_own_files(world):
    world.project()
    assert world.json("verify", status=1)["evidence"][0]["excerpt"] == "AssertionError: value is broken"
    world.write({"value.txt": "fixed\n"})
    index = (world.repo / ".git/index").read_bytes()
    result = world.json("verify")
    assert result["passed"] and (world.repo / ".git/index").read_bytes() == index
    assert world.git("show", f"{result['tree']}:value.txt") == "fixed"
    assert (
        world.json("verify", "--check", "echo more >> value.txt", status=1)["evidence"][0]["status"]
        == "stale"
    )
    assert world.json("ls")["runs"] == []
