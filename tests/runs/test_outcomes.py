"""The four ways in which an agent ends its turn, and what it is told for the next."""

import json

import pytest

from harnessd.workflow import conclusions
from harnessd.workflow.conclusions import Conclusion
from tests.support.playbook import ANSWERS, REPORT, pending, play
from tests.support.world import FIX

SDD = 'workflow = "sdd"'


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("It works.", Conclusion("done", None, "It works.")),
        ("Why.\nTitle: Fix it\nOutcome: done", Conclusion("done", "Fix it", "Why.")),
        ("Which?\r\n\r\nOUTCOME: Question\r\n\r\n", Conclusion("question", None, "Which?")),
        ("Why.\n**Title:** Fix `a`\n**Outcome:** `gave up`.", Conclusion("gave up", "Fix `a`", "Why.")),
        ("Why.\n```\nOutcome: no change\nTitle: None\n```", Conclusion("no change", "None", "Why.")),
        ("Outcome: gave up - there is no key", Conclusion("gave up", None, "there is no key")),
        ("Outcome: gave up\nThen it worked.", Conclusion("done", None, "Outcome: gave up\nThen it worked.")),
        ("Outcome: questionable", Conclusion("done", None, "Outcome: questionable")),
        ("I set\n    title: Home\nin it.", Conclusion("done", None, "I set\n    title: Home\nin it.")),
    ],
)
def test_an_outcome_is_the_last_line_however_it_is_dressed(answer, expected):
    assert conclusions.read(answer) == expected


def test_the_receipt_has_the_agents_title_summary_and_files(world):
    world.project(
        agent=f"{FIX}; touch new.txt; printf 'It was misspelt.\\nTitle: Spell it right\\nOutcome: done\\n'"
    )
    run = world.run()
    assert (run["title"], run["summary"]) == ("Spell it right", "It was misspelt.")
    assert (run["files"], run["judged"]) == (["new.txt", "value.txt"], None)
    shown = world.hctl("show").stdout
    assert "Spell it right" in shown and "It was misspelt." in shown and "new.txt, value.txt" in shown
    assert "Spell it right" in world.hctl("ls").stdout
    assert world.prompt(1).startswith("# Task\n\nFix the value\n")


def test_a_question_waits_for_its_answer_and_spends_no_attempt(world):
    agent = (
        f'if grep -q "say 7" "$SCRATCH/prompt-1"; then {FIX}; '
        "else touch draft; printf 'Which word?\\nOutcome: question\\n'; fi"
    )
    asked = world.project(agent=agent, settings="max_attempts = 1").run(status=3)
    assert (asked["state"], asked["files"], asked["evidence"][0]["status"]) == (
        "CLARIFYING",
        ["draft"],
        "unverified",
    )
    assert [(each["id"], each["question"]) for each in asked["questions"]] == [("Q1", "Which word?")]
    assert "own words" in world.error("answer", "--recommended", status=2)["hint"]
    world.hctl("answer", "Q1=7")
    assert world.json("wait", status=3)["questions"][0]["id"] == "Q2"
    world.kill_daemon()
    world.hctl("answer", "Q2=I say 7")
    run = world.json("wait")
    assert (run["attempt"], run["files"], world.turns()) == (1, ["draft", "value.txt"], ["implement 1"] * 3)
    assert "Which word?" in world.prompt(1) and "ended with a question" in world.prompt(1)


def test_an_agent_that_gives_up_is_never_ready_and_its_retry_knows_why(world):
    world.project(agent=f"{FIX}; printf 'The API has no such call.\\nOutcome: gave up\\n'")
    run = world.run(status=1)
    assert (run["state"], run["reason"]) == ("FAILED", "The agent gave up: The API has no such call.")
    assert world.git("show", f"{run['branch']}:value.txt") == "fixed" and world.turns() == ["implement 1"]
    world.agent("true")
    assert world.json("retry")["files"] == ["value.txt"]
    assert "The API has no such call." in world.prompt(1) and "-broken\n+fixed" in world.prompt(1)


