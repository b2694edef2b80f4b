"""What the tests show of a change, through a real daemon with the real pytest and unittest."""

import json

import pytest

from tests.support.shop import BUGGY, FIX, FIXED, LABELS, PYTEST, shop
from tests.support.tiers import thorough_except

MEASURED = "measure = true\nmax_attempts = 1"
DISCOUNT = """

def discount(total, is_member):
    if total < 0:
        raise ValueError("A total cannot be negative.")
    if is_member:
        return total - 5
    return total
"""
TABLE = """

def rate(level):
    match level:
        case "gold":
            return 5
        case "silver":
            return 3
"""
WITH_DISCOUNT = {"shop.py": FIXED + DISCOUNT}
NEW_TEST = "tests/test_discount.py::test_discount"
BOTH_CASES = "assert shop.discount(20, True) == 15\n    assert shop.discount(20, False) == 20"
UNITTEST = {
    "shop.py": BUGGY,
    "test_shop.py": """\
import unittest

import shop


class Shop(unittest.TestCase):
    def test_full_pages(self):
        self.assertEqual(shop.pages(10), 2)

    def test_label(self):
        self.assertEqual(shop.label(2), "2 items")


if __name__ == "__main__":
    unittest.main()
""",
}


def new_test(body):
    return {"tests/test_discount.py": f"import shop\n\n\ndef test_discount():\n    {body}\n"}


def measured(world, change, *, files=FIX, task="Fix the value", **options):
    """Make a change to a shop whose tests pass, and return the run."""
    return shop(world, change, files=files, settings=MEASURED, **options).run(task=task)


def kinds(run):
    """The concerns that measuring raises. Others come from reading the code."""
    ours = ("untested", "unchecked", "fails_alone", "unexplained_pass")
    return [(each["kind"], each["path"], each["line"]) for each in run["concerns"] if each["kind"] in ours]


def bears_on(world):
    return json.loads(world.sql("SELECT result FROM inspections")[0][0])["bears_on"]


# Each change, with its concerns and what shows it.
CHANGES = {
    "a tested function": (WITH_DISCOUNT | new_test(BOTH_CASES), [], [NEW_TEST]),
    "a test that only calls it": (
        WITH_DISCOUNT | new_test("shop.discount(20, True)\n    assert shop.discount(20, False) is not None"),
        [("unchecked", "shop.py", 12)],
        [],
    ),
    "an untested branch": (
        WITH_DISCOUNT | new_test("assert shop.discount(20, False) == 20"),
        [("untested", "shop.py", 13)],
        [NEW_TEST],
    ),
    "a table of which one row is tried": (
        {"shop.py": FIXED + TABLE} | new_test("assert shop.rate('gold') == 5"),
        [],
        [NEW_TEST],
    ),
    "a module that nothing imports": ({"offers.py": DISCOUNT}, [("untested", "offers.py", 4)], []),
    "a script": ({"scripts/offers.py": DISCOUNT}, [], []),
    "an edit that the old tests pass either way": (
        {"shop.py": FIXED.replace("(n + 4)", "(abs(n) + 4)")},
        [],
        [],
    ),
    "a refactoring": (
        {"shop.py": FIXED.replace("(n + 4) // 5", "-(-n // 5)")},
        [],
        ["tests/test_pages.py::test_full_pages", "tests/test_pages.py::test_partial_page"],
    ),
}


@pytest.mark.parametrize("name", thorough_except("a test that only calls it", CHANGES))
def test_a_change_is_shown_only_by_tests_that_depend_on_it(world, name):
    change, concerns, shown_by = CHANGES[name]
    run = measured(world, change, task="Simplify it" if name == "a refactoring" else "Fix the value")
    assert (kinds(run), run["shown_by"], run["shown"]) == (concerns, shown_by, bool(shown_by)), run[
        "not_shown"
    ]
    assert all(test["on_base"] == "not_loaded" for test in run["new_tests"])
    is_shown_by_a_new_test = any(test["id"] in run["shown_by"] for test in run["new_tests"])
    assert ("fails if the change is broken" in world.hctl("show").stdout) == is_shown_by_a_new_test
    if name == "a tested function":
        assert run["not_shown"] == ["shop.py: no test runs line 11."]
    if NEW_TEST.partition("::")[0] in change:
        assert bears_on(world) == ({"tests": [NEW_TEST]} if shown_by else {})
    assert "altered" not in world.hctl("logs").stdout


@pytest.mark.thorough
def test_a_change_of_layout_runs_nothing_and_shows_nothing(world):
    run = measured(
        world, {"shop.py": FIXED.replace("(n + 4) // 5", "(\n        (n+4) // 5  # Round up.\n    )")}
    )
    assert (run["shown"], run["concerns"], run["not_shown"]) == (False, [], [])
    assert "tests.measured" not in [event["type"] for event in world.events()]


