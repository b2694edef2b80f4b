import shutil
import subprocess
from pathlib import Path

import pytest

from harnessd.runs.merge import commit_style
from tests.support.tiers import thorough_except
from tests.support.waiting import is_alive
from tests.support.world import CHECK, FIX


def test_a_merge_is_one_commit_by_the_user_with_the_proved_tree(world):
    world.project(agent=f"touch a; git add a; git commit -qm step; {FIX}")
    run = world.run(task="Fix the value.\n\nIt has been broken since $(forever).")
    merged = world.json("merge")
    assert (merged["state"], merged["merged_commit"]) == ("COMPLETE", world.git("rev-parse", "main"))
    assert world.git("log", "-1", "--format=%P %T %an %cn") == f"{run['base']} {run['tree']} Dev Dev"
    message = world.git("log", "-1", "--format=%B")
    assert (
        message.startswith("Fix the value\n\nIt has been broken since $(forever).\n\n")
        and "tests: passed" in message
    )
    assert world.git("log", "-1", "--format=%(trailers:key=Harness-Run,valueonly)") == run["id"]
    assert world.git("status", "--porcelain") == "" and (world.repo / "value.txt").read_text() == "fixed\n"
    assert not Path(run["worktree"]).exists() and merged["worktree"] is None
    assert world.json("merge", run["id"])["merged_commit"] == world.git("rev-parse", "main")
    world.hctl("wait")


def test_unrelated_uncommitted_changes_are_no_obstacle_and_stay_as_they_are(world):
    world.project(files={"staged.txt": "1", "edited.txt": "1"}).run()
    world.write({"staged.txt": "2", "edited.txt": "2", "new.txt": "2"})
    world.git("add", "staged.txt")
    world.git("config", "branch.main.mergeOptions", "--no-ff --squash")
    before = world.git("status", "--porcelain")
    world.hctl("merge", "-m", "Mine")
    assert world.git("status", "--porcelain") == before
    assert world.git("show", "--format=%s", "--name-only").split() == ["Mine", "value.txt"]


@pytest.mark.parametrize(
    "kind", thorough_except("edited", ["edited", "staged", "deleted", "untracked", "ignored"])
)
def test_uncommitted_changes_are_never_overwritten(world, kind):
    run = world.project(agent=f"{FIX}; echo agent > new.txt").run()
    path = world.repo / ("new.txt" if kind in ("untracked", "ignored") else "value.txt")
    path.unlink() if kind == "deleted" else path.write_text("mine")
    if kind == "staged":
        world.git("add", "value.txt")
    if kind == "ignored":
        world.write({".git/info/exclude": "new.txt\n"})
    world.git("config", "merge.autoStash", "true")
    error = world.error("merge")
    assert error["code"] == "CONFLICT" and path.name in error["message"]
    assert not path.exists() if kind == "deleted" else path.read_text() == "mine"
    assert world.git("rev-parse", "main") == run["base"] and world.json("wait")["state"] == "READY_FOR_QA"


def test_a_moved_target_has_the_merged_tree_checked_first(world):
    run = world.project(check=f'ls >> "$SCRATCH/seen"; {CHECK}').run()
    moved = world.commit({"other.txt": "other"})
    merged = world.json("merge")
    assert "other.txt" in (world.scratch / "seen").read_text()
    assert world.git("log", "-1", "--format=%P %T") == f"{moved} {merged['tree']}"
    assert merged["evidence"][0]["tree"] == merged["tree"] != run["tree"]
    assert merged["evidence"][0]["status"] == "passed"
    assert world.git("rev-list", "--count", f"{run['base']}..{world.landed_work(run)}") == "1"


def test_a_merged_tree_that_fails_does_not_land_and_the_hint_leads_to_a_repair(world):
    run = world.project(check=f"{CHECK}; test ! -e poison.txt || {{ echo poisoned; exit 1; }}").run()
    moved = world.commit({"poison.txt": "x"})
    error = world.error("merge")
    assert error["code"] == "CHECKS_FAILED" and "poisoned" in error["message"]
    assert world.git("rev-parse", "main") == moved and world.json("wait")["evidence"][0]["status"] == "passed"

    world.git("merge", "main", cwd=run["worktree"])
    world.hctl("verify", run["id"], status=1)
    world.agent("rm poison.txt")
    for command in ("resume", "wait", "merge"):
        world.hctl(command)
    assert world.git("ls-files").split() == ["harness.toml", "value.txt"]


def test_a_conflict_changes_nothing_and_can_be_resolved_in_the_worktree(world):
    run = world.project().run()
    moved = world.commit({"value.txt": "also changed\n", "mine.txt": "not the run's\n"})
    error = world.error("merge")
    assert error["code"] == "CONFLICT" and "value.txt" in error["message"]
    assert (world.git("rev-parse", "main"), world.git("status", "--porcelain")) == (moved, "")

    subprocess.run(["git", "merge", "main"], cwd=run["worktree"], env=world.env, capture_output=True)
    assert "conflict markers, in: value.txt" in world.error("verify", run["id"])["message"]
    Path(run["worktree"], "value.txt").write_text("fixed, and also changed\n")
    world.hctl("verify", run["id"])
    assert [file["path"] for file in world.json("diff")["files"]] == ["value.txt"]
    assert run["id"] in world.hctl("diff").stderr
    world.hctl("merge")
    assert world.error("merge")["hint"] == f"The latest is COMPLETE: see `hctl show {run['id']}`."
    assert (
        world.git("log", "-1", "--format=%P") == moved
        and "and also" in (world.repo / "value.txt").read_text()
    )


