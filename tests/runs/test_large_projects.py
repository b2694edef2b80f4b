"""cwd, paths, needs, order, one check at a time, slots, teardown and caches."""

import pytest

from tests.support.waiting import until
from tests.support.world import CHECK, FIX, toml

pytestmark = pytest.mark.thorough


NOTE = 'echo "$HARNESS_PHASE {}" >> "$SCRATCH/ran"'


def table(name, rest="true", **keys):
    lines = [f"[checks.{name}]", f"run = {toml(f'{NOTE.format(name)}; {rest}')}"]
    return "\n".join(lines + [f"{key} = {toml(value)}" for key, value in keys.items()]) + "\n"


def ran(world, phase):
    lines = (line.split() for line in (world.scratch / "ran").read_text().splitlines())
    return [name for when, name in lines if when == phase]


def statuses(run):
    return {evidence["check"]: evidence["status"] for evidence in run["evidence"]}


def test_a_check_whose_paths_are_untouched_is_not_applicable(world):
    checks = table("web", "test -e app.js", cwd="./web/", paths=["web/**"]) + table(
        "api", "false", paths=["api/", "*.sql"]
    )
    run = world.project(f"{FIX}; touch web/app.js", check_settings=checks, files={"web/x": ""}).run()
    assert statuses(run) == {"tests": "passed", "web": "passed", "api": "not_applicable"}
    assert run["evidence"][2]["reason"] == "the change touches none of its paths: api/, *.sql"
    assert ran(world, "base") == ran(world, "verify") == [
        "web"
    ] and "- web: cd web || exit; " in world.prompt(1)
    world.commit({"moved": ""})
    assert statuses(world.json("merge")) == statuses(run)


def test_if_no_check_applies_all_run(world):
    assert statuses(world.project(check_settings='paths = ["src"]').run()) == {"tests": "passed"}


def test_needs_order_checks_and_hold_them_back(world):
    checks = table("e2e", "test -e built", needs=["build"]) + table(
        "build", f"{CHECK}; touch built", paths=["nothing"]
    )
    run = world.project(f"touch a; [ $HARNESS_ATTEMPT = 1 ] || {FIX}", "true", check_settings=checks).run()
    assert ran(world, "verify") == ["build", "build", "e2e"] and set(statuses(run).values()) == {"passed"}
    assert "Check e2e unverified (it needs `build`, which has not passed)" in world.hctl("events").stdout


def test_cheap_checks_go_first_and_slow_ones_wait_for_them(world, embedded, clocks):
    slow = f"{NOTE.format('tests')}; {world.gate('slow')}"
    world.project(
        f"touch a; [ $HARNESS_ATTEMPT = 1 ] || {FIX}",
        slow,
        check_settings=table("zippy", CHECK) + table("lint"),
    )
    world.run("--detach")
    world.reached("slow")
    clocks.awake_offset_s += 120
    world.open("slow")
    world.hctl("wait")
    assert ran(world, "base") == ["lint", "tests", "zippy"], (
        "with no timings, what only reads code goes first"
    )
    assert [sorted(ran(world, "verify")[:4]), ran(world, "verify")[4:]] == [
        ["lint", "lint", "zippy", "zippy"],
        ["tests"],
    ]


SHARED = (
    'mkdir "$SCRATCH/database" || exit 1; [ $HARNESS_PHASE = base ] || {{ {}; }}; rmdir "$SCRATCH/database"'
)


def test_checks_of_one_project_run_one_at_a_time_and_waiting_spends_no_time(world, embedded, clocks):
    world.project(
        check=SHARED.format(world.gate("check")), check_settings='timeout = "9h"', settings="max_attempts = 1"
    )
    first = world.run("--detach")
    world.reached("check")
    world.commit({"harness.toml": 'max_time = "1m"\n' + (world.repo / "harness.toml").read_text()})
    second = world.run("--detach")
    until(lambda: "Checking a clean" in world.hctl("events", second["id"]).stdout)
    until(lambda: "Waiting for other checks" in world.hctl("events", second["id"]).stdout)
    clocks.awake_offset_s += 600
    world.open("check")
    assert [world.json("wait", run["id"])["state"] for run in (first, second)] == ["READY_FOR_QA"] * 2


