import subprocess
import time
from pathlib import Path

import pytest

from harnessd.delivery import description
from harnessd.workflow.artifact_kinds import Intent
from tests.support.remotes import LOST
from tests.support.repositories import MARKERS, shell
from tests.support.waiting import until
from tests.support.world import FIX


@pytest.fixture
def github(world, remotes):
    world.project(f"{FIX}; mkdir -p docs; echo $HARNESS_ATTEMPT > docs/value.md")
    remotes.adopt()
    return remotes.github


def publish(world, *flags, status=0):
    return world.json(
        "pr", *flags, "--hash", world.json("pr", *flags, status=None)["digest"][:12], status=status
    )


@pytest.mark.thorough
def test_a_quick_run_is_published_only_as_it_was_authorized(world, remotes, github):
    github.issue(7, "Fix the value", "It is broken.", ["Still", "broken", "today"])
    run = world.json("run", "--issue", "#7")
    assert "today" in world.prompt(1) and run["task"] == "acme/shop#7: Fix the value"
    assert "live run" in world.error("run", "--issue", "https://github.com/acme/shop/issues/7")["message"]

    draft = world.json("pr", "--branch", "fix/value", status=3)
    assert (
        "## Docs\n\n- `docs/value.md`" in draft["draft"]["body"]
        and "Closes acme/shop#7" in draft["draft"]["body"]
    )
    assert world.error("pr", "--hash", draft["digest"])["code"] == "STALE"
    assert world.error("pr", "--branch", "main", status=2) and world.error("pr", "--branch", "a..b", status=2)
    Path(run["worktree"], "value.txt").write_text("fixed, and edited\n")
    assert world.error("pr", "--branch", "fix/value", "--hash", draft["digest"])["code"] == "STALE"
    world.hctl("verify", run["id"])
    assert world.error("pr", "--branch", "fix/value", "--hash", draft["digest"])["code"] == "STALE"
    assert not remotes.sent("POST", "pulls") and github.git("branch") == "* main"

    world.write({"intent.yaml": "title: Correct the value\nchanges: [It reads well]"}, world.scratch)
    world.hctl("spec", "save", "intent", str(world.scratch / "intent.yaml"))
    screen = world.on_a_terminal("pr", "--branch", "fix/value", when={"Publish it?": "y\n"})
    assert "It reads well" in screen and "pull/50" in screen
    assert github.git("log", "--format=%an %s", "main..fix/value") == "Dev Correct the value"
    assert world.json("pr")["pull_request"]["number"] == 50 and len(remotes.sent("POST", "pulls")) == 1

    github.status("deploy", "success")
    world.run_when(lambda run: run["pull_request"]["checks"] == "passed")
    until(lambda: any(each.status == 304 for each in remotes.exchanges), "a conditional request")
    merged = github.merge()
    assert world.run_when(lambda run: not run["worktree"])["merged_commit"] == merged
    until(lambda: github.issues[7]["state"] == "closed", "the issue to be closed")


@pytest.mark.thorough
def test_unresolved_work_is_not_published(world, remotes, github):
    tree = Path(world.run()["worktree"])
    digest = world.json("pr", status=3)["digest"]

    # A bisect changes no file, so the evidence and the draft both still hold.
    shell(world, "git bisect start", tree)
    assert "in the middle of a bisect" in world.error("pr", "--hash", digest)["message"]
    shell(world, "git bisect reset", tree)
    (tree / "notes.txt").write_text(MARKERS)
    assert "conflict markers" in world.error("pr")["message"]
    assert not remotes.sent("POST", "pulls") and github.git("branch") == "* main"

    (tree / "notes.txt").unlink()
    assert publish(world)["pull_request"]["status"] == "open"