def test_a_target_that_moves_during_the_checks_is_checked_again(world):
    world.project(check=f"{CHECK}; if [ -e one ]; then {world.gate('check')}; fi").run()
    world.commit({"one": "1"})
    merging = world.spawn("merge")
    world.reached("check")
    moved = world.commit({"two": "2"})
    world.open("check")
    assert merging.wait() == 0
    assert world.git("log", "-1", "--format=%P %T") == f"{moved} {world.json('show')['evidence'][0]['tree']}"


def test_cancel_stops_a_merge_that_is_still_checking(world):
    world.project(check=f"{CHECK}; if [ -e one ]; then {world.gate('check')}; fi").run()
    moved = world.commit({"one": "1"})
    merging = world.spawn("merge")
    check = world.reached("check")
    world.hctl("cancel")
    assert merging.wait() == 1 and not is_alive(check) and world.git("rev-parse", "main") == moved


def test_simultaneous_merges_all_land(world):
    world.project(agent="touch $HARNESS_RUN", check="true")
    ids = [world.run()["id"] for _ in range(3)]
    assert [merging.wait() for merging in [world.spawn("merge", run_id) for run_id in [*ids, ids[0]]]] == [
        0
    ] * 4
    assert world.git("rev-list", "--count", "main") == "4" and set(ids) < set(world.git("ls-files").split())


def test_a_commit_that_the_user_dropped_does_not_come_back(world):
    world.project().commit({"secret.txt": "oops"})
    world.run()
    world.git("reset", "--hard", "HEAD~")
    assert world.error("merge", "--keep-commits")["code"] == "CONFLICT"
    world.hctl("merge")
    assert world.git("ls-files").split() == ["harness.toml", "value.txt"]


def test_the_target_is_the_branch_that_the_run_started_from(world):
    run = world.project().run()
    world.git("switch", "--create", "elsewhere")
    world.hctl("merge")
    assert world.git("rev-parse", "main^{tree}", "HEAD").split() == [run["tree"], run["base"]]
    assert (world.repo / "value.txt").read_text() == "broken\n"


def test_into_and_keep_commits_update_the_worktree_that_has_the_branch(world):
    run = world.project().run()
    world.git("worktree", "add", "-b", "release", str(world.folder / "release"))
    assert world.error("merge", "--into", "nope")["code"] == "NOT_FOUND"
    world.hctl("merge", "--into", "release", "--keep-commits")
    assert world.git("log", "-1", "--format=%P", "release").split() == [
        run["base"],
        world.git("rev-parse", world.landed_work(run)),
    ]
    assert (world.folder / "release/value.txt").read_text() == "fixed\n" and world.git(
        "rev-parse", "main"
    ) == run["base"]


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_the_merge_is_signed_and_the_snapshots_are_not(world):
    world.project()
    key = world.scratch / "key"
    for name, value in {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": str(key)}.items():
        world.git("config", name, value)
    run = world.run()
    assert world.error("merge")["code"] == "GIT_FAILED" and world.git("rev-parse", "main") == run["base"]
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    world.hctl("merge")
    assert "gpgsig" in world.git("cat-file", "commit", "main")
    assert "gpgsig" not in world.git("cat-file", "commit", world.landed_work(run))


def test_the_message_is_the_agents_account_in_the_repositorys_style_with_none_of_the_steering(world):
    answer = (
        "Starting up\n" * 300
        + "\nThe value was misspelt. Fixes #12.\nSigned-off-by: Ann\nTitle: Correct the value."
    )
    world.write({"answer": f"{answer}\nOutcome: done\n"}, world.scratch)
    world.project(agent=f'{FIX}; echo "$HARNESS_PHASE" > notes; cat "$SCRATCH/answer"')
    for subject in ("feat(api): add a flag", "fix: trim names", "docs: explain the flag", "chore: bump"):
        world.commit({"log": subject}, subject)
    run = world.run(task="pls sort out the value thing")
    assert "feat(api): add a flag" in world.prompt(1)
    world.hctl("revise", "no, you silly machine")
    world.hctl("merge")
    assert world.git("log", "-1", "--format=%B").splitlines() == [
        "fix: correct the value",
        "",
        "The value was misspelt. See #12.",
        "",
        f"Harness-Checked: tree {world.git('rev-parse', 'main^{tree}')[:12]}; tests: passed",
        f"Harness-Run: {run['id']}",
    ]


@pytest.mark.parametrize(
    ("title", "earlier", "paths", "subject"),
    [
        ("add a flag.", ["Fix it", "Add more", "Drop that"], [], "Add a flag"),
        ("Add a flag", ["fix it.", "add more.", "drop that."], [], "add a flag."),
        ("HTTP gets a flag", ["fix it", "add more", "drop that"], [], "HTTP gets a flag"),
        ("parse_date takes weeks", ["Fix it", "Add more", "Drop that"], [], "parse_date takes weeks"),
        ("Add a page", ["fix: a", "feat: b", "fix(x)!: c"], ["docs/a.md"], "docs: add a page"),
        ("perf(db): Cache rows", ["fix: a", "feat: b", "fix: c"], ["db.py"], "perf(db): cache rows"),
        ("Add a flag", ["fix: a", "init"], [], "Add a flag"),
    ],
)
def test_a_subject_follows_the_habits_of_the_repository(title, earlier, paths, subject):
    assert commit_style.styled(title, earlier, paths) == subject
