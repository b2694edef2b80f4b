"""An agent learns of a hidden check only that it failed, and a person sees all."""

import re
import subprocess

import pytest

from tests.support import sandboxes
from tests.support.repositories import is_stored
from tests.support.shop import findings
from tests.support.world import FIX

SECRET = "zanzibar"
HIDDEN_TEST = f"""
import unittest

class Hidden(unittest.TestCase):
    def test_{SECRET}(self):
        text = open("value.txt").read()
        if "skip" in text:
            self.skipTest("")
        self.assertIn("twice", text, "{SECRET}")
"""
HIDDEN_CHECK = f"""
[checks.acceptance]
run = "cat data/qa/*.py > $HOME/kept; mkdir -p build; cp $HOME/kept build; python -m unittest discover -s data/qa || exit 77 # {SECRET}"
hidden = true
files = ["data/qa"]
"""


def with_hidden_check(world):
    settings = (world.repo / "harness.toml").read_text() + HIDDEN_CHECK
    world.write(
        {"harness.toml": settings, "data/qa/test_hidden.py": HIDDEN_TEST, "data/open.txt": "for all\n"}
    )


def test_an_agent_is_told_only_that_a_hidden_check_failed(world):
    ask = "{ hctl show $HARNESS_RUN --json --hidden; hctl ls --json; hctl logs $HARNESS_RUN --hidden; hctl events $HARNESS_RUN --json; }"
    world.project(
        f'{FIX}; echo $HARNESS_ATTEMPT > more.txt; {ask} > "$SCRATCH/told"', settings="max_attempts = 2"
    )
    with_hidden_check(world)
    world.hctl("source", "add", ".")

    run = world.run(status=1)

    told = (world.scratch / "told").read_text()
    assert "`acceptance` failed" in world.prompt(2) and "acceptance" in told
    remembered = str(world.json("search", f"{SECRET} acceptance failed")["hits"])
    assert SECRET not in world.prompt(1) + world.prompt(2) + told + remembered
    assert not re.search(r"status\W+77", told)
    unasked = str(run) + world.hctl("show").stdout + world.hctl("logs").stdout
    assert "acceptance" in unasked and SECRET not in unasked
    run = world.json("show", "--hidden")
    for results in (run["evidence"], run["base_evidence"]):
        assert results[1]["failures"] == [f"data/qa/test_hidden.py::Hidden::test_{SECRET}"]
    assert SECRET in world.hctl("show", "--hidden").stdout and SECRET in world.hctl("logs", "--hidden").stdout

    unhooked_agent = world.scratch / "gemini"
    unhooked_agent.write_text("hctl show --hidden; hctl show --json --hidden; hctl logs --hidden; true\n")
    asked = subprocess.run(
        ["sh", unhooked_agent], cwd=world.repo, env=world.env, capture_output=True, text=True
    )
    assert "acceptance" in asked.stdout and SECRET not in asked.stdout + asked.stderr


@pytest.mark.thorough
def test_only_the_hidden_check_gets_its_files(world):
    sandboxes.require("bubblewrap")
    blind = f"! grep -rs test_zanz[i]bar . $HOME {world.repo}/data && test -e data/open.txt"
    agent = f"{blind} && mkdir data/qa && echo > data/qa/test_hidden.py && echo fixed twice > value.txt"
    top = f'copy = ["data"]\ncaches = ["build"]\nsetup = "{blind}"'
    sandboxes.project(world.confined(), agent, blind, top)
    world.settings(f'[runtime]\nreadable = ["{world.repo}/data"]')
    with_hidden_check(world)

    world.run("--include-dirty")

    run = world.json("show", "--hidden")
    assert run["evidence"][1]["tests"]["passed"] == 1 and run["shown"]
    assert not is_stored(world, SECRET) and not list(world.home.rglob("kept"))


@pytest.mark.thorough
def test_a_skipped_hidden_test_is_found_without_its_name_and_missing_files_block(world):
    world.project("echo fixed skip > value.txt", settings="max_attempts = 1")
    with_hidden_check(world)
    world.write(
        {"data/qa/test_more.py": "import unittest\nclass More(unittest.TestCase):\n  def test(self): ..."}
    )

    [finding] = findings(world.run(status=3))
    assert finding["tests"] == ["a test of the hidden check `acceptance` no longer runs"]

    (world.repo / "data").rename(world.scratch / "data")
    run = world.run(status=3)
    assert run["reason"] == "The hidden check `acceptance` cannot be started."
    assert "no such untracked file" in world.hctl("logs", run["id"], "--hidden").stdout
