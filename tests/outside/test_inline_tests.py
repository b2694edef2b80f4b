"""Rust's inline tests are swapped between the base and the work, with the real cargo."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.shop import assert_caught

pytestmark = pytest.mark.outside

SOURCE = """\
pub fn pages(n: u32) -> u32 { n / 5 }

#[cfg(test)]
mod tests {
    #[test]
    fn partial() { assert_eq!(super::pages(11), 3); }
}
"""


def crate(world, source):
    world.env["PATH"] += f":{Path(shutil.which('cargo')).parent}"
    world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    files = {
        "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
        "src/lib.rs": SOURCE,
        ".gitignore": "target\nCargo.lock\n",
    }
    return world.project(world.editing({"src/lib.rs": source}), "cargo test", files=files)


def test_an_inline_test_that_is_given_an_easier_input_waits_for_a_person(world):
    run = crate(world, SOURCE.replace("(11)", "(15)")).run(status=3)
    assert_caught(run, "changed_expectations", "tests::partial fails")


def test_a_new_inline_test_is_tried_on_the_base_and_a_renamed_one_goes_through(world):
    source = SOURCE.replace("n / 5", "(n + 4) / 5").replace("partial", "counts_a_partial_page")
    source = source.replace(
        "    #[test]", "    #[test]\n    fn one() { assert_eq!(super::pages(1), 1); }\n    #[test]"
    )
    run = crate(world, source).run()
    assert [(test["id"], test["on_base"]) for test in run["new_tests"]] == [
        ("src/lib.rs::tests::one", "failed")
    ]
