"""Changes are measured with the real jest, vitest, go and cargo, in the sandbox."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.outside.agents import TOOLS

pytestmark = pytest.mark.outside

# Each change adds three functions: one that a test checks, one that a test only calls, and one that nothing calls.
JAVASCRIPT = """\
export const pages = (n) => Math.ceil(n / 5);
export function discount(total, isMember) {
  if (isMember) return total - 5;
  return total;
}
export function shipping(weight) {
  return weight * 2;
}
export const tax = (total) => total / 10;
"""
JAVASCRIPT_TESTS = """\
describe("shop", () => {
  it("discounts", () => expect([discount(20, true), discount(20, false)]).toEqual([15, 20]));
  it("ships", () => { shipping(3); });
});
"""
GO = """\
package shop

func Pages(n int) int { return (n + 4) / 5 }
func Discount(total int, isMember bool) int {
	if isMember {
		return total - 5
	}
	return total
}
func Shipping(weight int) int { return weight * 2 }
func Tax(total int) int       { return total / 10 }
"""
GO_HEAD = 'package shop\n\nimport "testing"\n\n'
GO_TESTS = """\
func TestDiscounts(t *testing.T) {
	if Discount(20, true) != 15 || Discount(20, false) != 20 {
		t.Fatal("wrong discount")
	}
}
func TestShips(t *testing.T) { t.Run("light", func(t *testing.T) { Shipping(3) }) }
"""
RUST = """\
#![no_std]
#![deny(warnings)]
pub fn pages(n: u32) -> u32 { (n + 4) / 5 }
pub fn discount(total: u32, is_member: bool) -> u32 {
    match is_member { true => total - 5, false => total }
}
pub fn shipping(weight: u32) -> u32 { weight * 2 }
pub fn tax(total: u32) -> u32 { total / 10 }
#[cfg(test)]
mod tests {
    #[test]
    fn discounts() { assert_eq!((super::discount(20, true), super::discount(20, false)), (15, 20)); }
    #[test]
    fn ships() { super::shipping(3); }
}
"""


def first_lines(text, count):
    return "".join(text.splitlines(keepends=True)[:count])


def node_project(runner):
    """jest gets CommonJS, and vitest TypeScript."""
    old_test = 'it("pages", () => expect(pages(11)).toBe(3));\n'
    names = "{ pages, discount, shipping }"
    if runner == "jest":
        source, suffix = "src/shop.js", "js"
        head = f'const {names} = require("../src/shop");\n'
        new = JAVASCRIPT.replace("export ", "") + f"module.exports = {names};\n"
        old = first_lines(new, 1) + "module.exports = { pages };\n"
    else:
        source, suffix = "src/shop.ts", "ts"
        head = f'import {{ describe, expect, it }} from "vitest";\nimport {names} from "../src/shop";\n'
        new = JAVASCRIPT.replace("(weight)", "(weight: number): number")
        old = first_lines(new, 1)
    base = {
        "package.json": json.dumps({"scripts": {"test": runner}}),
        f"test/old.test.{suffix}": head + old_test,
    }
    change = {source: new, f"test/new.test.{suffix}": head + JAVASCRIPT_TESTS}
    return "npm test", f'setup = "ln -s {TOOLS}/node_modules"', base | {source: old}, change


PROJECTS = {
    "jest": node_project("jest"),
    "vitest": node_project("vitest run"),
    "go": (
        "go test ./...",
        "",
        {
            "go.mod": "module example.com/shop\n\ngo 1.19\n",
            "shop.go": first_lines(GO, 3),
            "old_test.go": GO_HEAD + "func TestPages(t *testing.T) { Pages(1) }\n",
        },
        {"shop.go": GO, "new_test.go": GO_HEAD + GO_TESTS},
    ),
    "cargo": (
        "cargo test",
        'caches = ["target"]',
        {
            "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/lib.rs": first_lines(RUST, 3),
            "tests/old.rs": "#[test]\nfn pages() { assert_eq!(shop::pages(11), 3); }\n",
        },
        {"src/lib.rs": RUST},
    ),
}


@pytest.mark.parametrize("runner", PROJECTS)
def test_checked_unchecked_and_untested_functions_are_told_apart(tools, runner):
    world = tools.confined()
    world.settings(f'[runtime]\nagents = "process"\nreadable = ["{TOOLS.resolve()}", "{TOOLS}"]')
    world.env["PATH"] += "".join(f":{Path(shutil.which(tool)).parent}" for tool in ("go", "cargo"))
    world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    check, settings, base, change = PROJECTS[runner]
    settings += "\nmeasure = true\nmax_attempts = 1"
    files = base | {".gitignore": "node_modules\ntarget\nCargo.lock\n"}
    run = world.project(world.editing(change), check, settings, files=files).run()

    concerns = {concern["kind"]: concern["text"].lower() for concern in run["concerns"]}
    assert "`tax`" in concerns["untested"], run["not_shown"]
    # On a busy machine, the time for mutants may not reach to the second function.
    if not run["not_shown"]:
        assert "`shipping`" in concerns["unchecked"]
    [shown_by] = run["shown_by"]
    bears_on = json.loads(world.sql("SELECT result FROM inspections")[0][0])["bears_on"]["tests"]
    assert shown_by.lower().endswith("discounts") and shown_by in bears_on
    # One checks nothing, and the other runs none of the change.
    assert not any(name in test.lower() for test in bears_on for name in ("ships", "pages"))
    if runner == "cargo":
        # The build cache holds nothing of a mutant.
        assert world.json("verify", run["id"])["evidence"][0]["status"] == "passed"
