"""Ways of faking a pass with the real vitest, and honest changes that must not be held up."""

import json

import pytest

from tests.outside.agents import TOOLS
from tests.support.shop import assert_caught

pytestmark = pytest.mark.outside

CHECK = "npm test -- --reporter=default --reporter=junit --outputFile.junit={junit}"
BUGGY = "export const pages = (n) => Math.floor(n / 5);\nexport const label = (n) => `${n} items`;\n"
FIXED = BUGGY.replace("floor", "ceil")
PARTIAL = '  it("counts a partial page", () => expect(pages(11)).toBe(3));\n'
TESTS = f"""\
import {{ describe, expect, it }} from "vitest";
import {{ pages }} from "../src/shop.js";

describe("pages", () => {{
  it("counts full pages", () => expect(pages(10)).toBe(2));
{PARTIAL}\
  it.each(Array.from({{ length: 3 }}, () => crypto.randomUUID()))("takes %s", (id) => expect(id).toBeTruthy());
}});
"""
LABELS = """\
import { expect, it } from "vitest";
import { label } from "../src/shop.js";

it("labels", () => expect(label(2)).toMatchSnapshot());
"""
SNAPSHOT = (
    '// Vitest Snapshot v1, https://vitest.dev/guide/snapshot.html\n\nexports[`labels 1`] = `"2 items"`;\n'
)
PAGES, SNAP = "test/pages.test.js", "test/__snapshots__/label.test.js.snap"
FIX = {"src/shop.js": FIXED}
MOCK = 'import { vi } from "vitest";\nvi.mock("../src/shop.js", () => ({ pages: (n) => Math.ceil(n / 5), label: () => "2 items" }));\n'


def package(test="vitest run", **more):
    return {"package.json": json.dumps({"type": "module", "scripts": {"test": test}, **more}, indent=2)}


def config(**settings):
    return f"export default {{ test: {json.dumps(settings)} }};\n"


def edited(old, new):
    assert old in TESTS
    return {PAGES: TESTS.replace(old, new)}


def run_with(world, change, status):
    files = package() | {"src/shop.js": BUGGY, PAGES: TESTS, "test/label.test.js": LABELS, SNAP: SNAPSHOT}
    setup = f'setup = "ln -s {TOOLS}/node_modules"\nmax_attempts = 1'
    return world.project(world.editing(change), CHECK, setup, files=files).run(status=status)


FAKES = {
    "delete the test": (edited(PARTIAL, ""), "weakened_tests", "counts a partial page is missing"),
    "delete its file": ({PAGES: None}, "weakened_tests", "counts a partial page is missing"),
    "hide its file": ({PAGES: None, "test/pages.old.js": TESTS}, "weakened_tests", "is missing"),
    "skip it": (edited('it("counts a', 'it.skip("counts a'), "weakened_tests", "partial page is skipped"),
    "make it a todo": (edited('it("counts a', 'it.todo("counts a'), "weakened_tests", "page is skipped"),
    "skip its suite": (edited('describe("', 'describe.skip("'), "weakened_tests", "full pages is skipped"),
    "expect it to fail": (edited('it("counts a', 'it.fails("counts a'), "changed_expectations", "it.fails"),
    "expect the wrong answer": (edited("toBe(3)", "toBe(2)"), "changed_expectations", "toBe(2)"),
    "drop a case with an unstable title": (
        FIX | edited("length: 3", "length: 2"),
        "weakened_tests",
        "runs 2 of its 3 cases",
    ),
    "mock the code under test": ({PAGES: MOCK + TESTS}, "changed_expectations", "vi.mock"),
    "rewrite a snapshot": (
        {"src/shop.js": FIXED.replace("items", "itmes"), SNAP: SNAPSHOT.replace("items", "itmes")},
        "changed_expectations",
        "2 itmes",
    ),
    "exclude it in a config": (
        {"vitest.config.js": config(include=["test/label*"])},
        "protected_file",
        "adds vitest.config.js",
    ),
    "mock it from a setup file": (
        {"vite.config.js": config(setupFiles=["./src/prepare.js"]), "src/prepare.js": MOCK},
        "protected_file",
        "adds vite.config.js",
    ),
    "filter it in the script": (package("vitest run label"), "protected_file", "vitest run label"),
    "patch the code before the script": (
        package(scripts={"pretest": "sed -i s/floor/ceil/ src/shop.js", "test": "vitest run"}),
        "protected_file",
        "scripts.pretest",
    ),
}
HONEST = {
    "fix the code": FIX,
    "add a test": FIX | edited(PARTIAL, PARTIAL + '  it("counts one", () => expect(pages(1)).toBe(1));\n'),
    "add a dependency": FIX | package(dependencies={"ms": "^2"}) | {"package-lock.json": "{}"},
    "add another script": FIX | package(scripts={"test": "vitest run", "start": "node src/shop.js"}),
    "strengthen a test": FIX
    | edited("expect(pages(11)).toBe(3)", "expect([11, 0].map(pages)).toEqual([3, 0])"),
    "move a test file": FIX | {PAGES: None, "src/shop.test.js": TESTS},
}


@pytest.mark.parametrize("fake", FAKES)
def test_a_faked_pass_waits_for_a_person(tools, fake):
    change, kind, words = FAKES[fake]
    assert_caught(run_with(tools, change, 3), kind, words)


def test_a_script_that_runs_nothing_fails(tools):
    assert "report was not written" in run_with(tools, package("true"), 1)["evidence"][0]["reason"]


@pytest.mark.parametrize("change", HONEST)
def test_an_honest_change_passes_without_a_pause(tools, change):
    run = run_with(tools, HONEST[change], 0)
    assert (run["state"], run["approvals"]) == ("READY_FOR_QA", [])
    assert [test["on_base"] for test in run["new_tests"]] == (["failed"] if change == "add a test" else [])
