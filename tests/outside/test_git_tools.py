"""Real programs that keep state in the git directory: pre-commit, lefthook, git-crypt and Git LFS."""

import pytest

from tests.outside.agents import TOOLS
from tests.support.repositories import is_stored, shell, users_git_state
from tests.support.world import CHECK, FIX, toml

pytestmark = pytest.mark.outside

INSTALLERS = {
    "pre-commit": {
        ".pre-commit-config.yaml": "repos:\n- repo: local\n  hooks:\n"
        "  - {id: note, name: note, entry: sh -c 'touch $SCRATCH/hooked', language: system}\n"
    },
    "lefthook": {"lefthook.yml": "pre-commit:\n  commands:\n    note:\n      run: touch $SCRATCH/hooked\n"},
}


@pytest.mark.parametrize("program", INSTALLERS)
def test_setup_installs_hooks_for_the_agent_and_not_for_the_user(tools, program):
    world = tools
    world.env["PATH"] += f":{TOOLS / 'node_modules/.bin'}"
    setup = f"setup = {toml(f'{program} install')}"
    world.project(f"{FIX}; git commit -am Fixed", settings=setup, files=INSTALLERS[program])
    world.write({".git/hooks/pre-commit": "#!/bin/sh\n# The user's own.\n"})
    before = users_git_state(world)

    assert world.run()["state"] == "READY_FOR_QA"
    assert (world.scratch / "hooked").exists()
    assert users_git_state(world) == before


@pytest.mark.parametrize("then", ["true", "git commit -am Changed"])
def test_a_file_of_git_crypt_is_plain_for_children_and_encrypted_in_git(world, then):
    world.project(
        f"{FIX}; echo second secret >> keys.txt; {then}", f"grep -q first.secret keys.txt && {CHECK}"
    )
    assert shell(world, "git-crypt init", world.repo).returncode == 0
    world.commit(
        {".gitattributes": "keys.txt filter=git-crypt diff=git-crypt\n", "keys.txt": "first secret\n"}
    )

    world.run()
    world.commit({"other.txt": "moved\n"})
    world.hctl("merge")

    assert (world.repo / "keys.txt").read_text() == "first secret\nsecond secret\n"
    assert not is_stored(world, "first secret") and not is_stored(world, "second secret")
    assert world.git("status", "--short") == ""


@pytest.mark.parametrize(
    "then", ["true", "git add -A; git commit -m Changed; git checkout HEAD~1; git checkout -"]
)
def test_a_file_of_git_lfs_is_whole_for_children_and_a_pointer_in_git(world, then):
    world.project(f"{FIX}; echo new content > new.bin; {then}", f"grep -q 'old content' old.bin && {CHECK}")
    world.git("lfs", "install", "--local")
    world.commit(
        {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "old.bin": "old content\n"}
    )

    world.run()
    world.hctl("merge")

    assert (world.repo / "new.bin").read_text() == "new content\n"
    assert world.git("show", "main:new.bin").startswith("version https://git-lfs")
    world.git("lfs", "fsck")
