"""A repository that keeps its refs in a reftable, made by a git that is new enough for it."""

import pytest

from harness_protocol.repositories import branch_of
from tests.outside.agents import TOOLS
from tests.support.hooks import Hooks

pytestmark = pytest.mark.outside


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_hooks_and_runs_see_the_branch_that_git_sees(world, hashes):
    if not (TOOLS / "newest/bin/git").exists():
        pytest.skip("it needs micromamba, which installs a recent git")
    (world.scratch / "git").symlink_to(TOOLS / "newest/bin/git")
    world.env["PATH"] = f"{world.scratch}:{world.env['PATH']}"
    world.repo.mkdir()
    world.git("init", "--initial-branch=main", "--ref-format=reftable", f"--object-format={hashes}")
    world.settings("")
    world.project()
    tree = world.folder / "tree"
    world.git("worktree", "add", "--quiet", "-b", "größe/" + "long-" * 30, tree)
    for steps in (
        [("update-ref", "AUTO_MERGE", "HEAD"), ("switch", "-c", "feature/x")],
        [("branch", f"b{number}") for number in range(40)],
        [("switch", "--detach")],
        [("switch", "main"), ("pack-refs", "--all")],
    ):
        for step in steps:
            world.git(*step)
        for folder in (world.repo, tree):
            assert branch_of(str(folder)) == world.git("branch", "--show-current", cwd=folder)

    world.hctl("memory", "add", "Never edit generated code", "--protect")
    Hooks(world).answer("Half done")
    assert world.sql("SELECT branch FROM conversations") == [("main",)]
    assert world.run()["target"] == "main" and "Never edit" in world.prompt(1)
    assert world.json("merge")["state"] == "COMPLETE"
