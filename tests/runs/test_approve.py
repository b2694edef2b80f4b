"""`hctl approve`, and the same approvals in the inbox and in a merge on a terminal."""

import getpass
from pathlib import Path

import pytest

from tests.support.approvals import TAMPER, pending
from tests.support.waiting import until
from tests.support.world import FIX


@pytest.fixture
def held(world):
    return world.project(TAMPER).run(status=3)


def test_an_approval_is_durable_and_records_who_gave_it(world, held):
    assert world.error("merge")["code"] == "CONFLICT"
    assert "--id" in world.error("approve", status=2)["hint"]
    assert world.error("approve", "--id", "0000")["code"] == "NOT_FOUND"
    assert "+off: true" in world.hctl("show").stdout
    until(lambda: world.json("status")["slots"]["busy"] == 0, "its slot to be free")
    world.kill_daemon()
    assert world.json("approve", "--id", pending(held), cwd=world.scratch)["state"] == "READY_FOR_QA"
    world.kill_daemon()
    [approval] = world.json("approve", held["id"], "--id", pending(held))["approvals"]
    assert (approval["status"], approval["decided_by"]) == ("approved", getpass.getuser())
    [event] = [event for event in world.events() if event["type"] == "approval.approved"]
    assert (event["actor"], event["payload"]["digest"]) == (getpass.getuser(), held["approvals"][0]["digest"])
    assert world.json("merge")["approvals"][0]["status"] == "approved"
    assert f"Approved by {getpass.getuser()}" in world.git("log", "-1")


def test_an_approval_lasts_while_its_findings_are_unchanged(world, held):
    world.hctl("approve", "--id", pending(held))
    Path(held["worktree"], "notes.txt").write_text("unrelated")
    stale = world.json("show")
    assert (stale["evidence"][0]["status"], stale["approvals"][0]["status"]) == ("stale", "stale")
    assert [approval["status"] for approval in world.json("verify", held["id"])["approvals"]] == ["approved"]
    world.agent("echo more >> notes.txt")
    assert world.json("revise", "More notes")["state"] == "READY_FOR_QA"

    Path(held["worktree"], ".gitlab-ci.yml").write_text("worse: true\n")
    again = world.json("verify", held["id"], status=3)
    assert [approval["status"] for approval in again["approvals"]] == ["pending", "stale"]
    assert world.error("approve", "--id", pending(held))["code"] == "STALE"


def test_what_has_changed_since_it_was_shown_cannot_be_approved(world, held):
    Path(held["worktree"], ".gitlab-ci.yml").write_text("swapped: true\n")
    error = world.error("approve", "--id", pending(held))
    assert error["code"] == "STALE" and "hctl verify" in error["hint"]
    assert world.json("inbox")["items"][0]["approval"] is None


def test_a_runs_own_processes_cannot_decide(world, held):
    commands = [
        f"approve --id {pending(held)}",
        f"reject {held['id']} --reason x",
        f"revise {held['id']} x",
        f"takeover {held['id']}",
    ]
    world.agent(
        "; ".join(f'hctl {command} --json >> "$SCRATCH/answers"' for command in commands) + f"; {FIX}"
    )
    world.run()
    assert (world.scratch / "answers").read_text().count("FORBIDDEN") == 4


@pytest.mark.thorough
def test_the_inbox_lists_what_waits_approvals_first(world):
    assert "Nothing waits" in world.project().hctl("inbox").stdout
    ready = world.run()
    world.agent(TAMPER)
    held = world.run(status=3)
    blocked = world.run("--check", "no-such-tool", status=3)
    failed = world.run("--check", "false", status=1)
    items = world.json("inbox")["items"]
    assert [item["run"] for item in items] == [held["id"], blocked["id"], ready["id"], failed["id"]]
    assert items[0]["approval"]["id"] == pending(held)
    text = world.hctl("inbox", cwd=world.scratch).stdout
    assert pending(held) in text and "adds .gitlab-ci.yml" in text and f"hctl merge {ready['id']}" in text


def test_on_a_terminal_merge_shows_the_findings_and_takes_the_approval(world, held):
    screen = world.on_a_terminal("merge", when={"Approve, and merge?": "\n"}, status=1)
    assert "+off: true" in screen and "tests: " in screen and world.json("show")["state"] == held["state"]

    def swap_then_agree():
        Path(held["worktree"], ".gitlab-ci.yml").write_text("swapped\n")

    assert "is stale" in world.on_a_terminal(
        "merge", when={"+off": swap_then_agree, "and merge?": "y\n"}, status=1
    )
    Path(held["worktree"], ".gitlab-ci.yml").write_text("off: true\n")
    assert "COMPLETE" in world.on_a_terminal("merge", when={"Approve, and merge?": "y\n"})
    assert (world.repo / ".gitlab-ci.yml").exists()


def test_on_a_terminal_approve_asks_and_a_clean_merge_does_not(world):
    world.project(f"{FIX}; printf 'a\\033[2Jb' > pytest.ini").run(status=3)
    screen = world.on_a_terminal("approve", when={"Approve?": "y\n"})
    assert r"+a\x1b[2Jb" in screen and "\x1b[2J" not in screen
    screen = world.on_a_terminal("merge")
    assert "given by" in screen and "COMPLETE" in screen
