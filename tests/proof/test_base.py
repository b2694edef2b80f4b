"""The checks on the base, known failures, retries and reports."""

import tomllib

import pytest

from tests.support import world as plain
from tests.support.shop import FILES, FIX, PYTEST, assert_caught, shop

pytestmark = pytest.mark.thorough


LEGACY = {"tests/test_legacy.py": "def test_export():\n    assert 'old' == 'broken'\n"}
KNOWN = 'known_failures = ["tests/test_legacy.py::test_export"]'
COUNTED = f'echo $HARNESS_PHASE >> "$SCRATCH/checked"; {plain.CHECK}'


def checked(world):
    return (world.scratch / "checked").read_text().split()


def test_the_base_is_checked_beside_the_first_turn_and_its_failures_are_told_early(world):
    shop(world, FIX).agent(f"{world.gate('turn')}; cp -R $SCRATCH/edit-1/. .")
    follower = world.spawn("run", "Fix it")
    while "On the base" not in (line := follower.stdout.readline()):
        assert follower.poll() is None
    assert "tests/test_pages.py::test_partial_page" in line and world.json("show")["state"] == "IMPLEMENTING"
    advice = follower.stdout.readline()
    assert "part of this job" in advice and "known_failures" in advice and "--reload" in advice
    world.open("turn")
    assert "READY_FOR_QA" in follower.communicate()[0]


def test_the_base_is_cached_by_tree_and_contract_across_restarts(world):
    world.project(check=COUNTED).run()
    world.kill_daemon()
    assert world.run(task="Another task")["base_evidence"][0]["status"] == "failed"
    assert checked(world) == ["base", "verify", "verify"] and "fail already" in world.prompt(1)
    world.run("--check", f"true; {COUNTED}")
    world.commit({"other": ""})
    world.run()
    assert checked(world).count("base") == 3


def test_a_base_that_told_nothing_is_not_cached(world):
    shop(world, FIX, check=f'test -e "$SCRATCH/up" -o $HARNESS_PHASE != base && {PYTEST}')
    assert "reported no tests on the base" in world.run()["caveats"][0]
    (world.scratch / "up").touch()
    assert world.run()["base_evidence"][0]["failures"] == ["tests/test_pages.py::test_partial_page"]


def test_known_failures_are_tolerated_listed_and_kept_out_of_prompts(world):
    run = shop(world, {"note": ""}, FIX, files=LEGACY, check_settings=KNOWN).run()
    assert run["evidence"][0]["known_failures"] == ["tests/test_legacy.py::test_export"]
    assert "test_partial_page" in world.prompt(2) and "test_export" not in world.prompt(1) + world.prompt(2)
    assert "known failure: tests/test_legacy.py::test_export" in world.hctl("show").stdout


def test_must_pass_overrides_a_known_failure(world):
    shop(
        world,
        FIX,
        {"tests/test_legacy.py": LEGACY["tests/test_legacy.py"] + "# tried\n"},
        files=LEGACY,
        check_settings=KNOWN,
        settings="max_attempts = 2",
    )
    run = world.run("--must-pass", "./tests/test_legacy.py", status=1)
    assert run["evidence"][0]["failures"] == ["tests/test_legacy.py::test_export"]
    assert "FAILED tests/test_legacy.py::test_export" in world.prompt(2)


def test_a_test_that_must_pass_must_exist(world):
    shop(
        world,
        FIX,
        {"tests/test_new.py": "from shop import pages\ndef test_it():\n    assert pages(1) == 1\n"},
    )
    output = world.hctl("run", "Fix it", "--must-pass", "tests/test_new.py::test_it").stdout
    assert "The base has no test tests/test_new.py::test_it" in output and "attempt 2 of 3" in output
    assert "test_it must pass, but is in no report" in world.prompt(2)
    assert "JUnit" in world.error("run", "x", "--check", "true", "--must-pass", "a", status=2)["message"]


def test_the_advice_for_a_failing_base_works(world):
    shop(world, FIX, files=LEGACY).agent(f"{world.gate('turn')}; cp -R $SCRATCH/edit-1/. .")
    world.run("--detach")
    world.reached("turn")
    (world.repo / "harness.toml").write_text((world.repo / "harness.toml").read_text() + KNOWN)
    world.hctl("pause")
    world.open("turn")
    world.hctl("resume", "--reload")
    assert world.json("wait")["attempt"] == 1


def test_known_failures_do_not_excuse_tests_that_never_ran(world):
    shop(
        world,
        {"note": ""},
        check=f"{PYTEST} -x",
        files=LEGACY,
        check_settings=KNOWN,
        settings="max_attempts = 1",
    )
    assert "stopped before the last test" in world.run(status=1)["reason"]
    world.project(check=f"{PYTEST} && ruff check", check_settings=KNOWN)
    assert "check of its own" in world.error("run", "x", status=2)["hint"]


def test_a_pass_on_a_retry_is_labelled_flaky(world):
    flaky = "import os\ndef test_luck():\n    first = not os.path.exists('tried')\n    open('tried', 'w').close()\n    assert not first\n"
    run = shop(world, FIX, files={"tests/test_luck.py": flaky}, check_settings="retries = 1").run()
    [evidence] = run["evidence"]
    assert (evidence["status"], evidence["flaky"], evidence["flaky_tests"]) == (
        "passed",
        True,
        ["tests/test_luck.py::test_luck"],
    )
    assert "passed on a retry: flaky" in world.hctl("show").stdout
    world.hctl("merge")
    assert "passed on a retry" in world.git("log", "-1")