@pytest.mark.thorough
@pytest.mark.parametrize("check", ["python -m unittest", 'env -i PATH="$PATH" python test_shop.py'])
def test_any_command_is_measured_in_the_sandbox(world, check):
    world.confined().settings('[runtime]\nagents = "process"')
    run = world.project(world.editing(WITH_DISCOUNT), check, MEASURED, files=UNITTEST).run(task="Simplify it")
    assert (kinds(run), run["shown"]) == ([("untested", "shop.py", 10)], True), run["not_shown"]


@pytest.mark.thorough
@pytest.mark.parametrize("is_watched", [True, False])
def test_mutants_do_the_job_where_a_linter_rejects_the_probes(world, is_watched):
    check = f"! grep -q exec sho*.py && {'' if is_watched else 'env -u PYTHONPATH '}{PYTEST}"
    run = measured(world, WITH_DISCOUNT | new_test("assert shop.discount(20, False) == 20"), check=check)
    assert (kinds(run), run["shown_by"]) == ([("untested", "shop.py", 13)] if is_watched else [], [NEW_TEST])
    assert any("do not pass with probes" in sentence for sentence in run["not_shown"]) != is_watched


@pytest.mark.thorough
def test_tests_that_fail_whatever_the_code_does_kill_nothing(world):
    failing = """
import os, shop

def test_known():
    assert shop.pages(1) == 7

def test_worn_out():
    shop.pages(1)
    with open(os.environ["SCRATCH"] + "/runs", "a+") as runs:
        runs.write(".")
        assert runs.tell() <= 2, "It passes on the base and for the verdict."
"""
    files = FIX | {"tests/test_pages.py": failing}
    known = 'known_failures = ["tests/test_pages.py::test_known"]'
    run = measured(world, {"shop.py": BUGGY}, files=files, check_settings=known)
    assert (run["shown"], kinds(run)) == (False, [])
    assert run["not_shown"] == ["Whether the tests would notice a fault was not measured at shop.py:2."]


@pytest.mark.thorough
def test_a_mutant_that_hangs_is_stopped(world):
    code = "def spin(n):\n    while n:\n        n -= 1\n"
    run = measured(world, {"shop.py": FIXED + code} | new_test("shop.spin(2)"))
    assert (run["state"], run["shown"], kinds(run)) == ("READY_FOR_QA", False, [])


@pytest.mark.thorough
def test_tests_of_a_copy_that_setup_made_raise_no_concern(world):
    files = {"src/shop.py": FIXED, "src/other.py": "A = 1\n", "check.py": "import built.shop\n"}
    change = {"src/shop.py": FIXED + DISCOUNT}
    settings = f'{MEASURED}\nsetup = "rm -rf built; cp -R src built"'
    run = world.project(world.editing(change), "python check.py", settings, files=files).run()
    assert (run["concerns"], run["shown"]) == ([], False)


@pytest.mark.thorough
def test_no_link_that_the_code_leaves_is_followed(world):
    outside = world.scratch / "outside"
    world.write({"shop.py": "untouched"}, outside)
    check = f"python -c 'import lib.shop; lib.shop.pages(1)'; rm -rf lib; ln -s {outside} lib"
    change = {"lib/shop.py": FIXED}
    run = world.project(world.editing(change), check, MEASURED, files={"lib/shop.py": BUGGY}).run()
    assert (outside / "shop.py").read_text() == "untouched"
    assert run["not_shown"][0].startswith("The changed code was not measured")


@pytest.mark.thorough
def test_a_repaired_test_that_fails_alone_is_a_concern(world):
    counting = "calls = []\n" + BUGGY.replace("return n // 5", "calls.append(n)\n    return len(calls) + 1")
    run = measured(world, {"shop.py": counting}, files={})
    assert kinds(run) == [("fails_alone", None, None)]


@pytest.mark.thorough
def test_a_test_that_turns_green_with_no_change_of_code_shows_nothing(world):
    marker = world.scratch / "seen"
    flaky = f"import os\n\ndef test_flaky():\n    assert os.path.exists('{marker}') or open('{marker}', 'w').close()\n"
    files = FIX | {"tests/test_label.py": LABELS + flaky}
    run = measured(world, {"shop.py": f"# Fixed.\n{FIXED}"}, files=files)
    assert (kinds(run), run["shown"]) == ([("unexplained_pass", None, None)], False)


@pytest.mark.thorough
def test_any_check_that_the_change_repairs_shows_it(world):
    run = world.project().run()
    assert (run["shown_by"], run["concerns"], bears_on(world)) == (["tests"], [], {"tests": []})
