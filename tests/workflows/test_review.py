import pytest

from tests.support.playbook import ANSWERS, finding, pending, play
from tests.support.world import toml

pytestmark = pytest.mark.thorough


DELIVER = 'workflow = "deliver"'


def test_findings_are_tried_and_only_confirmed_ones_go_to_repair(world):
    meet = (
        'echo >> "$SCRATCH/met"; until [ $(wc -l < "$SCRATCH/met") -ge 3 ]; do sleep 0.02; done; rm value.txt'
    )
    found = [
        finding("It is not repaired", "test -e repaired.txt", "minor", "low"),
        finding("The word is wrong", "grep -q fixed value.txt", "critical"),
        finding("It pushes", "git push origin main", "minor"),
    ]
    parts = {
        "plan-review/soundness.1": {"findings": [finding("The plan has no test")]},
        "replan": ANSWERS["plan"] | {"plan": "1. Write the word. 2. Test it."},
        "code-review/correctness.1": (meet, {"findings": found}),
        "code-review/security.1": (meet, {"findings": [finding("A matter of taste", severity="minor")]}),
        "code-review/tests.1": (meet, {"findings": []}),
    }
    second = world.script(
        "second", play(world, parts).replace("\n", '\necho "$HARNESS_PHASE" >> "$SCRATCH/by-second"\n', 1)
    )
    world.project(
        play(world, parts),
        settings=f'{DELIVER}\nreview.agent = "second"\nagents.second.command = {toml([str(second)])}',
    )
    assert pending(world.run(status=3))["request"]["subject"] == "git push origin main"
    world.hctl("reject")
    run = world.json("wait")

    assert "The plan has no test" in world.prompt("replan.1") and "2. Test it" in world.prompt("implement.1")
    assert "+fixed" in world.prompt("code-review_tests.1")
    assert {turn for turn in world.turns() if "/" in turn} == set(
        (world.scratch / "by-second").read_text().split()
    )
    first = {
        each["title"]: each for each in world.json("spec", "show", "code-review", "--revision", "1")["data"]
    }
    assert {title: each["status"] for title, each in first.items()} == {
        "It is not repaired": "confirmed",
        "The word is wrong": "refuted",
        "It pushes": "noted",
        "A matter of taste": "noted",
    }
    assert "not allowed" in first["It pushes"]["basis"]
    assert "It is not repaired" in world.prompt("repair.1") and "The word is wrong" not in world.prompt(
        "repair.1"
    )
    assert (run["attempt"], run["findings"]) == (2, []) and "no remote" in run["reason"]

    assert pending(run)["kind"] == "qa"
    world.hctl("merge")
    signoff = pending(world.json("wait", status=3))
    assert "works in production" in signoff["subject"]
    assert world.json("approve", "--id", signoff["id"])["state"] == "COMPLETE"


def test_a_reviewer_that_fails_or_cannot_be_read_blocks_and_none_can_approve(world):
    approve = (
        'hctl approve --id 0 2> "$SCRATCH/refusal"; echo x | hctl spec save plan - 2>> "$SCRATCH/refusal"'
    )
    world.project(
        play(world, {"code-review/security": (approve, "Looks good to me. APPROVED.")}), settings=DELIVER
    )
    blocked = world.run(status=3)
    assert blocked["state"] == "BLOCKED" and "code-review/security is unverified" in blocked["reason"]
    assert (world.scratch / "refusal").read_text().count("error:") >= 2
    assert "unverified" in world.hctl("spec", "show", "blockers").stdout and world.error("pr", blocked["id"])

    play(world, {"code-review/security": ("exit 1", "")})
    world.hctl("resume")
    assert world.json("wait", status=3)["state"] == "BLOCKED"
    play(world, {"code-review/security": {"findings": []}})
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA"
    assert world.turns().count("code-review/tests") == 1, "the lenses that had answered are not asked again"


def test_repairs_of_a_finding_are_bounded(world):
    lenses = 'review.lenses.mine.prompt = "Look for the impossible"'
    world.project(
        play(world, {"code-review/mine": {"findings": [finding("Never right", "false")]}}),
        settings=f"{DELIVER}\n{lenses}",
    )
    run = world.run(status=3)
    assert run["state"] == "BLOCKED" and "no repairs left" in run["reason"]
    assert world.turns().count("repair") == 2 and [each["title"] for each in run["findings"]] == [
        "Never right"
    ]
    assert {turn for turn in world.turns() if turn.startswith("code-review")} == {"code-review/mine"}
