"""Looks into a world's repository, and at a run's worktree."""

import subprocess
from pathlib import Path

from tests.support.world import FIX

MARKERS = "<<<<<<< ours\nours\n=======\ntheirs\n>>>>>>> theirs\n"


def shell(world, script, cwd):
    """Run commands that may fail, as git's do on a conflict."""
    env = world.env | {"GIT_EDITOR": "true"}
    return subprocess.run(["sh", "-c", script], cwd=cwd, env=env, capture_output=True, text=True)


def ready_run(world, agent=FIX, **project):
    """A proved run, and its worktree."""
    run = world.project(agent, **project).run()
    assert run["state"] == "READY_FOR_QA"
    return run, Path(run["worktree"])


def reachable(world):
    """Every object that a ref leads to. Reflogs, and the HEADs of worktrees, do not count."""
    return set(world.git("rev-list", "--objects", "--no-object-names", "--glob=refs/*").split())


def blob_id(world, text):
    (world.scratch / "blob").write_text(text)
    return world.git("hash-object", str(world.scratch / "blob"))


def is_stored(world, text):
    """Whether any object of the repository holds it, reachable or not."""
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return text.encode() in subprocess.check_output(command, cwd=world.repo, env=world.env)


def users_git_state(world):
    """The user's hooks, config and refs, less the refs of runs."""
    git_dir = world.repo / ".git"
    files = [git_dir / "config", *git_dir.glob("hooks/*"), *git_dir.glob("info/*")]
    refs = [line for line in world.git("for-each-ref").splitlines() if "/harness" not in line]
    return {str(file): file.read_bytes() for file in files}, refs