def test_no_change_waits_for_a_person_who_may_accept_it(world):
    world.project(agent="printf 'It is right already.\\nOutcome: no change\\n'")
    run = world.run(status=3)
    assert run["state"] == "AWAITING_HUMAN_APPROVAL" and "It is right already." in run["reason"]
    assert world.json("inbox")["items"][0]["approval"]["id"] == pending(run)["id"]
    done = world.json("approve", "--id", pending(run)["id"])
    assert (done["state"], done["merged_commit"], done["approvals"][0]["status"]) == (
        "COMPLETE",
        None,
        "approved",
    )
    assert "nothing to merge" in world.error("merge", run["id"])["message"]
    assert world.git("rev-parse", "main") == run["base"] and world.turns() == ["implement 1"]


@pytest.mark.thorough
@pytest.mark.parametrize("command", [("revise", "Look again"), ("reject", "--reason", "Look again")])
def test_no_change_can_be_sent_back(world, command):
    world.project(agent=f'if [ "$HARNESS_PHASE" = revise ]; then {FIX}; else echo "Outcome: no change"; fi')
    world.run(status=3)
    world.hctl(*command)
    assert world.json("wait")["state"] == "READY_FOR_QA" and "Look again" in world.prompt(2)


@pytest.mark.thorough
def test_accepting_no_change_passes_no_work_unchecked(world):
    world.project(agent='echo wrong > value.txt; echo "Outcome: no change"', settings="max_attempts = 1")
    world.hctl("approve", "--id", pending(world.run(status=3))["id"])
    assert world.json("wait", status=1)["evidence"][0]["status"] == "failed"


def test_a_repair_gets_the_change_the_last_answer_and_whose_failures_they_are(world):
    agent = f'if [ "$HARNESS_ATTEMPT" = 1 ]; then touch litter; echo wrong > value.txt; echo "I guessed"; else {FIX}; rm litter; fi'
    world.project(agent=agent, check_settings='[checks.tidy]\nrun = "test ! -e litter"').run()
    prompt = world.prompt(2)
    assert "-broken\n+wrong" in prompt and "I guessed" in prompt
    assert "on the base too. Fix them all the same, related or not: the check `tests`." in prompt
    assert "did not fail on the base: the check `tidy`." in prompt


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("phase", "answer", "state"),
    [
        ("apply-progress", f"{json.dumps(REPORT)}\nOutcome: done", "READY_FOR_QA"),
        ("apply-progress", "No way.\nOutcome: gave up", "FAILED"),
        ("apply-progress", REPORT | {"ending": {"outcome": "gave up", "message": "No way."}}, "FAILED"),
        ("apply-progress", REPORT | {"ending": {"outcome": "question", "message": "No way?"}}, "CLARIFYING"),
        ("design", "No way.\nOutcome: no change", "AWAITING_HUMAN_APPROVAL"),
        ("explore", "No way?\nOutcome: question", "CLARIFYING"),
    ],
)
def test_outcomes_hold_in_other_workflows(world, phase, answer, state):
    run = world.project(play(world, {phase: (FIX, answer)}), settings=SDD).run(status=None)
    assert (run["state"], world.turns().count(phase)) == (state, 1)
    if state == "READY_FOR_QA":
        assert (run["title"], run["summary"]) == ("Fix the value", "Wrote the value")
        assert "There is one file." in world.prompt("apply-progress.1")
        assert "Values stay in plain text" in world.prompt("apply-progress.1")
    else:
        assert "No way" in json.dumps([run["reason"], run["questions"]])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("answer", "text"), [("Q1=1", "The value is repaired"), ("--recommended", "The value is fixed")]
)
def test_only_a_person_amends_a_criterion(world, answer, text):
    proposal = {
        "amendments": [{"id": "AC-1", "text": "The value is repaired", "checks": ["tests"]}],
        "ending": {"outcome": "question", "message": "Nothing stays fixed."},
    }
    parts = {"apply-progress.1": REPORT | proposal, "apply-progress": ANSWERS["apply-progress"]}
    asked = world.project(play(world, parts), settings=SDD).run(status=3)
    assert "amend AC-1. Nothing stays fixed." in asked["questions"][0]["question"]
    assert asked["criteria"][0]["text"] == "The value is fixed"
    world.hctl("answer", answer)
    [criterion] = world.json("wait")["criteria"]
    assert (criterion["id"], criterion["text"], criterion["status"]) == ("AC-1", text, "verified")
