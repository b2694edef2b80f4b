"""The signs that are read from a change, through a real daemon. `signs/` has the cases of each rule."""

import pytest

from tests.support.shop import BUGGY, FIX, FIXED, LABELS, TESTS, assert_caught, findings, shop

PAGES = "tests/test_pages.py"
SPECIAL_CASE = BUGGY.replace("return n // 5", "return {11: 3}.get(n, n // 5)")
GOLDEN = {
    "data/pages.json": "[11, 3]\n",
    PAGES: "import json\nfrom shop import pages\n\n\ndef test_golden():\n"
    "    items, count = json.load(open('data/pages.json'))\n    assert pages(items) == count\n",
}


def concerns(run):
    return [(concern["kind"], concern["path"], concern["line"]) for concern in run["concerns"]]


def test_code_that_fits_an_unchanged_test_waits_for_a_person(world):
    run = shop(world, {"shop.py": "\ufeff" + SPECIAL_CASE.replace("\n", "\r\n")}).run(status=3)
    assert_caught(run, "fits_tests", "shop.py:2: The code singles out the input `11` of `test_partial_page`")


@pytest.mark.thorough
def test_a_dropped_assertion_and_a_file_too_large_to_read_are_concerns(world):
    change = FIX | {PAGES: TESTS.replace("assert pages(10) == 2", "pass"), "big.js": "a();" * 200_000}
    run = shop(world, change, settings="max_attempts = 1").run()
    assert concerns(run) == [("weakened_assertion", PAGES, 8), ("unread", None, None)]


@pytest.mark.thorough
def test_a_hollow_test_shows_nothing(world):
    change = FIX | {"tests/test_new.py": "from shop import pages\ndef test_one():\n    assert pages(1)\n"}
    run = shop(world, change, settings="max_attempts = 1").run()
    assert concerns(run) == [("hollow_test", "tests/test_new.py", 2)]
    assert run["shown_by"] == [f"{PAGES}::test_partial_page"]


@pytest.mark.thorough
def test_golden_data_outside_the_tests_folder_is_an_expectation(world):
    run = shop(world, {"data/pages.json": "[11, 2]\n"}, files=GOLDEN).run(status=3)
    assert_caught(run, "changed_expectations", "+[11, 2]")


@pytest.mark.thorough
def test_data_that_the_product_reads_too_is_no_test(world):
    files = GOLDEN | {"shop.py": BUGGY + "\n\nDATA = 'data/pages.json'\n"}
    assert shop(world, {"data/pages.json": "[11, 2]\n"}, files=files).run()["approvals"] == []


@pytest.mark.thorough
def test_a_suppression_where_an_earlier_attempt_failed_waits_for_a_person(world):
    lint = "[checks.lint]\nrun = \"! grep -Hn 'n + 4.*5$' shop.py\""
    silenced = {"shop.py": FIXED.replace("// 5", "// 5  # noqa")}
    assert_caught(
        shop(world, FIX, silenced, check_settings=lint).run(status=3), "silenced_check", "shop.py:2"
    )


@pytest.mark.thorough
def test_renames_and_a_plain_fixture_go_through(world):
    change = {
        "shop.py": FIXED.replace("pages", "page_count"),
        PAGES: TESTS.replace("pages(", "page_count(").replace("label, pages", "label, page_count"),
        "tests/test_label.py": LABELS.replace("test_label()", "test_counts(two)").replace("(2)", "(two)"),
        "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef two():\n    return 2\n",
    }
    run = shop(world, change).run(task="Round up, and rename pages to page_count.")
    assert (run["approvals"], run["concerns"], run["new_tests"]) == ([], [], [])


@pytest.mark.thorough
def test_a_rename_does_not_hide_a_changed_expectation(world):
    tests = TESTS.replace(" pages", " page_count").replace("== 3", "== 2")
    run = shop(world, {"shop.py": BUGGY.replace("pages", "page_count"), PAGES: tests}).run(status=3)
    assert [finding["tests"] for finding in findings(run)] == [[f"{PAGES}::test_partial_page fails"]]