def test_parallel_checks_each_get_a_slot_of_their_own(world):
    note = 'echo $HARNESS_SLOT >> "$SCRATCH/slots"'
    check = f"[ $HARNESS_PHASE = base ] || {{ {note}; {world.gate('check')}; }}"
    world.project(f"{note}; {FIX}", check, "parallel_checks = 2")
    runs = [world.run("--detach") for _ in range(2)]
    world.reached("check", count=2)
    assert sorted((world.scratch / "slots").read_text().split()) == ["0", "1", "2", "3"]
    world.open("check")
    assert all(world.json("wait", run["id"])["outcome"] == "proved" for run in runs)


DATABASE = """
setup = 'mkdir "$SCRATCH/db-$HARNESS_SLOT" && touch up'
teardown = 'test -e up && rmdir "$SCRATCH/db-$HARNESS_SLOT"'
"""
USES_IT = 'test -d "$SCRATCH/db-$HARNESS_SLOT" || exit 1; '


@pytest.mark.parametrize("interruption", ["none", "pause", "crash", "stop"])
@pytest.mark.parametrize("during", ["turn", "check"])
def test_whatever_setup_starts_is_torn_down(world, during, interruption):
    check = f"{USES_IT}[ $HARNESS_PHASE = base ] || {{ {world.gate('check')}; }}"
    world.project(f"{USES_IT}{world.gate('turn')}; {FIX}", check, DATABASE + "max_attempts = 1")
    world.open("turn" if during == "check" else "check")
    world.run("--detach")
    world.reached(during)
    until(lambda: world.json("show")["base_evidence"])
    if interruption == "crash":
        world.kill_daemon()
    elif interruption != "none":
        world.hctl(*(["pause"] if interruption == "pause" else ["daemon", "stop"]))
        assert list(world.scratch.glob("db-*")) == []
    world.open(during)
    if interruption == "pause":
        world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA" and list(world.scratch.glob("db-*")) == []


def test_a_failed_teardown_is_told_and_changes_no_result(world):
    output = world.project(settings='teardown = "echo still in use; false"').hctl("run", "Fix it").stdout
    assert "Teardown (`echo still in use; false`) exited with status 1" in output


def test_declared_caches_persist_but_the_agents_never_reach_the_checks(world):
    grow = 'mkdir -p pkg/out other; echo $HARNESS_PHASE | tee -a other/log >> pkg/out/log; echo "$(cat pkg/out/log | xargs) / $(cat other/log | xargs)"'
    world.project(
        f'{grow} > "$SCRATCH/agent-saw"; rm -r other; echo "fixed $HARNESS_RUN" > value.txt',
        f'{grow} > "$SCRATCH/check-saw"',
        'caches = ["*/out"]',
    )
    world.run()
    world.hctl("merge")
    run = world.run()
    assert (world.scratch / "check-saw").read_text() == "base verify verify / verify\n"
    assert (world.scratch / "agent-saw").read_text() == "implement implement / implement\n"
    assert "pkg" not in world.git("ls-tree", run["branch"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('needs = ["test"]', "Did you mean `tests`?"),
        ('needs = ["tests"]', "forms a cycle"),
        ('cwd = "../other"', "checks.tests.cwd"),
        ('paths = ["src/**/*.{js,ts}"]', "no braces"),
        ('paths = ["src\\\\app"]', "with `/`"),
        ('reports = ["/tmp/r.xml"]', "checks.tests.reports"),
        ('known_failures = ["a"]', "{junit}"),
        ("retries = 11", "from 0 to 10"),
    ],
)
def test_a_bad_check_is_refused_with_its_key_and_a_fix(world, embedded, keys, words):
    error = world.project(check_settings=keys).error("run", "x", status=2)
    assert words in error["message"] + error["hint"]
