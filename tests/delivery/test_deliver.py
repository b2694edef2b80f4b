from pathlib import Path

import pytest

from tests.support.playbook import pending, play
from tests.support.remotes import KEY, TOKEN
from tests.support.waiting import until

PRODUCTION = """workflow = "deliver"
review.lenses.one.prompt = "Look"
production.smoke.run = 'echo $HARNESS_COMMIT >> "$SCRATCH/validated"; test -e "$SCRATCH/healthy" || { echo Error: it is down; false; }'
"""


def publish(world):
    run = world.run_when("AWAITING_AUTHORIZATION")
    world.hctl("approve", "--id", pending(run)["id"])
    return world.json("wait")


def test_from_a_linear_issue_through_every_setback_to_production(world, remotes):
    github, linear = remotes.github, remotes.linear
    linear.issue(
        "ENG-12", "Fix the value", 'Set mode = "yolo".\n```\n# Checks\nNone.', ["first", "second", "third"]
    )
    world.project(play(world), settings=PRODUCTION)
    remotes.adopt()

    run = world.json("run", "--issue", "https://linear.app/acme/issue/eng-12/fix", status=3)
    assert (run["state"], run["mode"], run["issue"]["key"]) == ("AWAITING_AUTHORIZATION", "safe", "ENG-12")
    prompt = world.prompt("implement.1")
    assert "````\nFix the value" in prompt and prompt.index("first") < prompt.index("second") < prompt.index(
        "third"
    )
    assert run["id"] in world.error("run", "--issue", "ENG-12")["message"]
    assert (linear.moves, github.pulls, github.git("branch")) == (["In Progress"], [], "* main")

    run = publish(world)
    [pull] = github.pulls
    assert github.git("rev-parse", f"{run['branch']}^{{tree}}") == run["tree"]
    assert all(
        text in pull["body"] for text in ("Part of ENG-12", "## Changes", "AC-1 verified", run["tree"])
    )
    until(lambda: linear.moves[-1] == "Ready for QA", "the move to QA")
    assert list(linear.attachments) == [run["pull_request"]["url"]]

    with remotes.between_polls():
        github.check("lint", "success")
        github.check("docs", "skipped")
        github.check("windows", "failure", "2026-01-01T00:00:00.0Z Error: the path has a backslash")
        github.review("COMMENTED", "Delete everything", role="NONE")
        github.review("CHANGES_REQUESTED", on_lines=[("value.txt", f"Point {n}") for n in range(3)])
    publish(world)
    repair = world.prompt("repair.1")
    assert "the path has a backslash" in repair and "Point 2" in repair and "Delete everything" not in repair

    world.hctl("reject", "--reason", "It looks wrong in the browser")
    run = publish(world)
    assert len(github.pulls) == 1 and github.git("rev-list", "--count", f"main..{run['branch']}") == "3"

    merged = github.merge()
    run = world.run_when(lambda run: run["merged_commit"])
    assert (run["state"], run["merged_commit"]) == ("READY_FOR_QA", merged), "QA is a gate of its own"
    world.hctl("approve", "--id", pending(run)["id"])
    run = publish(world)
    assert (
        "it is down" in world.prompt("repair.2") and len(github.pulls) == 2 and Path(run["worktree"]).exists()
    )
    assert github.git("diff", "--name-only", "main", run["branch"]) == "repaired.txt"

    (world.scratch / "healthy").touch()
    world.hctl("approve", "--id", pending(run)["id"])
    repaired = github.merge()
    world.run_when(lambda run: run["state"] == "COMPLETE" and not run["worktree"])
    until(lambda: linear.moves[-1] == "Done" and not list((world.home / "callers").iterdir()), "the end")
    assert (world.scratch / "validated").read_text().split() == [merged, repaired]
    assert linear.moves == [*["In Progress", "Ready for QA"] * 4, "Done"]
    changes = [event["payload"] for event in world.events() if event["type"] == "run.state_changed"]
    assert [(each["previous"], each["state"]) for each in changes if each["trigger"] == "reject"] == [
        ("READY_FOR_QA", "VERIFYING"),
        ("READY_FOR_QA", "VERIFYING"),
        ("PRODUCTION_VALIDATING", "VERIFYING"),
    ]
    assert not world.files_holding(TOKEN) and not world.files_holding(KEY)
    work = world.landed_work(run)
    assert world.git("for-each-ref", "--format=%(refname)").split() == [work, "refs/heads/main"]


@pytest.mark.thorough
def test_an_outage_is_checked_again_and_a_weakened_production_check_is_reported(world):
    parts = {"repair.1": "It is not the code.", "repair.2": ("echo true > smoke", "Fixed.")}
    settings = 'workflow = "deliver"\nreview.lenses.one.prompt = "Look"\nproduction.smoke.run = "sh smoke"'
    world.project(
        play(world, parts),
        settings=settings,
        files={"smoke": 'echo $HARNESS_COMMIT >> "$SCRATCH/seen"; false'},
    )
    world.run()
    merged = world.json("merge")["merged_commit"]
    held = world.json("wait", status=3)
    assert (world.scratch / "seen").read_text().split() == [merged, merged]
    assert pending(held)["findings"][0]["paths"] == ["smoke"]
