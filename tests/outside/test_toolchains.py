"""What `hctl init` writes works with the real tools: it fails before the fix, and passes after it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.outside.agents import TOOLS

pytestmark = pytest.mark.outside

PROJECTS = {
    "node": {
        "package.json": '{"scripts": {"test": "node --test"}}',
        "lib.js": "exports.answer = () => 41;\n",
        "lib.test.js": "require('node:test')('answer', () => require('assert').equal(require('./lib').answer(), 42));\n",
    },
    "go": {
        "go.mod": "module example.com/lib\n\ngo 1.19\n",
        "lib.go": "package lib\n\nfunc Answer() int { return 41 }\n",
        "lib_test.go": 'package lib\n\nimport "testing"\n\nfunc TestAnswer(t *testing.T) {\n\tif Answer() != 42 {\n\t\tt.Fatal("wrong answer")\n\t}\n}\n',
    },
    "cargo": {
        "Cargo.toml": '[package]\nname = "lib"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "pub fn answer() -> u8 { 41 }\n",
        "tests/it.rs": "#[test]\nfn answer() { assert_eq!(lib::answer(), 42); }\n",
    },
    "make": {
        "Makefile": "test:\n\t@grep -q 42 lib.txt || { echo wrong answer; false; }\n",
        "lib.txt": "41\n",
    },
}


@pytest.mark.parametrize("tool", PROJECTS)
def test_a_detected_check_fails_and_then_passes(world, tool):
    world.commit(PROJECTS[tool])
    world.env["PATH"] += f":{Path(shutil.which(tool)).parent}"
    world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    source = next(name for name, text in PROJECTS[tool].items() if "41" in text)
    agent = world.agent(f'[ "$HARNESS_ATTEMPT" = 1 ] && to=40 || to=42; sed -i "s/4[01]/$to/" {source}')
    world.hctl("init", "--agent-command", str(agent))
    assert world.run()["attempt"] == 2
    assert "answer" in world.prompt(2).partition("# So far")[2]


def sh(world, command):
    done = subprocess.run(command, shell=True, cwd=world.repo, env=world.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


PYPROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\n'
BACKEND = '[build-system]\nrequires = ["{}"]\nbuild-backend = "{}"\n'
GROUP = '[dependency-groups]\ndev = ["pytest"]\n'
ENVIRONMENTS = {
    "uv": (BACKEND.format("hatchling", "hatchling.build") + GROUP, f"uv sync --python {sys.executable}"),
    "poetry": (
        BACKEND.format("poetry-core", "poetry.core.masonry.api") + GROUP,
        "python3 -m venv .venv && . .venv/bin/activate && poetry install",
    ),
    "venv": (
        BACKEND.format("setuptools", "setuptools.build_meta") + GROUP,
        "python3 -m venv .venv && .venv/bin/pip install -e . pytest",
    ),
    "outside venv": (
        BACKEND.format("setuptools", "setuptools.build_meta"),
        "python3 -m venv ../active && ../active/bin/pip install -e . pytest",
    ),
}


@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_the_runs_code_is_tested_while_the_users_editable_install_is_active(tools, online, kind):
    world, (tables, install) = online, ENVIRONMENTS[kind]
    world.commit(
        {
            "pyproject.toml": PYPROJECT + tables,
            "src/shop/__init__.py": "ANSWER = 41\n",
            "tests/test_shop.py": "import shop\n\ndef test_answer():\n    assert shop.ANSWER == 42\n",
            ".gitignore": ".venv\n*.egg-info\n__pycache__\n",
        }
    )
    sh(world, f"{install} && git add -A && git commit --allow-empty -m Lock")
    venv = world.folder / "active" if kind == "outside venv" else world.repo / ".venv"
    world.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{world.env['PATH']}"}
    agent = world.agent('echo "ANSWER = 4$HARNESS_ATTEMPT # edited" > src/shop/__init__.py')
    world.hctl("init", "--no-trial", "--agent-command", str(agent))
    # The user's own code would pass at once.
    world.write({"src/shop/__init__.py": "ANSWER = 42\n"})
    run = world.run()
    assert (run["attempt"], run["base_evidence"][0]["status"]) == (2, "failed")
    assert sh(world, "python -c 'import shop; print(shop.__file__)'").startswith(str(world.repo))


def test_a_pnpm_workspace_is_built_and_then_tested_by_package(tools):
    def package(name, **more):
        return json.dumps({"name": name, "version": "1.0.0", **more})

    world = tools
    world.commit(
        {
            "package.json": package("top", scripts={"test": "pnpm -r test"}),
            "pnpm-workspace.yaml": "packages:\n  - 'packages/*'\n",
            ".gitignore": "node_modules\ndist\n",
            "packages/lib/package.json": package(
                "lib", main="dist/lib.js", scripts={"build": "mkdir -p dist && cp lib.js dist"}
            ),
            "packages/lib/lib.js": PROJECTS["node"]["lib.js"],
            "packages/app/package.json": package(
                "app", scripts={"test": "node --test"}, dependencies={"lib": "workspace:*"}
            ),
            "packages/app/app.test.js": PROJECTS["node"]["lib.test.js"].replace("./lib", "lib"),
        }
    )
    sh(world, "pnpm install --offline && git add -A && git commit -m Lock")
    world.hctl("init", "--agent-command", str(world.agent("sed -i s/41/42/ packages/lib/lib.js")))
    run = world.run()
    assert [(result["check"], result["status"]) for result in run["base_evidence"]] == [
        ("build", "passed"),
        ("tests-packages-app", "failed"),
    ]
    assert run["evidence"][1]["tests"]["passed"] == 1


@pytest.fixture
def cargo(world):
    world.env["PATH"] += f":{Path(shutil.which('cargo')).parent}"
    world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    top = PROJECTS["cargo"]["Cargo.toml"].replace('"lib"', '"top"') + '[workspace]\nmembers = ["lib"]\n'
    member = {f"lib/{name}": text.replace("41", "42") for name, text in PROJECTS["cargo"].items()}
    world.commit({"Cargo.toml": top, "src/lib.rs": "\n", ".gitignore": "target\nCargo.lock\n", **member})
    return world


def test_a_cached_target_does_not_hide_a_change_to_a_vendored_crate(cargo):
    world = cargo
    world.commit(
        {
            ".cargo/config.toml": '[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "vendor"\n',
            "Cargo.toml": '[package]\nname = "top"\nversion = "0.1.0"\n[dependencies]\ndep = "1"\n',
            "src/lib.rs": "extern crate dep;\n#[test]\nfn answers() { assert_eq!(dep::ANSWER, 42); }\n",
            "vendor/dep/Cargo.toml": '[package]\nname = "dep"\nversion = "1.0.0"\n',
            "vendor/dep/.cargo-checksum.json": '{"files": {}, "package": null}',
            "vendor/dep/src/lib.rs": "pub const ANSWER: u8 = 42;\n",
        }
    )
    world.hctl("init", "--agent-command", str(world.agent("sed -i s/42/41/ vendor/dep/src/lib.rs")))
    assert world.run("--max-attempts", "1", status=1)["evidence"][0]["failures"]


@pytest.mark.parametrize("shared_by", ["nothing", "variable", "config"])
def test_a_broken_member_of_a_cargo_workspace_fails_and_no_build_folder_is_shared(cargo, shared_by):
    world, shared = cargo, cargo.folder / "shared-target"
    if shared_by == "variable":
        world.env["CARGO_TARGET_DIR"] = str(shared)
    elif shared_by == "config":
        world.write({".cargo/config.toml": f'[build]\ntarget-dir = "{shared}"\n'}, world.env["HOME"])
    agent = world.agent("sed -i s/42/41/ lib/src/lib.rs")
    world.hctl("init", "--no-trial", "--agent-command", str(agent))
    run = world.run(status=1)
    assert (run["base_evidence"][0]["status"], run["evidence"][0]["status"]) == ("passed", "failed")
    assert not shared.exists()


def test_cargo_test_that_reaches_no_test_is_no_pass(cargo):
    run = cargo.project(check="cargo test", settings="max_attempts = 1").run(status=1)
    assert run["evidence"][0]["reason"] == "it ran no test"


LEGACY = "it('legacy', () => require('assert').fail());\nit('answer', () => require('assert').equal(require('../lib').answer(), 42));\n"


@pytest.mark.parametrize("script", ["mocha", "mocha --watch", "jest --watch"])
def test_several_known_failures_are_tolerated_and_a_watching_script_runs_once(tools, script):
    world = tools
    manifest = {"scripts": {"test": script}, "devDependencies": {"jest": "*"}}
    world.commit(
        {
            "package.json": json.dumps(manifest),
            "lib.js": "exports.answer = () => 42;\n",
            "test/lib.test.js": LEGACY + "it('older', () => require('assert').fail());\n",
            ".gitignore": "node_modules\n",
        }
    )
    world.script(
        "npm", f'[ "$1" = install ] && exec ln -s {TOOLS}/node_modules; exec {shutil.which("npm")} "$@"'
    )
    world.env["PATH"] = f"{world.scratch}:{world.env['PATH']}"
    world.hctl("init", "--yes", "--agent-command", str(world.agent("echo // more >> lib.js")))
    [evidence] = world.run()["evidence"]
    assert (evidence["tests"]["passed"], len(evidence["known_failures"])) == (1, 2)


@pytest.mark.parametrize("tool", ["mise", "direnv"])
def test_a_tool_that_distrusts_a_new_folder_blocks_with_a_fix_that_works(world, tool):
    if not (TOOLS / "trust/bin" / tool).exists():
        pytest.skip("install-tools needs micromamba for it")
    (world.scratch / tool).symlink_to(TOOLS / "trust/bin" / tool)
    world.env |= {"PATH": f"{world.scratch}:{world.env['PATH']}", "MISE_OFFLINE": "1"}
    files = {"mise.toml": '[env]\nA = "1"\n', ".envrc": "export A=1\n"}
    start = {"mise": "mise exec --", "direnv": "direnv exec ."}[tool]
    world.project(check=f"{start} grep -q fixed value.txt", files=files, settings="max_attempts = 1")
    run = world.run(status=3)
    assert run["state"] == "BLOCKED" and str(world.home) in run["hint"]
    if tool == "mise":
        sh(world, re.search(r"mise settings add \w+ \S*\w", run["hint"])[0])
    else:
        world.write(
            {".config/direnv/direnv.toml": f'[whitelist]\nprefix = ["{world.home}"]\n'}, world.env["HOME"]
        )
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA" and world.turns() == ["implement 1"]
