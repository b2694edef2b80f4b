"""What `hctl init` writes works with the real tools: it fails before the fix, and passes after it."""

import os
import shutil
from pathlib import Path

import pytest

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
