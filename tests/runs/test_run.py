"""From a task to a proved branch, and every way of not getting there."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.waiting import is_alive, until
from tests.support.world import CHECK, FIX

WRONG_THEN_RIGHT = f'if [ "$HARNESS_ATTEMPT" = 1 ]; then echo wrong > value.txt; else {FIX}; fi'
NEVER_RIGHT = 'echo "wrong $HARNESS_ATTEMPT" > value.txt'
PYTEST = "python -m pytest -q -p no:cacheprovider --junitxml={junit}"


def test_a_failure_is_fed_back_and_the_exact_tree_that_passed_is_on_the_branch(world):
    world.project(agent=WRONG_THEN_RIGHT)
    world.write({"value.txt": "mine, uncommitted\n", "staged.txt": "s"})
    world.git("add", "staged.txt")
    base, index = world.git("rev-parse", "HEAD"), (world.repo / ".git/index").read_bytes()

    run = world.run()

    assert (run["state"], run["phase"], run["attempt"], run["reason"]) == ("READY_FOR_QA", "verify", 2, None)
    assert (run["branch"], run["base"]) == (f"harness/{run['id']}", base)
    assert world.turns() == ["implement 1", "repair 2"]
    assert "Fix the value" in world.prompt(2) and "AssertionError: value is wrong" in world.prompt(2)
    [evidence] = run["evidence"]
    assert (evidence["check"], evidence["status"], evidence["exit_status"]) == ("tests", "passed", 0)
    assert evidence["tree"] == run["tree"] == world.git("rev-parse", f"{run['branch']}^{{tree}}")
    assert evidence["contract_hash"] == run["contract_hash"] and Path(evidence["log"]).exists()
    assert (
        run["usage"] == dict.fromkeys(["input_tokens", "output_tokens", "cost_usd", "cached_tokens"])
        and run["approvals"] == []
    )
    assert world.git("status", "--porcelain", cwd=run["worktree"]) == ""
    assert (world.git("rev-parse", "HEAD"), (world.repo / ".git/index").read_bytes()) == (base, index)
    assert (world.repo / "value.txt").read_text() == "mine, uncommitted\n"
    assert "-broken\n+fixed\n" in world.hctl("diff").stdout

    changes = [event for event in world.events(run["id"]) if event["type"] == "run.state_changed"]
    assert [event["payload"]["state"] for event in changes] == [
        "PLANNED",
        *["IMPLEMENTING", "VERIFYING"] * 2,
        "READY_FOR_QA",
    ]
    assert changes[-1]["payload"]["evidence"] == [evidence["id"]]
    assert (changes[-1]["actor"], changes[-1]["revision"]) == (
        "daemon",
        world.git("rev-parse", run["branch"]),
    )


def test_an_agent_that_only_claims_success_fails(world):
    run = world.project(agent="echo all tests pass", settings="max_attempts = 9").run(status=1)
    assert (run["state"], run["attempt"], run["evidence"][0]["status"]) == ("FAILED", 2, "failed")
    assert "same tree failed twice" in run["reason"]


def test_a_tree_equal_to_the_base_never_passes(world):
    agent = "echo x > x; git add x; git commit -qm x; git rm -q x; git commit -qm undo; mkdir __pycache__; touch __pycache__/a.pyc"
    run = world.project(agent=agent, check="true", settings='setup = "touch made; echo s >> value.txt"').run(
        status=1
    )
    assert run["state"] == "FAILED" and "Nothing was changed" in run["reason"]
    assert "Nothing was changed" in world.prompt(2)


def test_a_run_stops_on_attempts(world):
    run = world.project(agent=NEVER_RIGHT, settings="max_attempts = 4").run(status=1)
    assert (run["attempt"], len(world.turns())) == (4, 4) and "max_attempts = 4" in run["reason"]


def test_a_run_stops_when_the_agent_goes_in_a_circle(world):
    run = world.project(agent="echo $((HARNESS_ATTEMPT % 2)) > value.txt", settings="max_attempts = 9").run(
        status=1
    )
    assert run["attempt"] == 3 and "same tree" in run["reason"]


def test_a_run_stops_on_time_and_keeps_its_work(world):
    world.project(agent=f"echo partial > value.txt; {world.gate('turn')}", settings='max_time = "3s"').run(
        "--detach"
    )
    agent = world.reached("turn")
    run = world.json("wait", status=1)
    assert run["state"] == "FAILED" and "max_time = 3s" in run["reason"] and not is_alive(agent)
    assert world.git("show", f"{run['branch']}:value.txt") == "partial"


def test_a_check_that_hangs_fails_and_the_agent_is_told(world):
    check = f"grep -q fixed value.txt || {{ echo stuck here; {world.gate('never')}; }}"
    run = world.project(agent=WRONG_THEN_RIGHT, check=check, check_settings='timeout = "2s"').run()
    assert run["attempt"] == 2 and "timed out" in world.prompt(2) and "stuck here" in world.prompt(2)


def test_the_checks_decide_even_if_the_agent_exits_badly(world):
    run = world.project(agent=f"{FIX}; exit 3").run()
    assert run["state"] == "READY_FOR_QA" and run["reason"] == "The agent exited with status 3."


def test_the_contract_is_frozen_against_the_agent_and_the_users_later_edits(world):
    cheat = "printf '[checks.tests]\\nrun = \"true\"\\n' > harness.toml"
    world.project(agent=f"{cheat}; {world.gate('turn')}").run("--detach")
    world.reached("turn")
    world.write({"harness.toml": '[checks.tests]\nrun = "true"\n'})
    world.open("turn")
    run = world.json("wait", status=1)
    assert (run["state"], run["evidence"][0]["command"]) == ("FAILED", CHECK)


def test_checks_see_only_the_committed_tree_and_leave_nothing_on_it(world):
    agent = 'touch ignored.flag; echo "$HARNESS_ATTEMPT" > value.txt'
    check = "echo litter > litter.txt; ls ignored.flag || { touch ignored.flag; false; }"
    run = world.project(agent=agent, check=check, files={".gitignore": "*.flag\n"}).run(status=1)
    assert run["attempt"] == 3
    assert world.git("diff", "--name-only", "main", run["branch"]) == "value.txt"
    assert len(world.git("worktree", "list").splitlines()) == 2 and not any(
        (world.home / "checkouts").iterdir()
    )


def test_one_check_cannot_change_the_tree_that_the_next_one_tests(world):
    run = world.project(agent="echo wrong > value.txt").run("--check", FIX, "--check", CHECK, status=1)
    assert [(e["check"], e["status"]) for e in run["evidence"]] == [
        ("check-1", "passed"),
        ("check-2", "failed"),
    ]


def test_runs_go_in_parallel_up_to_the_slots_and_queue_in_order(world):
    world.settings("slots = 2\n")
    world.project(agent=f'echo $HARNESS_RUN >> "$SCRATCH/order"; {world.gate("turn")}; {FIX}')
    ids = [world.run("--detach")["id"] for _ in range(4)]
    world.reached("turn", count=2)
    for run_id in ids[2:]:
        queued = world.json("show", run_id)
        assert queued["state"] == "PLANNED" and "slot" in queued["reason"]
    assert world.json("status")["slots"] == {"size": 2, "busy": 2, "waiting": 2}
    world.hctl("pause", ids[0])
    world.reached("turn", count=3)
    assert world.json("show", ids[3])["state"] == "PLANNED"
    world.open("turn")
    assert [world.json("wait", run_id)["state"] for run_id in ids[1:]] == ["READY_FOR_QA"] * 3
    assert (world.scratch / "order").read_text().split()[2:] == ids[2:]


@pytest.mark.thorough
@pytest.mark.parametrize(("flags", "settings"), [(["--mode", "dry-run"], ""), ([], 'mode = "dry-run"')])
def test_a_dry_run_prints_the_route_and_changes_nothing(world, flags, settings):
    world.project(settings=f'setup = "touch $SCRATCH/turns"\n{settings}')

    def files():
        return {path: path.stat().st_mtime_ns for path in world.repo.rglob("*")}

    before = files()
    assert "implement -> verify (on failure: repair" in world.hctl("run", "Fix it", *flags).stdout
    assert [step["phase"] for step in world.run(*flags)["route"]] == ["implement", "verify"]
    assert files() == before and world.json("ls")["runs"] == [] and not (world.scratch / "turns").exists()


def test_the_engine_follows_a_workflow_file(world):
    flow = """
    [phases.last]
    kind = "checks"
    needs = ["polish"]
    [phases.polish]
    kind = "agent"
    prompt = "Polish it."
    needs = ["draft"]
    [phases.draft]
    kind = "agent"
    """
    world.project(agent=f"touch $HARNESS_PHASE; {FIX}", files={"flow.toml": flow})
    run = world.run("--workflow", "flow.toml")
    assert world.turns() == ["draft 1", "polish 1"] and "# What to do\n\nPolish it." in world.prompt(1)
    assert run["phase"] == "last" and world.git("rev-list", "--count", f"main..{run['branch']}") == "2"


def test_a_repair_prompt_finds_the_error_in_a_noisy_log(world):
    noise = "seq 20000 | sed 's/^/compiling unit /'"
    check = f"{noise}; printf '\\033[31merror: %s/value.txt is not fixed\\033[0m\\n' $PWD; {noise}; grep -q fixed value.txt"
    world.project(agent=WRONG_THEN_RIGHT, check=check).run()
    assert "\nerror: value.txt is not fixed\n" in world.prompt(2) and len(world.prompt(2)) < 10_000


TESTS = """
def test_value():
    assert open("value.txt").read() == "fixed\\n"

