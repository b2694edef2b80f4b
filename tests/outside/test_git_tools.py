"""Real programs that keep state in the git directory: pre-commit, lefthook, git-crypt and Git LFS."""

import pytest

from tests.outside.agents import TOOLS
from tests.support import sandboxes
from tests.support.repositories import is_stored, shell, users_git_state
from tests.support.world import CHECK, FIX, World, toml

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


MANAGERS = {
    "pre-commit": (
        ".pre-commit-config.yaml",
        "repos:\n- repo: {hooks}\n  rev: v1\n  hooks: [{{id: tidy}}]\n"
        "- repo: local\n  hooks:\n  - id: lint\n    name: lint\n    entry: sh lint.sh\n    language: system\n",
    ),
    "lefthook": (
        "lefthook.yml",
        "pre-commit:\n  commands:\n    lint:\n      run: sh lint.sh {{staged_files}}\n"
        "    tidy:\n      run: sed -i s/untidy/neat/ {{staged_files}}\n      stage_fixed: true\n",
    ),
}


@pytest.mark.parametrize("program", MANAGERS)
def test_a_hook_manager_runs_in_the_sandbox_as_the_base_has_it(tools, program):
    world = tools.confined()
    world.env["PATH"] += f":{TOOLS / 'node_modules/.bin'}"
    hooks = World(world.folder / "hooks")
    hooks.commit(
        {
            ".pre-commit-hooks.yaml": "- {id: tidy, name: tidy, entry: sed -i s/untidy/neat/, language: system}\n"
        }
    )
    hooks.git("tag", "v1")
    name, settings = MANAGERS[program]
    files = {name: settings.format(hooks=hooks.repo), "lint.sh": '! grep -H SLOPPY "$@" /dev/null\n'}
    agent = (
        f'if [ "$HARNESS_ATTEMPT" = 1 ]; then echo fixed SLOPPY > value.txt; echo "{{}}" > {name}; echo > lint.sh; '
        "else git checkout -q main .; echo fixed untidy > value.txt; fi"
    )
    sandboxes.project(world, agent, files=files)
    install = "pre-commit install --install-hooks" if program == "pre-commit" else "lefthook install"
    assert shell(world, install, world.repo).returncode == 0

    run = world.run()

    assert (run["attempt"], [result["check"] for result in run["evidence"]]) == (2, ["tests", "pre-commit"])
    assert world.git("show", f"{run['branch']}:value.txt") == "fixed neat"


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
