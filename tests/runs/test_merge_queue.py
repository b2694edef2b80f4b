"""The merge queue lands many runs, and only ever moves the target to a tree that has passed."""

import signal

import pytest

from tests.support import night
from tests.support.waiting import until

pytestmark = pytest.mark.thorough


def test_clean_runs_are_checked_together_and_the_one_that_fails_is_found(world):
    night.project(world)
    tasks = ["add a", "add b", "forbid b", "add c", "add d"]
    runs = night.ready_runs(world, *tasks)
    world.commit({"other.txt": "theirs\n"})

    result = world.json("merge", "--all", status=1)["runs"]

    assert [bool(run["merged_commit"]) for run in result] == [True, True, False, True, True]
    assert night.landed(world) == [runs[0], runs[1], runs[3], runs[4]]
    night.assert_target_always_passed(world)
    assert (result[2]["landing"], result[2]["behind"]) == ("stopped", 5) and "fails the check" in result[2][
        "reason"
    ]
    assert "--resolve" in result[2]["hint"] and not any("resolve" in turn for turn in world.turns())
    # All five, two halves, and then the two that were behind the culprit.
    assert night.suites_of_the_queue(world) == 4
    assert {result["status"] for result in world.json("show", runs[0])["evidence"]} == {"passed"}

    resolved = world.json("merge", runs[2], "--resolve")

    [resolution] = resolved["resolutions"]
    assert resolution["conflicts"] == [] and resolution["files"] == ["forbidden/b", "forbidden/b.lifted"]
    assert "Its task was: add b" in night.last_resolving_prompt(world) and resolved["attempt"] == 1


def test_a_file_that_is_merged_by_union_needs_no_resolution(world):
    night.project(world, files={".gitattributes": "*.txt merge=union\n"})
    runs = night.ready_runs(world, "list one", "list two")

    world.hctl("merge", *runs)

    assert world.git("show", "main:list.txt").split() == ["one", "two"] and night.landed(world) == runs


def test_an_update_gives_the_agent_the_conflict_and_both_intents_and_proves_the_result(world):
    night.project(world)
    first, second = night.ready_runs(world, "list one", "list two")
    world.hctl("merge", first)

    [waiting, _] = world.json("ls")["runs"]
    assert (waiting["behind"], waiting["conflicts"]) == (1, ["list.txt"])
    assert "in conflict" in world.hctl("ls").stdout and f"hctl update {second}" in world.hctl("inbox").stdout
    assert world.error("merge", second)["code"] == "CONFLICT"
    world.commit({"a-long.txt": "long\n" * 10_000})

    updated = world.json("update", second)

    prompt = night.last_resolving_prompt(world)
    assert "list two" in prompt and "Its task was: list one" in prompt and "<<<<<<<" in prompt
    other_side = prompt.partition("It changed this:")[2].partition("\n# ")[0]
    assert "+one" in other_side and "+long" not in other_side and "a-long.txt" in other_side
    assert f"run:{second}" not in prompt
    assert (updated["state"], updated["title"], updated["files"]) == (
        "READY_FOR_QA",
        "Do list two",
        ["list.txt"],
    )
    assert (updated["base"], updated["behind"], updated["conflicts"]) == (
        world.git("rev-parse", "main"),
        0,
        [],
    )
    assert updated["evidence"][0]["tree"] == updated["tree"] and updated["evidence"][0]["status"] == "passed"
    receipt = world.hctl("show", second).stdout
    assert "conflicts in list.txt" in receipt and "both sides are kept" in receipt
    assert "up to date" in world.hctl("update", second).stdout
    world.hctl("merge", second)
    assert (world.repo / "list.txt").read_text() == "one\ntwo\n" and night.suites_of_the_queue(world) == 0
    assert "Kept both" not in world.git("log", "-1", "--format=%B")


def test_resolutions_have_a_bound_of_their_own_and_a_fresh_one_on_resume(world):
    night.project(world, settings="max_attempts = 1\nmax_resolutions = 2")
    [run] = night.ready_runs(world, "list one")
    moved = world.commit({"list.txt": "mine\n"})
    world.script("resolver", "true")

    assert "does not fit" in world.error("merge", run, "--resolve")["message"]

    assert (
        world.turns() == ["implement 1", "resolve 1", "resolve 1"] and world.git("rev-parse", "main") == moved
    )
    world.script("resolver", night.KEEP_BOTH)
    world.hctl("resume", run)
    world.run_when("COMPLETE", run)
    assert (world.repo / "list.txt").read_text() == "mine\none\n"


def test_no_agent_is_blamed_for_a_target_that_fails_by_itself(world):
    night.project(world)
    world.run("--land", "--detach", task="wait now one")
    world.reached("agent")
    world.commit({"failing": ""})
    world.open("agent")

    waiting = world.json("wait")

    assert waiting["landing"] == "waiting" and "main fails the check `tests` by itself" in waiting["reason"]
    world.git("revert", "--no-edit", "HEAD")
    world.hctl("wait", "--all")
    assert night.landed(world) == [waiting["id"]] and world.turns() == ["implement 1"]


