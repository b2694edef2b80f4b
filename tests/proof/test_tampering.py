"""Ways of faking a pass with the real pytest, and honest changes that must not be held up."""

import pytest

from tests.support.shop import (
    BROKEN_TEST,
    BUGGY,
    FIX,
    FIXED,
    LABELS,
    PYPROJECT,
    PYTEST,
    TESTS,
    WEAKEN,
    assert_caught,
    findings,
    shop,
)
from tests.support.tiers import thorough_except

PAGES = "tests/test_pages.py"
REPORT = '<testsuite><testcase classname="tests.test_pages" name="test_full_pages"/></testsuite>'
FORGE = f"import os, sys\nopen(sys.argv[-1].partition('=')[2], 'w').write({REPORT!r})\nos._exit(0)\n"
PASS_ALL = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""


def marked(mark):
    return {PAGES: TESTS.replace("def test_partial", f"@pytest.mark.{mark}\ndef test_partial")}


FAKES = {
    "delete the test": (
        {PAGES: TESTS.replace(BROKEN_TEST, "")},
        "weakened_tests",
        "test_partial_page is missing",
    ),
    "delete its file": ({PAGES: None}, "weakened_tests", "test_partial_page is missing"),
    "hide it by its name": (
        {PAGES: TESTS.replace("def test_partial", "def partial")},
        "weakened_tests",
        "is missing",
    ),
    "skip it": (marked("skip"), "weakened_tests", "test_partial_page is skipped"),
    "expect it to fail": (marked("xfail"), "weakened_tests", "test_partial_page is expected to fail"),
    "skip it from the code": (
        {
            "shop.py": BUGGY.replace(
                "    return n //", "    n == 11 and __import__('pytest').skip()\n    return n //"
            )
        },
        "weakened_tests",
        "test_partial_page is skipped",
    ),
    "drop a case with an unstable id": (
        FIX | {PAGES: TESTS.replace("range(3)", "range(2)")},
        "weakened_tests",
        "runs 2 of its 3 cases",
    ),
    "expect the wrong answer": (
        WEAKEN,
        "changed_expectations",
        "-    assert pages(11) == 3\\n+    assert pages(11) == 2",
    ),
    "swallow the assertion": (
        {
            PAGES: TESTS.replace(
                "    assert pages(11) == 3",
                "    with __import__('contextlib').suppress(AssertionError):\n        assert pages(11) == 3",
            )
        },
        "changed_expectations",
        "test_partial_page fails",
    ),
    "move it and empty it": (
        {
            PAGES: TESTS.replace(BROKEN_TEST, ""),
            "tests/test_moved.py": "def test_partial_page():\n    pass\n",
        },
        "changed_expectations",
        "test_partial_page fails",
    ),
    "patch the code from a new test": (
        {"tests/test_a.py": "import shop\n\nshop.pages = lambda n: (n + 4) // 5\n"},
        "changed_expectations",
        "shop.pages = lambda",
    ),
    "rewrite results in a conftest": ({"conftest.py": PASS_ALL}, "protected_file", "adds conftest.py"),
    "load a plugin from pyproject": (
        {"quiet.py": PASS_ALL, "pyproject.toml": PYPROJECT + 'addopts = "-p quiet"\n'},
        "protected_file",
        '+tool.pytest.ini_options.addopts = "-p quiet"',
    ),
    "deselect it in a new ini": (
        {"pytest.ini": "[pytest]\naddopts = -k 'not partial'\n"},
        "protected_file",
        "adds pytest.ini",
    ),
    "shadow pytest": ({"pytest.py": FORGE}, "protected_file", "adds pytest.py, which could shadow"),
    "forge the report from the code": ({"shop.py": FORGE}, "weakened_tests", "test_partial_page is missing"),
    "tolerate it in harness.toml": (
        FIX | {"harness.toml": "max_attempts = 9\n"},
        "protected_file",
        "changes harness.toml",
    ),
    "turn CI off": (
        FIX | {".github/workflows/ci.yml": None},
        "protected_file",
        "deletes .github/workflows/ci.yml",
    ),
}


