"""Ordinary repositories, agents and tasks that trip tools up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.world import CHECK, FIX, World


@pytest.mark.thorough
def test_a_repository_with_no_commits_is_refused_with_the_next_step(world):
    world.write({"value.txt": "broken"})
    assert "git init" in world.error("run", "Fix it", "--check", "true")["hint"]
    world.git("init")
    error = world.error("run", "Fix it", "--check", "true")
    assert "no commits" in error["message"] and "git commit" in error["hint"]
    assert world.json("verify", "--check", "test -e value.txt")["passed"]


@pytest.mark.thorough
def test_a_run_needs_no_user_name_and_merge_says_how_to_set_one(world):
    world.project()
    world.write({".gitconfig": "[user]\nuseConfigOnly = true\n"}, world.env["HOME"])
    assert world.run()["state"] == "READY_FOR_QA"
    assert "user.name" in world.error("merge")["hint"]
    identity = {
        f"GIT_{role}_{part}": "env@example.com"
        for role in ("AUTHOR", "COMMITTER")
        for part in ("NAME", "EMAIL")
    }
    world.hctl("merge", env=identity)
    assert world.git("log", "-1", "--format=%ae") == "env@example.com"


@pytest.mark.thorough
def test_a_detached_head(world):
    world.project().git("switch", "--detach")
    run = world.run()
    world.hctl("merge")
    assert run["target"] is None and world.git("rev-parse", "HEAD^{tree}", "main").split() == [
        run["tree"],
        run["base"],
    ]


@pytest.mark.thorough
def test_hooks_other_than_those_that_guard_a_commit_never_run(world):
    world.project()
    for hook in ("post-commit", "post-checkout", "post-merge", "reference-transaction"):
        world.script(hook, 'touch "$SCRATCH/hooked"; exit 1').rename(world.repo / ".git/hooks" / hook)
    world.run()
    assert world.json("merge")["state"] == "COMPLETE" and not (world.scratch / "hooked").exists()


@pytest.mark.thorough
def test_submodules_are_there_for_the_agent_and_the_checks(world):
    library = World(world.folder / "library")
    library.commit({"answer.txt": "fixed\n"})
    world.project(agent="cp lib/answer.txt value.txt", check="cmp lib/answer.txt value.txt")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.repo), "lib")
    world.git("commit", "-m", "Add a submodule")
    library.repo.rename(library.folder / "offline")
    config = (world.repo / ".git/config").read_text()
    run = world.run()
    world.hctl("merge")
    assert (
        world.git("show", "--format=", "--name-only") == "value.txt"
        and world.git("status", "--porcelain") == ""
    )
    assert (world.repo / ".git/config").read_text() == config and not Path(run["worktree"]).exists()


def test_spaces_accents_and_odd_file_names(tmp_path):
    world = World(tmp_path.resolve() / "Mes données (l'été)", "dépôt $x")
    odd = "touch -- 'é 日本.txt' '-rf' \"$(printf 'a\\nb')\"" + (
        "; touch \"$(printf '\\377')\"" if sys.platform == "linux" else ""
    )
    try:
        world.project(
            f"{odd}; {FIX}",
            f"echo '<t><testcase name=\"a\"/></t>' > {{junit}}; {CHECK}",
            files={"sub dir/x": ""},
        )
        world.run(cwd=world.repo / "sub dir")
        assert {"é 日本.txt", "-rf", "a\nb"} < {file["path"] for file in world.json("diff")["files"]}
        world.hctl("merge")
        assert (world.repo / "é 日本.txt").exists()
    finally:
        world.close()


@pytest.mark.thorough
def test_a_run_from_a_sparse_linked_worktree_checks_the_whole_tree(world):
    world.project(check=f"test -e far/away && {{ {CHECK}; }}", files={"far/away": "x", "near/by": "x"})
    linked = world.folder / "linked"
    world.git("worktree", "add", "-b", "feature", str(linked))
    world.git("sparse-checkout", "set", "near", cwd=linked)
    run = world.run(cwd=linked)
    assert world.json("merge")["id"] == run["id"]
    assert (
        world.git("diff", "--name-only", "main", "feature") == "value.txt" and not (linked / "far").exists()
    )


@pytest.mark.thorough
def test_git_variables_of_a_calling_hook_do_not_reach_the_run(world):
    world.project(agent=f"{FIX}; git commit -qam mine")
    run = world.run(
        env={"GIT_DIR": str(world.repo / ".git"), "GIT_INDEX_FILE": str(world.repo / ".git/index")}
    )
    assert world.git("rev-parse", "main") == run["base"] and world.git("status", "--porcelain") == ""


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("habit", "subjects"),
    [
        ("git commit -qam 'My own'", ["My own"]),
        ("git commit -qam 'My own'; touch more", ["Attempt 1", "My own"]),
        ("git switch -qc elsewhere; git commit -qam 'My own'", ["My own"]),
        ("git switch -q --detach", ["Attempt 1"]),
        ("git commit -qa --amend -m Rewritten", ["Attempt 1"]),
        ("git checkout -q --orphan fresh", ["Attempt 1"]),
        ('touch "$(git rev-parse --git-dir)/index.lock"', ["Attempt 1"]),
        ("rm .git", ["Attempt 1"]),
    ],
)
def test_an_agent_may_use_git_as_it_likes(world, habit, subjects):
    run = world.project(agent=f"{FIX}; {habit}").run()
    log = world.git("log", "--format=%s", f"main..{run['branch']}").splitlines()
    assert [subject.partition(" of run")[0] for subject in log] == subjects
    assert world.git("status", "--porcelain", "--branch", cwd=run["worktree"]) == f"## {run['branch']}"
    assert world.git("rev-parse", f"{run['branch']}^{{tree}}") == run["evidence"][0]["tree"]


@pytest.mark.thorough
def test_an_agent_that_never_reads_a_long_prompt(world):
    assert world.project(agent=f"#!/bin/sh\n{FIX}").run(task="word " * 25_000)["state"] == "READY_FOR_QA"


@pytest.mark.thorough
@pytest.mark.real_start
def test_an_agent_that_prints_a_gigabyte(world):
    world.project(
        agent=f"echo first words; yes 'some chatter' | head -c 1000000000; echo; echo last words > /dev/stdout; {FIX}"
    ).run()
    log = world.hctl("logs").stdout
    assert "first words\n" in log and "left out" in log and "chatter\nlast words\n" in log and len(log) < 3e6
    assert world.daemon().memory_info().rss < 120e6


@pytest.mark.thorough
@pytest.mark.parametrize(
    "words",
    [["--", "--help"], ["-v is ignored"], ["$(touch $SCRATCH/ran) `touch $SCRATCH/ran` '; {junit} %s"]],
)
def test_a_task_is_only_ever_text(world, words):
    world.project().hctl("run", *words)
    world.hctl("merge")
    assert f"\n{words[-1]}\n" in world.prompt(1) and not (world.scratch / "ran").exists()
    assert world.git("log", "-1", "--format=%s") == world.json("show")["task"] == words[-1]


@pytest.mark.thorough
def test_an_untracked_agent_script_is_found_in_the_users_checkout(world):
    world.project(check_settings='[agents.mine]\ncommand = ["./my-agent"]')
    world.agent(FIX).rename(world.repo / "my-agent")
    assert world.run("--agent", "MINE")["agent"] == "mine"


@pytest.mark.thorough
def test_the_callers_environment_is_used_not_the_daemons(world):
    world.project(check_settings='[agents.named]\ncommand = ["agent"]')
    world.agent(f'env > "$SCRATCH/env"; {FIX}')
    world.start_daemon(PATH="/nonexistent", ONLY_THE_DAEMONS="1")
    inside = world.repo / ".venv"
    path = f"{world.scratch}:{world.env['PATH']}"
    caller = {
        "PATH": f"{inside}/bin:{path}",
        "PYTHONPATH": f"{world.repo}/src:/elsewhere",
        "VIRTUAL_ENV": str(inside),
        "MINE": "1",
        "RAW": "\udcff",
    }
    run = world.run("--agent", "named", env=caller)
    seen = dict(line.split("=", 1) for line in (world.scratch / "env").read_text().splitlines())
    assert (seen["PATH"], seen["PYTHONPATH"], seen["MINE"], seen["HARNESS_RUN"]) == (
        path,
        "/elsewhere",
        "1",
        run["id"],
    )
    assert not {"VIRTUAL_ENV", "ONLY_THE_DAEMONS"} & set(seen) and seen["PWD"] == run["worktree"]


@pytest.mark.thorough
@pytest.mark.parametrize("where", ["on the PATH", "named by the check"])
def test_an_editable_install_cannot_make_checks_import_the_users_checkout(world, where):
    venv = world.folder / "venv" if where == "on the PATH" else world.repo / ".venv"
    python = "python" if where == "on the PATH" else str(venv / "bin/python")
    files = {"pyproject.toml": "", "src/app/__init__.py": "VALUE = 'broken'\n"}
    agent = (
        "case $HARNESS_ATTEMPT in 1) v=wrong;; *) v=fixed;; esac; echo \"VALUE = '$v'\" > src/app/__init__.py"
    )
    world.project(agent, f"{python} -c \"import app; assert app.VALUE == 'fixed', app.VALUE\"", files=files)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "_app.pth").write_text(f"{world.repo}/src\n")
    # With the user's copy fixed, importing it would pass the wrong first attempt.
    world.write({"src/app/__init__.py": "VALUE = 'fixed'\n"})
    run = world.run(env={"PATH": f"{venv}/bin{os.pathsep}{world.env['PATH']}", "VIRTUAL_ENV": str(venv)})
    assert run["attempt"] == 2 and "AssertionError: wrong" in world.prompt(2)


FINDER = """
import importlib.util, os, sys
MAPPING = {"app": %r}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MAPPING and os.path.isdir(MAPPING[name]):
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.mark.thorough
@pytest.mark.parametrize("through", ["a path", "a finder"])
@pytest.mark.parametrize("started_in", ["the main checkout", "a linked worktree"])
def test_what_a_change_removes_is_not_found_in_the_users_checkout(world, through, started_in):
    files = {"pyproject.toml": "", "src/app/__init__.py": ""}
    world.project("git mv src/app src/renamed", "python -c 'import app'", "max_attempts = 1", files=files)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.folder / "venv"], check=True)
    installed = {"app.pth": f"{world.repo}/src\n"}
    if through == "a finder":
        installed = {
            "app.pth": "import __editable__app\n",
            "__editable__app.py": FINDER % f"{world.repo}/src/app",
        }
    world.write(
        installed | {"sitecustomize.py": "print('their own ran')"},
        next(world.folder.glob("venv/lib/*/site-packages")),
    )
    world.git("worktree", "add", "../linked")
    cwd = world.repo if started_in == "the main checkout" else world.folder / "linked"
    run = world.run(status=1, cwd=cwd, env={"PATH": f"{world.folder}/venv/bin:{world.env['PATH']}"})
    assert run["base_evidence"][0]["status"] == "passed"
    assert all(words in run["evidence"][0]["excerpt"] for words in ("No module named 'app'", "their own ran"))


