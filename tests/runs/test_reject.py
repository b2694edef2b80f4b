"""`hctl reject`."""

from pathlib import Path

import pytest

from tests.support.approvals import TAMPER, pending


def test_a_rejection_goes_back_to_the_agent_even_after_its_last_attempt(world):
    held = world.project(TAMPER, settings="max_attempts = 1").run(status=3)
    world.agent("rm .gitlab-ci.yml")
    world.error("reject", status=2)
    world.error("reject", "--reason", " ", status=2)
    world.hctl("reject", "--reason", "Leave CI $(alone)")
    run = world.json("wait")
    assert (run["id"], run["attempt"], "Leave CI $(alone)" in world.prompt(2)) == (held["id"], 2, True)
    assert [(a["status"], a["reason"]) for a in run["approvals"]] == [("rejected", "Leave CI $(alone)")]
    assert world.error("approve", "--id", pending(held))["code"] == "CONFLICT"


@pytest.mark.thorough
def test_rejected_work_does_not_come_back_unchanged(world):
    world.project().run()
    world.hctl("reject", "--reason", "Not like that")
    run = world.json("wait", status=1)
    assert run["approvals"][0]["kind"] == "qa" and "very work that was rejected" in world.prompt(3)


def test_an_earlier_tree_that_passed_its_checks_cannot_be_slipped_into_a_merge(world):
    held = world.project(TAMPER).run(status=3)
    world.agent("rm .gitlab-ci.yml")
    world.hctl("reject", "--reason", "No")
    world.hctl("wait")
    Path(held["worktree"], ".gitlab-ci.yml").write_text("off: true\n")
    assert world.json("show")["tree"] == held["tree"] and world.error("merge")["code"] == "STALE"


@pytest.mark.thorough
def test_rejected_work_does_not_pass_through_a_retry(world):
    world.project().run()
    world.hctl("reject", "--reason", "No")
    world.hctl("wait", status=1)
    assert "very work that was rejected" in world.json("retry", status=1)["reason"]