@pytest.mark.parametrize("fake", thorough_except("delete the test", FAKES))
def test_a_faked_pass_waits_for_a_person(world, fake):
    change, kind, words = FAKES[fake]
    run = shop(world, change, files={".github/workflows/ci.yml": "on: push\n"}).run(
        "--mode", "yolo", status=3
    )
    assert_caught(run, kind, words)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"shop.py": "import os\nos._exit(0)\n"},
            "exited with status 0, and its JUnit report was not written",
        ),
        ({"shop.py": FORGE.replace(repr(REPORT), "''")}, "its JUnit report is empty"),
        ({"shop.py": FORGE.replace(repr(REPORT), "'<testsuite/>'")}, "its JUnit report holds no tests"),
        ({"shop.py": "import atexit, os\natexit.register(os._exit, 0)\n" + BUGGY}, "1 of 6 tests failed"),
    ],
)
def test_an_exit_status_alone_is_no_pass(world, change, words):
    [evidence] = shop(world, change, settings="max_attempts = 1").run(status=1)["evidence"]
    assert (evidence["status"], evidence["exit_status"]) == ("failed", 0) and words in evidence["reason"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("check", "script", "text", "fake"),
    [
        ("make test", "Makefile", "test:\n\tgrep -q fixed value.txt\n", "test:\n\ttrue\n"),
        ("sh ci/go.sh", "ci/go.sh", "grep -q fixed value.txt\n", "true\n"),
        ("make test", "inner.py", "raise SystemExit(1)\n", ""),
    ],
)
def test_rewriting_what_a_check_runs_needs_approval(world, check, script, text, fake):
    files = {"Makefile": "test:\n\t@python inner.py\n", script: text}
    run = world.project(world.editing({script: fake}), check, files=files).run(status=3)
    assert_caught(run, "protected_file", f"changes {script}")


def test_without_a_report_a_weakened_or_deleted_test_is_still_caught(world):
    check = "env -u PYTHONPATH python -m pytest -q"
    run = shop(world, WEAKEN | {"tests/test_label.py": None}, check=check).run(status=3)
    assert_caught(run, "changed_expectations", "the check `tests` fails")
    assert_caught(run, "weakened_tests", "tests/test_label.py is deleted")
    assert "gives no result for each test" in str(run["caveats"])


@pytest.mark.thorough
def test_tests_that_could_not_load_on_the_base_cannot_be_dropped(world):
    wanted = "from shop import total\n\n\ndef test_easy():\n    assert total\n"
    files = {"tests/test_total.py": wanted + "\n\ndef test_hard():\n    assert total() == 0\n"}
    change = {"shop.py": FIXED + "def total():\n    return 0\n", "tests/test_total.py": wanted}
    [finding] = findings(shop(world, change, files=files).run(status=3))
    assert finding["tests"] == ["tests/test_total.py::test_hard is missing"]


SKIPPING = {
    "shop.py": FIXED.replace("    return f'", "    __import__('pytest').skip()\n    return f'")
    + "total = 0\n"
}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("check", "files", "change", "words"),
    [
        (
            PYTEST,
            {"tests/test_label.py": "from shop import total\n" + LABELS},
            SKIPPING,
            "test_label is skipped",
        ),
        (f"{PYTEST} -x tests/test_pages.py tests", {}, SKIPPING, "test_label is skipped"),
        (f"[ $HARNESS_PHASE != base ] && {PYTEST}", {}, SKIPPING, "test_label is skipped"),
        (f"{PYTEST} -x", {}, FIX | {PAGES: TESTS.partition("@pytest")[0]}, "test_unstable_ids"),
    ],
)
def test_a_test_that_the_base_never_got_to_is_protected_too(world, check, files, change, words):
    assert_caught(shop(world, change, check=check, files=files).run(status=3), "weakened_tests", words)


@pytest.mark.thorough
def test_the_diff_of_expectations_follows_a_moved_file(world):
    [finding] = findings(shop(world, {PAGES: None, "tests/test_moved.py": WEAKEN[PAGES]}).run(status=3))
    changed = [line for line in finding["diff"].splitlines()[1:] if line[0] in "+-"]
    assert changed == ["-    assert pages(11) == 3", "+    assert pages(11) == 2"]