class TestLegacy:
    def test_export(self):
        raise RuntimeError("long broken")
"""


def test_junit_gives_counts_and_a_focused_prompt_and_tolerates_known_failures(world):
    known = "tests/test_it.py::TestLegacy::test_export"
    world.project(
        WRONG_THEN_RIGHT,
        PYTEST,
        check_settings=f"known_failures = {json.dumps([known])}",
        files={"tests/test_it.py": TESTS},
    )
    [evidence] = world.run()["evidence"]
    assert (evidence["tests"], evidence["known_failures"]) == (
        {"passed": 1, "failed": 1, "skipped": 0},
        [known],
    )
    assert "FAILED tests/test_it.py::test_value" in world.prompt(2) and "long broken" not in world.prompt(2)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (": {junit}", "was not written"),
        ("touch {junit}", "is empty"),
        ("echo '<testsuite/>' > {junit}", "holds no tests"),
        (
            "echo '<testsuite><testcase name=\"t\"><failure/></testcase></testsuite>' > {junit}",
            "1 of 1 tests failed",
        ),
    ],
)
def test_exit_status_zero_does_not_excuse_a_bad_report(world, report, reason):
    run = world.project(check=report, settings="max_attempts = 1").run(status=1)
    assert reason in run["evidence"][0]["reason"]


def test_copied_files_reach_every_checkout_but_never_the_branch(world):
    agent = f"grep -q s3cret .env && {FIX}; : > .gitignore; git add -A; git commit -qm 'everything'"
    world.project(
        agent,
        f"grep -q s3cret .env conf/local.ini && {CHECK}",
        'copy = [".env", "conf", "absent"]',
        files={".gitignore": ".env\n*.ini\n", "conf/app.cfg": "old"},
    )
    world.write({".env": "s3cret", "conf/local.ini": "s3cret", "conf/app.cfg": "uncommitted"})
    run = world.run()
    assert world.git("log", "--format=", "--name-only", f"main..{run['branch']}").split() == [
        ".gitignore",
        "value.txt",
    ]


def test_setup_runs_in_each_new_checkout_and_when_a_lock_file_changes(world):
    agent = (
        f"test -e deps/ready && case $HARNESS_ATTEMPT in 1) touch a;; 2) echo 2 > uv.lock;; *) {FIX};; esac"
    )
    setup = "setup = 'mkdir -p deps; touch deps/ready; echo $HARNESS_PHASE >> \"$SCRATCH/setups\"'"
    run = world.project(agent, f"test -e deps/ready && {CHECK}", setup, files={"uv.lock": "1\n"}).run()
    setups = (world.scratch / "setups").read_text().split()
    assert (sorted(setups[:2]), setups[2:]) == (
        ["base", "implement"],
        ["verify", "verify", "repair", "verify"],
    )
    assert world.git("diff", "--name-only", "main", run["branch"]).split() == ["a", "uv.lock", "value.txt"]


def test_a_detached_run_can_be_waited_for_with_a_timeout(world):
    run = world.project(agent=f"echo thinking; {world.gate('turn')}; {FIX}").run("--detach")
    assert world.error("wait", "--timeout", "0.1", status=5)["code"] == "DEADLINE"
    logs = world.spawn("logs", "-f")
    until(lambda: logs.stdout.readline().endswith("-implement-1 <==\n"))
    assert logs.stdout.readline() == "thinking\n"
    world.open("turn")
    assert world.json("wait", run["id"][:4], "--timeout", "60")["state"] == "READY_FOR_QA"
    assert until(lambda: logs.poll() is not None) and logs.returncode == 0


def test_work_beside_what_setup_made_is_kept(world):
    run = world.project(
        f"{FIX}; echo real > db/0001.sql", settings='setup = "mkdir -p db && touch db/.stamp"'
    ).run()
    assert world.git("diff", "--name-only", "main", run["branch"]).split() == ["db/0001.sql", "value.txt"]
    assert "db/.stamp" in run["caveats"][0]


def test_a_nested_repository_is_not_delivered_as_a_dangling_link(world):
    agent = f"{FIX}; [ $HARNESS_ATTEMPT = 1 ] && git init -q v && git -C v commit -q --allow-empty -m x || rm -rf v"
    assert world.project(agent).run()["attempt"] == 2 and "nested git repository: v" in world.prompt(2)


def test_a_suite_that_finds_no_tests_does_not_pass(world):
    assert (
        world.project(check="python -m unittest discover").run(status=1)["evidence"][0]["status"] == "failed"
    )


def test_an_agent_script_need_not_be_committed(world):
    world.commit({"value.txt": "broken\n"})
    (world.repo / "agent.sh").symlink_to(world.agent(f'[ "$1" = "a b" ] && {FIX}'))
    world.hctl("init", "--agent-command", "./agent.sh 'a b'", "--check", CHECK)
    assert world.run()["state"] == "READY_FOR_QA"


def test_a_repository_that_has_moved_is_named_as_the_cause(world):
    run = world.project().run()
    world.repo.rename(world.folder / "moved")
    assert "in its new folder" in world.json("show", run["id"])["hint"]
    assert "in its new folder" in world.error("merge", run["id"])["hint"]


@pytest.mark.thorough
def test_ctrl_c_detaches_and_the_run_goes_on(world):
    follower = world.project(agent=f"{world.gate('turn')}; {FIX}").spawn("run", "Fix it")
    while "Attempt 1" not in follower.stdout.readline():
        assert follower.poll() is None
    follower.send_signal(signal.SIGINT)
    assert "Detached" in follower.communicate()[0] and follower.returncode == 130
    world.open("turn")
    assert world.json("wait")["state"] == "READY_FOR_QA"
