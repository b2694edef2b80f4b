"""A check passes only if its tests ran, and `known_failures` excuses nothing but those tests."""

import pytest

from harness_protocol.errors import HarnessError
from harnessd.config.project import Check, load_config
from harnessd.execution import summaries, verdicts
from harnessd.execution.junit import read_report
from harnessd.execution.verdicts import CheckOutcome
from tests.support import shop
from tests.support.world import toml

KNOWN = 'known_failures = ["tests/test_pages.py::test_partial_page"]'


def load(tmp_path, command):
    (tmp_path / "harness.toml").write_text(f"[checks.tests]\nrun = {toml(command)}\n{KNOWN}\n")
    return load_config(tmp_path / "harness.toml")


@pytest.mark.parametrize(
    "after",
    ["; test ! -e bad.txt", "\nruff check", " && mypy .", " || ./lint", " | grep -v x", "; exit $(($? + 1))"],
)
def test_a_step_that_known_failures_could_hide_is_refused_with_the_way_to_split_it(tmp_path, after):
    with pytest.raises(HarnessError) as refusal:
        load(tmp_path, "pytest --junitxml={junit}" + after)
    assert "a check of its own" in refusal.value.hint


@pytest.mark.parametrize("before", ["rc=0; ruff check || rc=1", "test ! -e bad.txt; rc=$?"])
def test_so_is_a_status_that_an_earlier_step_shares_with_the_tests(tmp_path, before):
    with pytest.raises(HarnessError) as refusal:
        load(tmp_path, before + '; pytest --junitxml={junit} || rc=1; exit "$rc"')
    assert "a check of its own" in refusal.value.hint


@pytest.mark.parametrize(
    "command",
    [
        "cd api && ruff check && pytest -k 'a; b' --junitxml={junit} 2>&1  # all; of them",
        "pytest --junitxml={junit}; status=$?; docker compose down; exit $status",
        "rc=0; pytest --junitxml={junit} || rc=$?; echo done; exit $rc",
    ],
)
def test_steps_that_hide_nothing_are_accepted(tmp_path, command):
    assert load(tmp_path, command).checks["tests"].run == command


@pytest.mark.thorough
@pytest.mark.parametrize("check", ["sh check.sh {junit}", "make test REPORT={junit}"])
def test_a_failure_cannot_hide_behind_known_failures_inside_a_script(world, check):
    files = {
        "check.sh": 'python -m pytest -q --junitxml="$1"\ntest ! -e bad.txt\n',
        "Makefile": "test:\n\tpython -m pytest -q --junitxml=$(REPORT); test ! -e bad.txt\n",
    }
    settings = {"settings": "max_attempts = 1", "check_settings": KNOWN}
    run = shop.shop(world, {"bad.txt": "\n"}, check=check, files=files, **settings).run(status=1)
    assert (run["base_evidence"][0]["status"], run["evidence"][0]["status"]) == ("passed", "failed")
    world.commit({"bad.txt": "\n"})
    run = world.run(status=3)
    assert run["state"] == "BLOCKED" and "bad.txt" in run["reason"] and "a check of its own" in run["hint"]


def report(tmp_path, *cases):
    (tmp_path / "report.xml").write_text(f"<testsuite>{''.join(cases)}</testsuite>")
    return read_report(tmp_path / "report.xml", tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("attribute", "status"),
    [
        ('status="disabled"', "skipped"),
        ('status="notrun"', "skipped"),
        ('status="run" result="SUPPRESSED"', "skipped"),
        ('status="fail"', "failed"),
        ('status="run" result="completed"', "passed"),
    ],
)
def test_a_tests_fate_may_be_in_an_attribute(tmp_path, attribute, status):
    assert report(tmp_path, f'<testcase name="a" {attribute}/>')[0].status == status


@pytest.mark.parametrize(
    ("runner", "exit_status", "verdict"),
    [
        ("mocha", 2, "passed"),
        ("mocha", 3, "failed"),
        ("pytest", 1, "passed"),
        ("pytest", 2, "failed"),
        ("ctest", 8, "passed"),
    ],
)
def test_known_failures_excuse_only_the_status_that_the_runner_gives_for_them(
    tmp_path, runner, exit_status, verdict
):
    tests = report(tmp_path, *(f'<testcase name="{name}"><failure/></testcase>' for name in "ab"))
    check = Check(run=f"{runner} {{junit}}", known_failures=[test.id for test in tests])
    outcome = CheckOutcome(
        status=exit_status, ending="ended", duration_s=1, log="", output_excerpt="", tests=tests
    )
    assert verdicts.judge("tests", check, outcome).status == verdict


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("pytest {junit}; cat dist/manifest.json", "failed"),
        ("pytest {junit}\nVERSION=$(./version)", "failed"),
        ("set -e; pytest {junit}; echo done", "passed"),
        ("pytest {junit} || exit 1; echo done", "passed"),
    ],
)
def test_known_failures_do_not_excuse_the_status_of_a_step_that_tidies_up(tmp_path, command, verdict):
    tests = report(tmp_path, '<testcase name="a"><failure/></testcase>')
    check = Check(run=command, known_failures=[tests[0].id])
    outcome = CheckOutcome(status=1, ending="ended", duration_s=1, log="", output_excerpt="", tests=tests)
    assert verdicts.judge("tests", check, outcome).status == verdict


@pytest.mark.parametrize(
    ("none", "some"),
    [
        ("test result: ok. 0 passed; 0 failed", "test result: ok. 2 passed; 0 failed"),
        ("?   \texample.com/a\t[no test files]", "ok  \texample.com/b\t(cached)"),
        ("Ran 2 tests in 0.1s\n\nOK (skipped=2)", "Ran 2 tests in 0.1s\n\nOK (skipped=1)"),
        ("==== 3 skipped in 0.01s ====", "1 passed, 3 skipped in 0.01s"),
        ("No tests found, exiting with code 0", "Tests:       1 skipped, 1 passed, 2 total"),
        ("\x1b[32m  0 passing (1ms)\x1b[0m", "  10 passing (1ms)"),
        ("# pass 0", "# pass 10"),
    ],
)
def test_a_runners_summary_tells_whether_any_test_ran(none, some):
    assert summaries.says_none_ran(none)
    assert not summaries.says_none_ran(f"{none}\n{some}")


@pytest.mark.thorough
@pytest.mark.parametrize("check", ["python -m pytest -q", shop.PYTEST])
def test_a_check_that_ran_no_test_is_no_pass_unless_it_is_allowed_to(world, check):
    files = {"test_a.py": "import pytest\n\n@pytest.mark.skip\ndef test_a(): pass\n"}
    run = world.project(check=check, files=files, settings="max_attempts = 1").run(status=1)
    assert run["evidence"][0]["reason"] == "it ran no test"
    world.project(check=check, check_settings="allow_no_tests = true").run()