@pytest.mark.thorough
def test_lost_replies_outages_and_rate_limits_make_no_second_pull_request(world, remotes, github):
    remotes.linear.issue("ENG-1", "Fix the value", None)
    limited = {"errors": [{"message": "Slow down", "extensions": {"code": "RATELIMITED"}}]}
    world.json("run", "--issue", "eng-1")
    reset = int(time.time()) + 3
    remotes.faults += [
        (
            "GET .*/pulls ",
            403,
            {"message": "API rate limit exceeded"},
            {"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset},
        ),
        ("POST .*/pulls ", 429, {"message": "A secondary rate limit"}, {"retry-after": 1}),
        ("POST .*/pulls ", 502, "<html>", {}),
        ("POST .*/pulls ", LOST),
        ("attachmentCreate", 400, limited, {"retry-after": 1}),
        ("attachmentCreate", LOST),
    ]
    assert publish(world)["pull_request"]["status"] == "open"
    until(lambda: not remotes.faults and remotes.sent("POST", "graphql")[-1].status == 200, "the link")

    assert len(github.pulls) == len(remotes.linear.attachments) == 1
    posts, gets = remotes.sent("POST", "pulls"), remotes.sent("GET", "pulls$")
    assert [each.status for each in posts] == [429, 502, 201]
    assert gets[1].at >= reset and gets[2].at >= posts[0].at + 1


@pytest.mark.thorough
def test_nothing_of_anyone_elses_is_overwritten_or_published(world, remotes, github):
    github.git("branch", "taken", "main")
    world.commit({"private.txt": "Not pushed yet"})
    run = world.run()

    assert "does not hold" in publish(world, "--branch", "taken", status=3)["reason"]
    world.git("push", "origin", "main")
    world.hctl("resume")
    assert "not this run's" in world.json("wait", status=3)["reason"]
    assert publish(world, "--branch", "mine")["state"] == "READY_FOR_QA"

    theirs = github.git("commit-tree", "mine^{tree}", "-p", "mine", "-m", "A colleague's")
    github.git("update-ref", "refs/heads/mine", theirs)
    proposed = world.json("revise", "Once more", status=3)
    hint = publish(world, status=3)["hint"]
    assert "git pull" in hint and github.git("rev-parse", "mine") == theirs
    subprocess.run(hint.split("`")[1], shell=True, cwd=run["worktree"], env=world.env, check=True)
    world.hctl("resume")
    world.hctl("wait")
    assert github.git("rev-parse", "mine^", "mine^{tree}").split() == [theirs, proposed["tree"]]

    github.merge(lands=False)
    kept = world.run_when(lambda run: run["warnings"])
    assert "lacks that commit" in kept["warnings"][0]
    assert (kept["state"], Path(run["worktree"]).exists()) == ("READY_FOR_QA", True)


@pytest.mark.thorough
def test_a_criterion_that_is_not_verified_stops_the_publication(world, remotes, github):
    world.run()
    world.write(
        {"criteria.yaml": "- text: It feels faster\n- {text: It is fixed, checks: [Tests]}"}, world.scratch
    )
    world.hctl("spec", "save", "criteria", str(world.scratch / "criteria.yaml"))
    held = world.json("wait", status=3)
    assert [each["status"] for each in held["criteria"]] == ["unverified", "verified"]
    assert "AWAITING_HUMAN_APPROVAL" in world.error("pr", held["id"])["message"] and not remotes.exchanges


@pytest.mark.thorough
def test_refusals_say_what_to_do_and_a_declined_publication_leaves_the_run_ready(world, remotes, github):
    remotes.linear.issue("ENG-1", "Fix the value", None)
    for issue, env, status, advice in [
        ("7", {}, 1, "Check the name"),
        ("7", {"GH_TOKEN": "wrong"}, 1, "GH_TOKEN"),
        ("ENG-2", {}, 1, "Check the issue"),
        ("ENG-1", {"LINEAR_API_KEY": ""}, 1, "LINEAR_API_KEY"),
        ("https://gitlab.example/acme/shop/issues/7", {}, 2, "Enterprise"),
        ("../../user", {}, 2, "OWNER/NAME#12"),
    ]:
        assert advice in world.error("run", "--issue", issue, env=env, status=status)["hint"]

    remotes.faults += [
        ("issueUpdate", 200, {"errors": [{"message": "No access", "extensions": {"type": "forbidden"}}]}, {})
    ]
    world.json("run", "--issue", "ENG-1")
    assert "ENG-1 was not updated" in world.run_when(lambda run: run["warnings"])["warnings"][0]
    remotes.faults += [("POST .*/pulls ", 403, {"message": "Resource not accessible"}, {})]
    assert "Resource not accessible" in publish(world, status=3)["reason"]
    world.script("gh", f"echo {world.env['GH_TOKEN']}")
    world.hctl("resume", env={"GH_TOKEN": "", "PATH": f"{world.scratch}:{world.env['PATH']}"})
    first = world.json("wait")["pull_request"]

    world.hctl("revise", "Once more", status=3)
    world.hctl("reject")
    assert world.json("wait")["pull_request"]["commit"] == first["commit"]
    merged = github.merge()
    assert (
        world.run_when(lambda run: (run["outcome"], run["base"]) == ("proved", merged))["base"] == merged
    ), "what came since is a change of its own"
    assert github.git("rev-parse", f"{publish(world)['pull_request']['commit']}^") == merged


@pytest.mark.thorough
@pytest.mark.parametrize("is_altered", [True, False])
def test_a_merge_counts_only_if_it_brought_in_nothing_but_the_run(world, remotes, github, is_altered):
    run = world.run()
    publish(world, "--branch", "mine")
    world.commit({"other.txt": "The base moves on"})
    world.git("push", "origin", "main")
    world.git("switch", "--detach")
    world.git("cherry-pick", github.git("rev-parse", "mine"))
    if is_altered:
        world.commit({"value.txt": "broken by a colleague\n"})
    with remotes.lock:
        world.git("push", "--force", "origin", "HEAD:mine")
        github.merge()
    world.git("switch", "main")

    seen = world.run_when(lambda run: run["pull_request"]["status"] == "merged")
    assert (seen["state"], bool(seen["warnings"])) == (
        ("READY_FOR_QA", True) if is_altered else ("COMPLETE", False)
    )
    assert "merged already" in world.error("pr", run["id"])["message"] and len(github.pulls) == 1


def test_an_agents_words_cannot_mention_close_or_hide_anything():
    hostile = "Fixes #3 and closes GH-4 @all <!-- x --> ![i](http://x) `@code #5`\n## Evidence"
    shown = description._section("Adds", [hostile]) + description.title(
        Intent(title="Close #3, fixes ENG-9 www.x.org")
    )
    assert not any(
        text in shown
        for text in ("#3", "GH-4", "@all", "ENG-9", "://", "www.", " <!--", "![", "\n## Evidence")
    )
