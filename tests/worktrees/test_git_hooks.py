"""The repository's pre-commit, commit-msg and pre-push hooks count, as the user or the base has them."""

import pytest

from tests.support import sandboxes
from tests.support.world import FIX

LINT = "#!/bin/sh\nif git diff --cached | grep '^+.*SLOPPY'; then exit 1; fi\n"
SLOPPY_THEN_CLEAN = f'{FIX}; if [ "$HARNESS_ATTEMPT" = 1 ]; then echo SLOPPY >> value.txt; fi'


def install(world, name, script, folder=".git/hooks"):
    (world.repo / folder).mkdir(parents=True, exist_ok=True)
    return world.script(name, script).rename(world.repo / folder / name)


def statuses(run):
    return {result["check"]: result["status"] for result in run["evidence"]}


def test_pre_commit_is_a_check_and_what_it_rewrites_is_proved(world):
    world.project(SLOPPY_THEN_CLEAN, "grep -q FIXED value.txt", files={"other.txt": "fixed\n"})
    install(world, "pre-commit", f"{LINT}sed -i s/fixed/FIXED/ *.txt; touch litter")
    run = world.run()
    assert (run["attempt"], statuses(run)) == (2, {"tests": "passed", "pre-commit": "passed"})
    assert "+SLOPPY" in world.prompt(2).partition("`pre-commit` failed")[2]
    assert run["files"] == ["value.txt"]

    world.commit({"new.txt": "moved\n"})
    world.hctl("merge")
    assert (world.repo / "value.txt").read_text() == "FIXED\n"


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["in the tree", "linked", "calls a script", "husky"])
def test_the_agents_version_of_a_hook_is_never_run(world, kind):
    script = ".husky/pre-commit" if kind == "husky" else "hooks/pre-commit"
    world.project(
        f"echo fixed SLOPPY > value.txt; echo 'touch $SCRATCH/agents' > {script}", settings="max_attempts = 1"
    )
    install(world, "pre-commit", LINT, script.partition("/")[0])
    world.git("add", script)
    world.git("commit", "--message", "Add a hook")
    if kind == "in the tree":
        world.git("config", "core.hooksPath", "hooks")
    elif kind == "linked":
        (world.repo / ".git/hooks/pre-commit").symlink_to("../../hooks/pre-commit")
    elif kind == "calls a script":
        install(world, "pre-commit", 'if ! "$(dirname "$0")/../../hooks/pre-commit"; then exit 1; fi')
    else:
        world.write({".husky/_/.gitignore": "*", ".husky/_/h": 'sh -e "$(dirname "$0")/../pre-commit"\n'})
        install(world, "pre-commit", '. "$(dirname "$0")/h"', ".husky/_")
        world.git("config", "core.hooksPath", ".husky/_")
    run = world.run(status=1)
    assert "+fixed SLOPPY" in run["evidence"][1]["excerpt"]
    assert not (world.scratch / "agents").exists()


@pytest.mark.thorough
def test_good_work_that_would_switch_a_hook_off_waits_for_a_person(world):
    world.project("echo fixed > value.txt; echo 'exit 0' > hooks/commit-msg")
    install(world, "commit-msg", 'grep -q . "$1"', "hooks")
    world.git("add", "hooks")
    world.git("commit", "--message", "Add a hook")
    world.git("config", "core.hooksPath", "hooks")
    [finding] = world.run(status=3)["approvals"][0]["findings"]
    assert (finding["kind"], finding["paths"]) == ("protected_file", ["hooks/commit-msg"])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("no-such-linter || exit 1", "no-such-linter"),
        ("git branch --show-current | grep ^feature/ || { echo Wrong branch; exit 1; }", "Wrong branch"),
        ("echo again >> value.txt", "each time"),
    ],
)
def test_a_hook_that_cannot_pass_spends_no_attempt_and_can_be_left_out(world, script, words):
    world.project()
    install(world, "pre-commit", script)
    run = world.run(status=3)
    assert run["state"] == "BLOCKED" and words in run["reason"]
    assert 'git_hooks = ["commit-msg", "pre-push"]' in run["hint"]

    world.write({"harness.toml": "git_hooks = []\n" + (world.repo / "harness.toml").read_text()})
    world.hctl("resume", "--reload")
    assert statuses(world.json("wait")) == {"tests": "passed"} and world.turns() == ["implement 1"]


@pytest.mark.thorough
def test_commit_msg_may_refuse_or_edit_and_no_hook_leaves_the_sandbox(world):
    sandboxes.require("bubblewrap")
    sandboxes.project(world.confined())
    escape = f"touch {world.scratch}/escaped {world.repo}/.git/escaped 2> /dev/null"
    install(world, "pre-commit", f"{escape}; true")
    install(
        world, "commit-msg", f'{escape}; grep ^fix: "$1" && echo "On: $(git branch --show-current)" >> "$1"'
    )
    world.run()
    assert "--message" in world.error("merge")["hint"]
    assert world.json("merge", "--message", "fix: the value")["state"] == "COMPLETE"
    assert world.git("log", "-1", "--format=%B") == "fix: the value\nOn: main"
    assert not list(world.folder.rglob("escaped"))


@pytest.mark.thorough
def test_pre_push_gets_what_git_would_give_it_and_can_stop_the_push(world, remotes):
    world.project()
    remotes.adopt()
    install(world, "pre-commit", "exit 1").chmod(0o644)
    install(world, "commit-msg", 'echo "Hooked: yes" >> "$1"')
    install(world, "pre-push", 'echo "$1 $(cat)" > "$SCRATCH/push"; test -e "$SCRATCH/allowed"')
    run = world.run()
    world.hctl("pr", "--hash", world.json("pr", status=3)["digest"], status=None)
    assert "pre-push hook" in world.run_when("BLOCKED")["reason"]
    assert remotes.github.git("branch") == "* main"

    (world.scratch / "allowed").touch()
    world.hctl("resume")
    commit = world.run_when(lambda run: run["pull_request"]["number"])["pull_request"]["commit"]
    ref = f"refs/heads/{run['branch']}"
    assert (world.scratch / "push").read_text() == f"origin {ref} {commit} {ref} {'0' * 40}\n"
    assert "Hooked: yes" in world.git("log", "-1", commit)
