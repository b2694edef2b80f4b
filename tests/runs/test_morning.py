"""What the user finds after a night's work, and how they steer many runs."""

import json

import pytest

from tests.runs.test_notifications import told
from tests.support import night

pytestmark = pytest.mark.thorough

NOTIFY = """notify = 'echo "$HARNESS_TITLE$FROM_CLIENT" >> "$SCRATCH/told"'"""
CLIENT = {"FROM_CLIENT": "!"}


def test_a_batch_is_told_of_once_and_the_inbox_sums_it_up(world):
    world.settings(NOTIFY)
    night.project(world, "max_attempts = 1")
    world.write({"tonight.md": "- add a\n- fail\n  - add b\n    - add c\n- wait now d\n"}, world.scratch)
    sent = world.json("run", "--batch", str(world.scratch / "tonight.md"), "--land", env=CLIENT)
    first, failing, child, grandchild, last = (run["id"] for run in sent["runs"])
    world.run_when("COMPLETE", first)
    world.run_when("FAILED", failing)
    world.reached("agent")
    assert told(world) == []
    world.kill_daemon()
    world.open("agent")
    world.hctl("wait", "--all", status=1)
    assert told(world) == ["tonight.md in project: 2 landed, 1 failed, 2 held!"]

    inbox = world.json("inbox")
    assert [(item["run"], item["holds"]) for item in inbox["items"]] == [(failing, [child, grandchild])]
    assert [landed["run"] for landed in inbox["landed"]] == night.landed(world) == [first, last]
    assert (inbox["cost"]["usd"], inbox["cost"]["unknown_runs"], inbox["omitted"]) == (None, 3, 0)
    world.sql("UPDATE phases SET cost_usd = 0.25 WHERE run = ? AND agent IS NOT NULL", first)
    text = world.hctl("inbox").stdout
    for part in (
        "Landed (2)",
        "No attempts are left",
        f"hctl retry {failing}",
        "at least $0.25, and unknown for 2",
    ):
        assert part in text

    # With their cause out of the list, the first that it holds stands for them.
    world.hctl("dismiss", failing)
    cleared = world.json("inbox", "--clear")
    assert [(item["run"], item["holds"]) for item in cleared["items"]] == [(child, [grandchild])]
    assert not cleared["landed"] and len(told(world)) == 1


def test_a_landing_is_news_only_if_nobody_followed_it(world):
    world.settings(NOTIFY)
    night.project(world)
    followed, left, clashing = night.ready_runs(world, "list a", "add b", "list c")
    before = len(told(world))
    world.hctl("merge", followed)
    assert len(told(world)) == before
    inbox = world.json("inbox")
    assert not inbox["landed"]
    assert [(item["behind"], item["conflicts"]) for item in inbox["items"]] == [(1, ["list.txt"]), (1, [])]

    world.hctl("merge", left, clashing, "--detach", env=CLIENT, status=None)
    world.hctl("wait", "--all")
    assert set(told(world)[before:]) == {
        f"Run {left} in project has landed!",
        f"Run {clashing} in project has not landed!",
    }
    assert [landed["run"] for landed in world.json("inbox")["landed"]] == [left]
    assert "(not landed, in conflict)" in world.hctl("inbox").stdout


def test_a_question_is_told_at_once_only_if_it_holds_up_other_runs(world):
    world.settings(f"slots = 3\n{NOTIFY}")
    waits = f'if grep -q "Take long" "$SCRATCH/prompt-$HARNESS_RUN"; then {world.gate("turn")}; fi'
    world.project(
        f'#!/bin/sh\ncat > "$SCRATCH/prompt-$HARNESS_RUN"\n{waits}\nprintf "Which colour?\\nOutcome: question\\n"'
    )
    world.write({"tonight.md": "- Paint\n  - Varnish\n- Sand\n- Take long\n"}, world.scratch)
    parent, _, alone, _ = (
        run["id"] for run in world.json("run", "--batch", str(world.scratch / "tonight.md"))["runs"]
    )
    for run in (parent, alone):
        world.run_when("CLARIFYING", run)
    assert told(world) == [f"Run {parent} in project is CLARIFYING"]
    assert "Q1 Which colour?" in world.hctl("inbox").stdout


def test_several_runs_are_changed_at_once(world):
    night.project(world)
    first, second, third = night.ready_runs(world, "add a", "add b", "add c")
    assert "Nothing was changed" in world.error("cancel", first, "zzz")["message"]
    assert world.json("cancel", first)["state"] == "CANCELLED"

    result = world.json("verify", first, second, second[:5], status=1)
    assert [(run["id"], run["outcome"]) for run in result["runs"]] == [
        (first, "unproved"),
        (second, "proved"),
    ]
    assert [(error["run"], error["code"]) for error in result["errors"]] == [(first, "CONFLICT")]
    assert "Done for 2 of 2" in world.hctl("cancel", second, third).stdout
    retries = world.json("retry", first, second, "--land")["runs"]
    assert [(run["retry_of"], run["state"]) for run in retries] == [(first, "COMPLETE"), (second, "COMPLETE")]
    world.error("approve", first, second, status=2)
    world.error("revise", "fix", "the", "bug", status=2)


def test_a_turn_is_interrupted_at_no_cost_and_its_prompts_are_kept(world):
    world.settings("slots = 1")
    world.project(
        f"if [ -e begun ]; then echo fixed > value.txt; else touch begun; {world.gate('turn')}; fi",
        settings="max_attempts = 1",
    )
    secret = "ghp_" + "a1B2" * 9
    run = world.run("--detach", task=f"Fix the value, with {secret}")["id"]
    world.reached("turn")
    world.run("--detach", task="Wait for the slot")
    revised = world.json("revise", "--now", run, "Leave the marmalade alone")
    assert (revised["outcome"], revised["attempt"], revised["files"]) == ("proved", 1, ["begun", "value.txt"])

    def prompts():
        pieces = map(json.loads, world.hctl("logs", run, "--prompts", "--json").stdout.splitlines())
        return [piece["text"] for piece in pieces]

    first, second = prompts()
    assert "Fix the value" in first and secret not in first and "marmalade" not in first
    assert "Leave the marmalade alone" in second and "was interrupted" in second
    assert "marmalade alone" not in world.hctl("logs", run).stdout
    world.write({"value": "Leave the marmalade"}, world.scratch)
    with open(world.scratch / "value") as value:
        world.hctl("erase", stdin=value)
    assert "marmalade" not in "".join(prompts())
