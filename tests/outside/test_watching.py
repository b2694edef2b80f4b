"""The real Python and Node tell which statements their tests run, with no change to the code."""

import os
import subprocess

import pytest

from harnessd.execution.runners.watching import Watch, read_sightings, with_watchers
from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.measuring.targets import find_targets
from harnessd.proof.measuring.watched import statements_to_watch
from harnessd.syntax.trees import language_of
from tests.outside.agents import TOOLS

pytestmark = pytest.mark.outside

PYTHON = "# Prices.\ndef fee(n):\n    if n:\n        return 5\n    return 0\n"
JAVASCRIPT = "// Prices.\nfunction fee(n) {\n  if (n)\n    return 5;\n  return 0;\n}\n"
UNITTEST = (
    "import shop, unittest\nclass T(unittest.TestCase):\n    def test_fee(self):\n        shop.fee(0)\n"
)
VITEST = {
    "shop.ts": JAVASCRIPT.replace("function fee(n)", "export function fee(n: number)"),
    "a.test.ts": 'import { it } from "vitest";\nimport { fee } from "./shop";\nit("test_fee", () => { fee(0); });\n',
}
JEST = {
    "shop.js": f"{JAVASCRIPT}exports.fee = fee;\n",
    "a.test.js": 'it("test_fee", () => { require("./shop").fee(0); });\n',
    "package.json": "{}",
}
PROJECTS = {
    "monitoring": ({"shop.py": PYTHON, "test_a.py": UNITTEST}, f"{TOOLS}/newest/bin/python -m unittest"),
    "vitest": (VITEST, "node_modules/.bin/vitest run"),
    "jest": (JEST, "node_modules/.bin/jest --no-watchman"),
    "jest with V8's coverage": (JEST, "node_modules/.bin/jest --coverage --coverageProvider=v8"),
}


@pytest.mark.parametrize("name", PROJECTS)
def test_the_statements_that_a_test_runs_are_seen(tmp_path, name):
    files, command = PROJECTS[name]
    for path, text in files.items():
        (tmp_path / path).write_text(text)
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    (tmp_path / "watch").mkdir()
    path, text = next(iter(files.items()))
    targets = find_targets(
        [ChangedCode(path=path, language=language_of(path), is_test=False, old="", new=text)]
    )
    watched = statements_to_watch(targets)
    command = with_watchers(command, Watch(watched, 10), tmp_path, tmp_path / "watch")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    subprocess.run(command, shell=True, cwd=tmp_path, env=env, check=True, capture_output=True)

    sightings = read_sightings(tmp_path / "watch")
    lines = {statement.name: target.line for statement, target in zip(watched, targets, strict=True)}
    reached = {
        lines[each.statement] for each in sightings if (each.kind, each.test) == ("reached", "test_fee")
    }
    doubts = {each.kind for each in sightings} & {"blind", "missed"}
    assert (reached - {7}, doubts) == ((set(), {"blind"}) if "coverage" in name else ({3, 5}, set()))
