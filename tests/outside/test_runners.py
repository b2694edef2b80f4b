"""A check as people write it gives a result for each test, with each real runner."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.outside.agents import TOOLS
from tests.support.shop import findings

pytestmark = pytest.mark.outside

PYTHON = {
    "lib.py": "def answer():\n    return 41\n",
    "test_lib.py": """
import os, subprocess, sys, unittest, lib

class Lib(unittest.TestCase):
    def test_answer(self):
        with self.subTest(1):
            self.assertEqual(lib.answer(), 42)
    def test_legacy(self):
        self.fail()
    @unittest.skip("later")
    def test_later(self): ...
    def test_nested(self):
        assert "/wrappers/" not in os.environ["PATH"]
        assert subprocess.run([sys.executable, "-m", "unittest", "test_lib.Lib.test_legacy"]).returncode
""",
}
PYTHON_IDS = ("test_lib.py::Lib::test_answer", "test_lib.py::Lib::test_legacy")
DOCTESTS = {
    "lib.py": '''
def answer():
    """
    >>> answer()
    42
    """
    return 41
def legacy():
    """
    >>> legacy()
    1
    """
def later():
    """
    >>> later()  # doctest: +SKIP
    """
def other():
    """
    >>> other()
    """
'''
}
JS_TESTS = """
describe('lib', () => {
  it('answer', () => assert.equal(lib.answer(), 42));
  it('legacy', () => assert.fail());
  it.skip('later', () => {});
  it('nested', () => assert.equal(process.env.NODE_OPTIONS, undefined));
});
"""
JS_IDS = ("test/lib.test.js::lib > answer", "test/lib.test.js::lib > legacy")


def javascript(script, imports=""):
    return {
        "package.json": json.dumps({"scripts": {"test": script}}),
        "lib.js": "exports.answer = () => 41;\n",
        "test/lib.test.js": f"{imports}const assert = require('assert'), lib = require('../lib');{JS_TESTS}",
    }


GO = {
    "go.mod": "module example.com/m\n\ngo 1.19\n",
    "lib.go": "package lib\n\nfunc Answer() int { return 41 }\n",
    "lib_test.go": """package lib

import ("fmt"; "testing")

func TestLib(t *testing.T) {
	t.Run("legacy", func(t *testing.T) { t.Parallel(); t.Error("old") })
	t.Run("later", func(t *testing.T) { t.Skip() })
	t.Run("noisy", func(t *testing.T) { fmt.Print("no end of line") })
}