def test_a_run_that_an_update_leaves_empty_is_done_only_if_git_says_so(world):
    night.project(world)
    same, discarded = night.ready_runs(world, "add a", "list one")
    world.commit({"added/a": "a\n", "list.txt": "mine\n"})
    world.script("resolver", "echo mine > list.txt")

    done = world.json("update", same)
    blocked = world.json("update", discarded, status=3)

    assert (done["state"], done["merged_commit"]) == ("COMPLETE", None)
    assert "leaves nothing" in blocked["reason"] and world.turns().count("resolve 1") == 1


@pytest.mark.parametrize("theirs", ["mine\n", "mine\n\0"])
def test_a_resolution_that_discards_a_side_is_not_landed_unseen(world, theirs):
    middle = "".join(f"{number}\n" for number in range(9))
    night.project(world, files={"list.txt": middle})
    [run] = night.ready_runs(world, "list one")
    moved = world.commit({"list.txt": f"top\n{middle}{theirs}"})
    world.script("resolver", "git show HEAD^:list.txt > list.txt")

    assert "concern" in world.error("merge", run, "--resolve")["message"]

    assert [concern["kind"] for concern in world.json("show", run)["concerns"]] == ["dropped_side"]
    assert world.git("rev-parse", "main") == moved


def test_land_waits_only_for_uncommitted_changes_that_overlap_and_holds_what_is_doubtful(world):
    night.project(world)
    world.write({"list.txt": "unsaved\n", "notes.txt": "mine\n"})

    waiting = world.run("--land", task="list one", status=3)
    passing = world.run("--land", task="add a")
    doubtful = world.run("--land", task="write parser", status=3)

    assert (waiting["landing"], passing["state"], doubtful["landing"]) == ("waiting", "COMPLETE", "stopped")
    assert "list.txt" in waiting["reason"] and "concern" in doubtful["reason"]
    assert "by itself" in waiting["hint"] and "hctl merge" not in waiting["hint"]
    assert (world.repo / "list.txt").read_text() == "unsaved\n"
    world.git("checkout", "list.txt")
    world.hctl("wait", "--all")
    assert night.landed(world) == [passing["id"], waiting["id"]] and (world.repo / "notes.txt").exists()
    assert not list((world.home / "callers").glob("*")), "no credentials are kept for a run that has stopped"


@pytest.mark.parametrize("is_edited_again", [False, True])
def test_an_approval_lasts_through_an_update_unless_the_agent_edits_its_files(world, is_edited_again):
    pipeline = "".join(f"step{number}: true\n" for number in range(9))
    night.project(world, files={".gitlab-ci.yml": pipeline})
    world.agent(night.AGENT + "echo 'off: true' >> .gitlab-ci.yml\n")
    if is_edited_again:
        world.script("resolver", f"echo 'worse: true' >> .gitlab-ci.yml; {night.KEEP_BOTH}")
    run = world.run("--land", task="list one", status=3)
    world.commit({".gitlab-ci.yml": f"first: true\n{pipeline}", "list.txt": "mine\n"})

    approved = world.json("approve", "--id", run["approvals"][0]["id"])
    assert approved["landing"] == "stopped" and f"hctl merge {run['id']} --resolve" in approved["hint"]
    world.hctl("merge", run["id"], "--resolve", status=None)

    expected = "AWAITING_HUMAN_APPROVAL" if is_edited_again else "COMPLETE"
    assert world.json("show", run["id"])["state"] == expected


def test_the_queue_outlives_its_client_and_waits_for_no_agent(world):
    world.settings("slots = 1")
    night.project(world)
    conflicting, withdrawn, clean = night.ready_runs(world, "list one", "add a", "add b")
    world.commit({"list.txt": "mine\n"})
    world.script("resolver", f"{world.gate('resolver')}; {night.KEEP_BOTH}")
    world.run("--detach", task="wait")
    world.reached("agent")

    client = world.spawn("merge", conflicting, "--resolve")
    world.reached("resolver")
    client.send_signal(signal.SIGINT)
    assert "The merge goes on" in client.communicate()[0] and client.returncode == 130
    world.hctl("merge", clean)
    world.write({"slow": ""}, world.scratch)
    client = world.spawn("merge", withdrawn)
    world.reached("check")
    world.hctl("merge", withdrawn, "--withdraw")
    assert "taken out" in client.communicate()[1]
    world.open("check")
    world.open("resolver")

    until(lambda: night.landed(world) == [clean, conflicting], "the resolved run to land")
    assert world.turns().count("resolve 1") == 1


def test_an_update_brings_in_a_moved_submodule_and_does_not_undo_it(world):
    night.project(world)
    library = world.folder / "library"
    world.git("init", "--quiet", str(library))
    world.git("commit", "--allow-empty", "--message", "One", cwd=library)
    world.git("-c", "protocol.file.allow=always", "submodule", "add", str(library), "library")
    world.git("commit", "--message", "Add the library")
    [run] = night.ready_runs(world, "list one")
    world.git("commit", "--allow-empty", "--message", "Two", cwd=world.repo / "library")
    world.git("add", "library")
    world.git("commit", "--message", "Move the library")

    assert world.json("update", run)["files"] == ["list.txt"]
    assert world.json("merge", run)["files"] == ["list.txt"] and world.git("status", "--porcelain") == ""
