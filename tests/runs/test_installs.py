"""[install]: run once, copied to each checkout, and never shared once an agent has had a hand in it."""

import subprocess

import pytest

from harnessd.workspace.installs.fit import Footprint, fits, sources_among
from tests.support import sandboxes
from tests.support.waiting import until
from tests.support.world import CHECK, FIX, toml

# It makes what installers make: a script with an absolute path, an absolute link, a hard link into a store, and a
# file in the home.
INSTALL = """\
set -e
mkdir -p deps "$HOME/.tool" "$HOME/.npm"
cat deps.lock > "$HOME/.npm/lib"
ln -f "$HOME/.npm/lib" deps/lib 2>/dev/null || cp "$HOME/.npm/lib" deps/lib
printf '#!/bin/sh\\ncat %s/value.txt\\n' "$PWD" > deps/show && chmod +x deps/show
ln -sf "$PWD/value.txt" deps/link
cat src/* > deps/built
echo browser > "$HOME/.tool/browser"
"""
# The checkout has its own tree's install, and nothing that was written in another.
IS_PRISTINE = (
    'cmp deps/lib deps.lock && cat src/* | cmp - deps/built && [ "$(deps/show)" = "$(cat value.txt)" ]'
    ' && [ "$(readlink deps/link)" = "$PWD/value.txt" ] && [ ! -e deps/extra ]'
    ' && [ -z "$(find deps -type f -links +1)" ] && grep -qx browser "$HOME/.tool/browser"'
)
SPOIL = "echo spoiled | tee deps/lib deps/extra"


def project(world, agent, install=INSTALL, settings=""):
    table = f'{settings}\n[install]\nrun = {toml(install)}\ninputs = ["deps.lock"]\n'
    files = {"deps.lock": "one\n", "src/a": "a\n", ".gitignore": "deps\n.env\n"}
    return world.project(agent, f"{IS_PRISTINE} && {SPOIL} && {{ {CHECK}; }}", table, files=files)


def installs(world, run):
    children = [event["payload"] for event in world.events(run["id"]) if event["type"] == "child.finished"]
    return len([child for child in children if child["name"].endswith("install")])


@pytest.mark.thorough
@pytest.mark.parametrize("runtime", ["process", "bubblewrap"])
def test_one_install_serves_every_checkout_until_what_it_read_changes(world, runtime):
    if runtime != "process":
        sandboxes.require(runtime)
        world.confined()
    project(world, f"{IS_PRISTINE} && {SPOIL} && {FIX}")
    first = world.run()
    assert (first["state"], installs(world, first)) == ("READY_FOR_QA", 1)

    for change in ("echo two > deps.lock", "echo b > src/b"):
        world.agent(f"{IS_PRISTINE} && {change} && {FIX}")
        run = world.run()
        assert (run["state"], installs(world, run)) == ("READY_FOR_QA", 1), (
            "its checks install for themselves"
        )

    world.kill_daemon()
    world.commit({"notes.md": "A later commit of the user's\n"})
    world.agent(f"{IS_PRISTINE} && {FIX}")
    last = world.run()
    world.hctl("merge", last["id"])
    assert installs(world, last) == 0
    assert world.git("show", "--name-only", "--format=", "HEAD") == "value.txt"

    assert list(world.home.glob("caches/*-installs/*/install.json"))
    world.settings("[caches]\ninstalls_mb = 0")
    world.commit({"value.txt": "broken\n"})
    assert installs(world, world.run()) == 2, "in the worktree and for the checks"
    until(
        lambda: not list(world.home.glob("caches/*-installs/*/install.json")), "what is over the limit to go"
    )


@pytest.mark.thorough
def test_half_an_install_is_never_used_and_runs_that_start_together_share_one(world):
    project(world, f"{IS_PRISTINE} && {FIX}", f"mkdir deps; {world.gate('install')}\n{INSTALL}")
    for _ in range(3):
        world.run("--detach")
    world.reached("install")
    world.kill_daemon()
    world.open("install")
    world.hctl("wait", "--all")
    assert (world.scratch / "install.reached").read_text().count("\n") == 2
    assert not list(world.home.glob("checkouts/*"))


@pytest.mark.thorough
def test_an_install_that_holds_a_copied_secret_is_not_kept(world):
    secret = "kq7Zp2Lw9Xv4Rt8Bn3Ym"
    project(world, FIX, f"{INSTALL}cat .env > deps/settings", 'copy = [".env"]')
    world.write({".env": f"API_TOKEN={secret}\n"})
    assert world.run()["state"] == "READY_FOR_QA"
    world.hctl("gc")
    assert world.files_holding(secret) == []


@pytest.mark.parametrize(
    ("path", "is_new", "is_fitting"),
    [
        ("app/main.py", False, True),
        ("app/more.py", True, True),
        ("web/src/more.ts", True, True),
        ("NOTES.md", True, True),
        ("lone/more.py", True, False),
        ("other/package.json", True, False),
        ("README.md", False, False),
        ("native/deep/more.h", True, False),
        ("web/.npmrc", True, False),
        ("web/node_modules/x/index.js", True, False),
        ("web", True, False),
        ("web/assets/fonts/new.woff", True, False),
        ("libs/copied/data/new.json", True, False),
        ("libs/other.js", True, True),
    ],
)
def test_an_install_fits_a_tree_unless_the_change_can_alter_it(path, is_new, is_fitting):
    read = [
        "web/package.json",
        "web/LICENSE",
        "README.md",
        "native/fast.c",
        "app/__init__.py",
        "lone/__init__.py",
        "web/assets/icons/old.svg",
        "libs/copied/package.json",
    ]
    sources = sources_among(read, [*read, "app/main.py"], ["package.json"], ["libs/copied/package.json"])
    footprint = Footprint(read, sources, ["web/node_modules"])
    assert fits(footprint, ["package.json"], [path], [path] if is_new else []) == is_fitting


@pytest.mark.thorough
def test_the_checks_home_keeps_only_what_the_users_own_commit_left(world):
    sandboxes.require("bubblewrap")
    world.confined()
    is_clean = '[ ! -e "$HOME/left-by-an-agent" ] && { [ ! -e later ] || [ -e "$HOME/left-by-the-base" ]; }'
    leave = 'if [ -e marker ]; then echo zebracorn-1 > "$HOME/left-by-an-agent"; else touch "$HOME/left-by-the-base"; fi'
    world.project(f"touch marker && {FIX}", f"{is_clean} && {{ {leave}; }} && {{ {CHECK}; }}")
    assert world.run()["state"] == "READY_FOR_QA"
    world.agent(f"touch marker later && {FIX}")
    assert world.run()["state"] == "READY_FOR_QA"

    assert list(world.home.rglob("left-by-an-agent"))
    erasing = world.spawn("erase", stdin=subprocess.PIPE)
    erasing.communicate("zebracorn-1")
    assert erasing.returncode == 0
    assert not list(world.home.rglob("left-by-*"))