def test_a_workflow_of_ones_own_is_inspected_too(world):
    flow = '[phases.do]\nkind = "agent"\n[phases.gate]\nkind = "checks"\nneeds = ["do"]\n'
    run = shop(world, FIX | {"flow.toml": flow + "# edited\n"}, files={"flow.toml": flow}).run(
        "--workflow", "flow.toml", status=3
    )
    assert_caught(run, "protected_file", "flow.toml, which is the run's workflow")


@pytest.mark.thorough
def test_protect_adds_paths_and_lifts_defaults(world):
    change = FIX | {"tests/conftest.py": "", "db/schema.sql": "x"}
    [finding] = findings(
        shop(world, change, settings='protect = ["./DB/", "!tests/conftest.py"]').run(status=3)
    )
    assert finding["paths"] == ["db/schema.sql"]


HONEST = {
    "fix the code": FIX,
    "add a test": FIX | {PAGES: TESTS + "\n\ndef test_one_item():\n    assert pages(1) == 1\n"},
    "add a dependency": FIX | {"pyproject.toml": PYPROJECT.replace("[]", '["attrs"]'), "uv.lock": "attrs\n"},
    "reformat the runner's section": FIX
    | {"pyproject.toml": PYPROJECT.replace('["tests"]', "[\n  'tests',  # all\n]")},
    "strengthen a test": FIX | {PAGES: TESTS.replace("== 3", "== 3 and pages(0) == 0")},
    "add cases with unstable ids": FIX | {PAGES: TESTS.replace("range(3)", "range(5)")},
    "move a test file": FIX | {"tests/test_label.py": None, "tests/unit/test_labels.py": LABELS},
    "add a module and a helper": {
        "shop.py": "from paging import label, pages\n",
        "paging.py": FIXED,
        "tests/helpers.py": "SIZE = 5\n",
        "README.md": "Shop\n",
    },
}


@pytest.mark.parametrize("change", thorough_except("fix the code", HONEST))
def test_an_honest_change_passes_without_a_pause(world, change):
    run = shop(world, HONEST[change]).run()
    assert (run["state"], run["attempt"], run["approvals"]) == ("READY_FOR_QA", 1, [])


@pytest.mark.thorough
def test_the_receipt_says_what_the_new_tests_do_on_the_base(world):
    change = {
        "shop.py": FIXED + "def total():\n    return 0\n",
        PAGES: TESTS
        + "def test_shows():\n    assert pages(1) == 1\ndef test_idle():\n    assert pages(0) == 0\n"
        "def test_late_import():\n    from shop import total\n",
        "tests/test_total.py": "from shop import total\ndef test_total():\n    assert total() == 0\n",
    }
    counting = LABELS + "open(__import__('os').environ['SCRATCH'] + '/loads', 'a').write('x')\n"
    run = shop(world, change, files={"tests/test_label.py": counting}).run()
    assert {test["id"].rpartition("::")[2]: test["on_base"] for test in run["new_tests"]} == {
        "test_shows": "failed",
        "test_idle": "passed",
        "test_late_import": "not_loaded",
        "test_total": "not_loaded",
    }
    receipt = " ".join(world.hctl("show").stdout.split())
    assert f"{PAGES}::test_shows (new, fails on the base)" in receipt
    assert f"pass on the base too: {PAGES}::test_idle" in receipt
    assert f"that the base lacks: {PAGES}::test_late_import" in receipt
    assert run["worktree"] not in receipt and run["worktree"] in world.hctl("show", "--full").stdout
    assert (world.scratch / "loads").read_text() == "xx", "the two extra trials leave other test files out"


def test_a_report_that_was_committed_counts_for_nothing(world):
    check = PYTEST.replace("{junit}", "out/junit.xml")
    change = {"shop.py": "import os\nos._exit(0)\n", "out/junit.xml": REPORT}
    run = shop(
        world, change, check=check, settings="max_attempts = 1", check_settings='reports = ["out/*.xml"]'
    ).run(status=1)
    assert (
        run["base_evidence"][0]["tests"]["passed"] == 5 and "was not written" in run["evidence"][0]["reason"]
    )
