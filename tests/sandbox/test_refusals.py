"""When the sandbox is why something fails, the user is told the line that allows it, and the agent is not charged."""

import re
import tomllib
from pathlib import Path

import pytest

from harnessd.execution.sandbox import refusals
from tests.support.sandboxes import connect, fetch, project, python
from tests.support.tiers import thorough_except
from tests.support.world import CHECK, FIX, toml


def allow(world, run):
    """Do what a blocked run's hint says."""
    [(line, where)] = re.findall(r"add `(.+?)` (.+?\.toml)", run["hint"])
    if "config.toml" in where:
        world.settings(f"[runtime]\n{line}")
        world.hctl("resume")
        return
    config = (world.repo / "harness.toml").read_text()
    world.write({"harness.toml": f"{config}\n{line}\n" if "check's table" in where else f"{line}\n{config}"})
    world.hctl("resume", "--reload")


def needs(world, site):
    """Commands that work for the user, each with the start of the line that makes it work in the sandbox."""
    home = Path(world.env["HOME"])
    world.write({"data/fixture.csv": "rows", "reports/old": ""}, home)
    world.env["STRIPE_SECRET_KEY"] = "made-up-0123456789"
    remote, database = site(), site("127.0.0.1")
    world.env["PGPORT"] = str(database.port)
    return {
        "silent": (
            f"({connect('localhost', database.port)} 2> /dev/null || ! echo Timeout)",
            f'hosts = ["{database.entry}"]',
        ),
        "host": (fetch(remote.url), f'hosts = ["{remote.entry}"]'),
        "database": (connect("localhost", database.port), f'hosts = ["{database.entry}"]'),
        "file": (f"cat {home}/data/fixture.csv", 'readable = ["~/data/fixture.csv"]'),
        "new file": (f"echo row > {home}/reports/new", 'writable = ["~/reports"]'),
        "new file in Python": (python(f"open('{home}/reports/new', 'w')"), 'writable = ["~/reports"]'),
        "new folder": (f"mkdir -p {home}/reports/new", 'writable = ["~/reports"]'),
        "unbound": ("bash -uc ': $STRIPE_SECRET_KEY'", 'pass_env = ["STRIPE_SECRET_KEY"]'),
        "plea": (
            '{ printenv STRIPE_SECRET_KEY > /dev/null || ! echo "Please set STRIPE_SECRET_KEY"; }',
            'pass_env = ["STRIPE_SECRET_KEY"]',
        ),
        "variable": (
            python("import os; os.environ['STRIPE_SECRET_KEY']"),
            'pass_env = ["STRIPE_SECRET_KEY"]',
        ),
    }


@pytest.mark.parametrize(
    "need",
    thorough_except(
        "database",
        [
            "host",
            "database",
            "silent",
            "file",
            "variable",
            "new file",
            "new file in Python",
            "new folder",
            "unbound",
            "plea",
        ],
    ),
)
def test_a_check_that_the_sandbox_stops_blocks_the_run_with_the_line_that_allows_it(closed, site, need):
    command, line = needs(closed, site)[need]
    project(closed, check=f"{command} && {{ {CHECK}; }}", top="max_attempts = 1")

    run = closed.run(status=None)

    assert run["state"] == "BLOCKED" and "The sandbox refused" in run["reason"] and line in run["hint"]
    allow(closed, run)
    assert closed.json("wait")["attempt"] == 1


def test_two_refused_hosts_make_one_line():
    found = [refusals.refusal_of("a connection", "hosts", entry) for entry in ("one.test", "localhost:5432")]
    assert re.findall("`(.+?)`", refusals.describe_fix(found)) == ['hosts = ["one.test", "localhost:5432"]']


@pytest.mark.thorough
@pytest.mark.parametrize("who", ["setup", "agent"])
def test_setup_or_an_agent_that_lacks_a_file_blocks_the_run_too(world, backend, who):
    world.write({"tool.conf": ""}, world.env["HOME"])
    command = f"cat {world.env['HOME']}/tool.conf"
    if who == "setup":
        project(world, top=f"max_attempts = 1\nsetup = {toml(command)}")
    else:
        project(world, agent=f"{command} && {FIX}", top="max_attempts = 1")

    run = world.run(status=None)

    assert run["state"] == "BLOCKED" and 'readable = ["~/tool.conf"]' in run["hint"]
    allow(world, run)
    assert world.json("wait")["attempt"] == 1


@pytest.mark.thorough
def test_a_fault_of_the_code_is_repaired_though_something_was_refused_on_the_way(closed, site):
    closed.env["PGPORT"] = port = str(site("127.0.0.1").port)
    check = (
        f"({fetch(site().url)}; {connect('localhost', port)}) > /dev/null 2>&1; cat /no/such/file; {CHECK}"
    )
    project(closed, agent=f'if [ "$HARNESS_ATTEMPT" = 2 ]; then {FIX}; else touch other; fi', check=check)
    assert closed.run()["attempt"] == 2


def test_init_offers_the_lines_and_gives_a_credential_only_when_asked(closed, site):
    found = needs(closed, site)
    closed.commit(
        {"check.sh": f"set -e\n{found['database'][0]}\n{found['variable'][0]}\n{found['file'][0]}\n"}
    )
    init = ("init", "--replace", "--check", "sh check.sh")
    config = closed.repo / "harness.toml"

    assert found["database"][1] in closed.hctl(*init).stdout
    assert f"# {found['database'][1]}" in config.read_text() and "hosts" not in tomllib.loads(
        config.read_text()
    )

    assert found["variable"][1] in closed.hctl(*init, "--yes").stdout
    assert f"\n{found['database'][1]}" in config.read_text() and "pass_env" not in config.read_text()

    screen = closed.on_a_terminal(*init, when={"with `hosts": "y\n", "with `pass_env": "y\n"})
    assert f"\n{found['variable'][1]}" in config.read_text()
    assert f"`{found['file'][1]}` under [runtime] in your config.toml" in screen


HUNGRY = {
    "max_memory_mb = 100": python("import time; held = b'x' * 300_000_000; time.sleep(100)"),
    "max_processes = 20": "for n in $(seq 30); do sleep 100 & done; wait",
}


@pytest.mark.thorough
@pytest.mark.parametrize("limit", HUNGRY)
def test_a_check_that_passes_a_limit_is_stopped_and_charged_only_if_the_change_is_why(world, backend, limit):
    if backend == "seatbelt":
        pytest.skip("macOS has no such limits")
    world.settings(f"[runtime]\n{limit}")
    agent = f'if [ "$HARNESS_ATTEMPT" = 1 ]; then touch hungry; else rm hungry; fi; {FIX}'
    project(world, agent, check=f"if [ -e hungry ]; then {HUNGRY[limit]}; fi; {CHECK}")
    assert world.run()["attempt"] == 2

    run = project(world, check=HUNGRY[limit]).run(status=None)
    assert run["state"] == "BLOCKED" and limit.split()[0] in run["hint"] and "\nIt was" in run["reason"]