def test_retries_are_bounded_and_a_first_pass_is_not_flaky(world):
    run = world.project(check=COUNTED, check_settings="retries = 2").run()
    assert checked(world) == ["base"] * 3 + ["verify"] and not run["evidence"][0]["flaky"]


def pytest_on(path, report):
    return f"python -m pytest -q -p no:cacheprovider tests/{path}.py --junitxml={report}"


@pytest.mark.parametrize(
    ("first", "second", "reports"),
    [
        ("{junit}", "{junit}", ""),
        ("{junit}/a.xml", "{junit}/b.xml", ""),
        ("a/r.xml", "b/r.xml", 'reports = ["a/r.xml", "b/*.xml"]'),
    ],
)
def test_a_check_may_write_several_reports_and_owes_each(world, first, second, reports):
    check = f"{pytest_on('test_label', first)}; test -e skip || {pytest_on('test_pages', second)}"
    run = shop(world, {"skip": ""}, FIX | {"skip": None}, check=check, check_settings=reports).run()
    assert (run["attempt"], run["evidence"][0]["tests"]["passed"]) == (
        2,
        6,
    ) and "was not written" in world.prompt(2)


def offered(world):
    return tomllib.loads((world.repo / "harness.toml").read_text())["checks"]["tests"].get("known_failures")


def test_init_offers_what_fails_in_a_clean_checkout(world):
    world.commit(FILES | FIX | LEGACY | {"tests/test_gone.py": "import gone\n"})
    world.write({"gone.py": ""})
    failing = ["tests/test_gone.py", "tests/test_legacy.py::test_export"]
    result = world.json("init", "--agent-command", str(world.agent("touch new")))
    assert result["evidence"][0]["failures"] == failing and offered(world) is None
    world.write(
        {"harness.toml": result["text"].replace("# known", "known").replace('#   "', '"').replace("# ]", "]")}
    )
    run = world.run()
    assert run["evidence"][0]["known_failures"] == failing
    assert "base-check" not in world.hctl("logs").stdout, "the trial serves as the run's base"

    world.on_a_terminal("init", "--force", when={"Tolerate these": "n\n"})
    assert offered(world) is None
    world.on_a_terminal("init", "--force", when={"Tolerate these": "y\n"})
    assert offered(world) == failing
    assert world.json("init", "--force", "--no-trial")["evidence"] == [] and offered(world) is None
    world.hctl("init", "--force", "--yes")
    assert offered(world) == failing and world.git("worktree", "list").count("\n") == 1


def test_init_says_when_its_checks_cannot_pass_or_be_tried(world):
    world.write({"Makefile": "test:\n\tcat .env\n", ".env": ""})
    world.git("init")
    assert "no commits yet" in world.hctl("init").stdout
    world.commit({"Makefile": "test:\n\tcat .env\n"})
    output = world.hctl("init", "--force").stdout
    assert ".env: No such file" in output and "`setup` and `copy`" in output


def test_a_retry_is_not_told_of_failures_that_have_become_known(world):
    shop(world, {"note": ""}, files=LEGACY, settings="max_attempts = 1").run(status=1)
    (world.repo / "harness.toml").write_text((world.repo / "harness.toml").read_text() + KNOWN)
    world.write(FIX, world.scratch / "edit-1")
    world.hctl("revise", "Only the pages")
    assert "test_partial_page" in world.prompt(1) and "test_export" not in world.prompt(1)


NEEDS_DATABASE = """import os, pytest
@pytest.mark.skipif(not os.path.exists(os.environ["SCRATCH"] + "/up"), reason="no database")
def test_db():
    pass
"""


def test_a_cached_base_neither_excuses_nor_accuses(world):
    shop(world, FIX, files={"tests/test_db.py": NEEDS_DATABASE}).run()
    (world.scratch / "up").touch()
    world.write(
        {"tests/test_db.py": NEEDS_DATABASE.replace("not os", "True or os")}, world.scratch / "edit-1"
    )
    assert_caught(world.run(status=3), "weakened_tests", "test_db is skipped")
    (world.scratch / "up").unlink()
    (world.scratch / "edit-1/tests/test_db.py").unlink()
    assert "from the cache" in world.hctl("run", "Fix it").stdout
    world.hctl("gc")
    assert "from the cache" not in world.hctl("run", "Fix it").stdout


def test_a_projects_own_exitfirst_hides_no_result(world):
    files = LEGACY | {"pytest.ini": "[pytest]\naddopts = -x\n"}
    assert shop(world, FIX, files=files, check_settings=KNOWN).run()["evidence"][0]["tests"]["passed"] == 6


def test_a_new_test_that_fails_shows_nothing(world):
    change = FIX | {"tests/old/test_new.py": "def test_new():\n    assert 0\n"}
    run = shop(world, change, check_settings='known_failures = ["tests/old"]').run()
    assert run["new_tests"] == [] and "New tests fail" in run["caveats"][0]