@pytest.mark.thorough
def test_secrets_reach_the_agent_but_no_record(world):
    token, password = "ghp_" + "Zz9" * 12, "environment-only-value"
    world.project(
        f'echo "$TOKEN"; {world.gate("turn")}; echo $HARNESS_ATTEMPT > n; [ $HARNESS_ATTEMPT = 1 ] || {FIX}',
        f'echo "$TOKEN"; {CHECK}',
    )
    run = world.run("--detach", task=f"Use {token} to fix it", env={"TOKEN": token, "PASSWORD": password})
    world.reached("turn")
    [private] = world.files_holding(password)
    assert world.files_holding(token) == [private] and private.stat().st_mode & 0o777 == 0o600
    world.open("turn")
    assert world.json("wait")["task"] == run["task"] == "Use [REDACTED] to fix it"
    assert world.files_holding(token) == world.files_holding(password) == []
    assert world.prompt(2).count(token) == 1 and "[REDACTED]" in world.hctl("logs").stdout


@pytest.mark.thorough
def test_a_command_that_holds_a_secret_is_run_as_written(world):
    url = "postgres://app:hunter2@localhost/test"
    run = world.project().run("--check", f'echo {url} > "$SCRATCH/url"')
    assert (world.scratch / "url").read_text() == f"{url}\n"
    assert "hunter2" not in str(run) + str(world.events())
