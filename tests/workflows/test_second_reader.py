"""In `quick`, a second reader can hold work back, and never pass it."""

import pytest

from tests.support.playbook import finding, play
from tests.support.world import FIX

JUDGE = "judge = true"
HALF_DONE = {"findings": [finding("The second half is missing", "test -e repaired.txt")]}


def project(world, parts, settings=""):
    parts = {"implement": (FIX, "Trust me."), **parts}
    return world.project(play(world, parts), settings=f"{JUDGE}\n{settings}")


def test_a_finding_that_the_daemon_reproduces_goes_back_to_the_agent(world):
    found = {"findings": [*HALF_DONE["findings"], finding("The word is wrong", "grep -q fixed value.txt")]}
    run = project(world, {"judge/task.1": found}).run()
    assert world.turns() == ["implement", "judge/task", "repair", "judge/task"]
    assert (run["state"], run["judged"], run["attempt"], run["findings"]) == ("READY_FOR_QA", "passed", 2, [])
    assert "+fixed" in world.prompt("judge_task.1") and "Trust me" not in world.prompt("judge_task.1")
    assert "second half" in world.prompt("repair.1") and "word is wrong" not in world.prompt("repair.1")
    assert "confirmed no fault (its cost is unknown)" in world.hctl("show").stdout

    world.write({"mine.txt": "x"}, run["worktree"])
    assert world.json("verify", run["id"])["judged"] is None and len(world.turns()) == 4


@pytest.mark.thorough
@pytest.mark.parametrize("settings", ["max_attempts = 1", "max_attempts = 9"])
def test_findings_that_stand_wait_for_a_person_who_can_overrule_them(world, settings):
    parts = {"judge/task": HALF_DONE, "repair": "It is complete.\nOutcome: no change"}
    run = project(world, parts, settings).run(status=3)
    assert (run["state"], run["judged"]) == ("BLOCKED", "failed") and "second half" in run["reason"]
    assert world.turns().count("repair") <= 1
    world.error("merge", run["id"])
    overruled = world.json("verify", run["id"])
    assert (overruled["state"], overruled["judged"]) == ("READY_FOR_QA", "failed")


@pytest.mark.thorough
@pytest.mark.parametrize("reader", ["Looks good to me!", ("exit 1", ""), ("no-such-program; exit 127", "")])
def test_a_reader_with_no_usable_verdict_leaves_the_run_ready_and_unjudged(world, reader):
    run = project(world, {"judge/task": reader}).run()
    assert (run["state"], run["judged"]) == ("READY_FOR_QA", None) and "unjudged" in run["reason"]
    assert "no verdict" in world.hctl("show").stdout


@pytest.mark.thorough
def test_a_reproduced_fault_stands_though_the_reader_then_says_nothing(world):
    parts = {"judge/task.1": HALF_DONE, "judge/task": "Hm.", "repair": ("touch other.txt", "Done.")}
    run = project(world, parts, "max_attempts = 2").run(status=3)
    assert (run["state"], run["judged"]) == ("BLOCKED", "failed")


@pytest.mark.thorough
def test_failing_work_is_never_read_and_so_never_passed(world):
    run = project(world, {"implement": ("touch a", "Done.")}, "max_attempts = 1").run(status=1)
    assert (world.turns(), run["judged"]) == (["implement"], None)


@pytest.mark.parametrize(
    ("settings", "agent", "is_on"),
    [("", "script", False), ("", "claude", True), ("", "opencode", True), ("judge = false", "codex", False)],
)
def test_it_is_on_by_default_for_the_built_in_agents(world, settings, agent, is_on):
    plan = world.project(settings=settings).run("--agent", agent, "--mode", "dry-run")
    assert ("judge" in [step["phase"] for step in plan["route"]]) == is_on