func ExampleAnswer() {
	fmt.Println(Answer())
	// Output: 42
}
""",
    "Makefile": "GO = go\ntest:\n\t$(GO) test ./...\n",
}
RUST = {
    "Cargo.toml": '[package]\nname = "my-lib"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "mod old;\n/// ```\n/// assert_eq!(my_lib::answer(), 42);\n/// ```\npub fn answer() -> u8 { 41 }\n",
    "src/old.rs": "#[cfg(test)]\nmod tests {\n#[test]\nfn legacy() { panic!() }\n#[test]\n#[ignore]\nfn later() {}\n}\n",
    "tests/it.rs": "#[test]\n#[should_panic]\nfn panics() { panic!() }\n",
}
# The check, the project, and the ids of the test that the work fixes and of one that goes on failing.
RUNNERS = {
    "pytest": ("pytest -x", PYTHON, PYTHON_IDS),
    "unittest": (
        "make test",
        PYTHON | {"Makefile": "test:\n\tPYTHONPATH=. python -m unittest\n"},
        PYTHON_IDS,
    ),
    "doctest": (
        ["python", "-m", "doctest", "lib.py"],
        DOCTESTS,
        ("lib.py::lib.answer", "lib.py::lib.legacy"),
    ),
    "jest": ("npx jest", javascript("jest"), JS_IDS),
    "vitest": ("npm test", javascript("vitest run --globals"), JS_IDS),
    "mocha": ("npm test", javascript("mocha"), JS_IDS),
    "node": ("npm test", javascript("node --test", "const { describe, it } = require('node:test');"), JS_IDS),
    "go": ("make test", GO, ("example.com/m::ExampleAnswer", "example.com/m::TestLib/legacy")),
    "cargo": ("cargo test -q", RUST, ("src/lib.rs::answer (doc 1)", "src/old.rs::old::tests::legacy")),
}


@pytest.fixture
def world(world):
    folders = [Path(shutil.which(program)).parent for program in ("node", "go", "cargo")]
    world.env["PATH"] += "".join(f":{folder}" for folder in (*folders, TOOLS / "node_modules/.bin"))
    world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    world.env["npm_config_update_notifier"] = "false"
    return world


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_plain_check_gives_a_result_for_each_test(world, runner):
    check, files, (answer, legacy) = RUNNERS[runner]
    source = next(name for name, text in files.items() if "41" in text)
    settings = ""
    if runner == "jest":
        settings = f'setup = "ln -s {TOOLS}/node_modules"'
    world.project(
        f"sed -i s/41/42/ {source}",
        check,
        settings,
        check_settings=f"known_failures = {json.dumps([legacy])}",
        files=files,
    )
    run = world.run("--must-pass", answer)
    [on_base], [evidence] = run["base_evidence"], run["evidence"]
    assert on_base["failures"] == [answer]
    assert on_base["locations"][0]["path"] in files
    assert evidence["tests"] == {"passed": 2, "failed": 1, "skipped": 1}
    assert evidence["known_failures"] == [legacy]


@pytest.mark.parametrize(
    ("check", "files", "broken", "failure"),
    [
        ("go test ./...", GO, "lib.go", "example.com/m::lib_test.go"),
        ("cargo test", RUST, "src/lib.rs", "src/old.rs"),
    ],
)
def test_a_package_that_does_not_compile_fails_as_a_whole_file(world, check, files, broken, failure):
    world.commit(files | {broken: files[broken].replace("41", "undefined_name")})
    [trial] = world.json("init", "--check", check, "--agent-command", "true")["evidence"]
    assert trial["failures"] == [failure]
    assert "undefined_name" in trial["excerpt"]


def test_in_a_sandbox_a_skipped_go_test_is_found_and_a_new_one_is_tried_on_the_base(world):
    tests = 'package lib\n\nimport "testing"\n\nfunc Test%s(t *testing.T) { %s }\n'
    files = {name: GO[name] for name in ("go.mod", "lib.go")}
    files["helper_test.go"] = tests % ("Helper", "") + "func wanted() int { return 42 }\n"
    files["old_test.go"] = tests % ("Old", "")
    world.confined().commit(files)
    new = tests % ("New", "if Answer() != wanted() { t.Fail() }")
    agent = (
        f"sed -i s/41/42/ lib.go; sed -i 's/{{  }}/{{ t.Skip() }}/' old_test.go; echo '{new}' > new_test.go"
    )
    world.project(f"#!/bin/sh\n{agent}", "go test ./...", "max_attempts = 1")
    run = world.run(status=3)
    assert [finding["tests"] for finding in findings(run)] == [["example.com/m::TestOld is skipped"]]
    assert [(test["id"], test["on_base"]) for test in run["new_tests"]] == [
        ("example.com/m::TestNew", "failed")
    ]


@pytest.mark.parametrize("tool", ["just", "tox"])
def test_just_and_tox_are_detected_and_give_results_in_the_sandbox(world, tool):
    if not (TOOLS / "tasks/bin" / tool).exists():
        pytest.skip("install-tools needs micromamba for it")
    world.confined().env["PATH"] += f":{(TOOLS / 'tasks/bin').resolve()}"
    files = {"lib.py": PYTHON["lib.py"], "qa/check_lib.py": PYTHON["test_lib.py"]}
    command = "python -m unittest qa.check_lib.Lib.test_answer"
    if tool == "just":
        files["justfile"] = f"test:\n    {command}\n"
    else:
        files["tox.ini"] = f"[testenv]\nskip_install = true\ncommands = {command}\n"
    world.commit(files)
    world.hctl("init", "--no-trial", "--agent-command", "sed -i s/41/42/ lib.py")
    run = world.run("--must-pass", "qa/check_lib.py::Lib::test_answer")
    assert run["evidence"][0]["command"].startswith(tool) and run["files"] == ["lib.py"]


def test_a_check_that_allows_its_tests_to_fail_still_passes(world):
    world.project(check="python -m unittest || true", files=PYTHON)
    assert world.run()["evidence"][0]["tests"] == {"passed": 1, "failed": 0, "skipped": 1}
