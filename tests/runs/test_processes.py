"""No process outlives its run, and none can act as the person."""

import json
import signal
import sys

import pytest

from tests.support.waiting import is_alive, until
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


DETACH = "python -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
SLEEPER = """sh -c 'trap "" TERM; echo $$ >> "$0/family"; exec sleep 600' "$SCRATCH" """
# A child, one that has detached, and on Linux one that has also cleared its environment. All ignore SIGTERM.
SLEEPERS = [f"{SLEEPER} &", f"({DETACH} {SLEEPER} &);"]
HIDDEN = [f"({DETACH} env -i {SLEEPER} &);"] if sys.platform == "linux" else []
FAMILY = " ".join(SLEEPERS + HIDDEN)
SIZE = len(SLEEPERS + HIDDEN)


def start(world, where, family=FAMILY, size=SIZE, **settings):
    script = f"{family} {world.gate('wait')}"
    if where == "agent":
        world.project(agent=f"{script}; {FIX}", **settings)
    elif where == "check":
        world.project(check=script, **settings)
    else:
        world.project(settings=f"setup = {json.dumps(script)}")
    world.run("--detach")
    return [*world.recorded("family", size), world.reached("wait")]


@pytest.mark.parametrize("where", ["agent", "check", "setup"])
def test_cancel_leaves_no_descendant(world, where):
    family = start(world, where)
    assert all(map(is_alive, family))
    world.hctl("cancel")
    assert not any(map(is_alive, family))


def test_a_timeout_leaves_no_descendant(world):
    family = start(world, "agent", settings='max_time = "4s"')
    world.hctl("wait", status=1)
    assert not any(map(is_alive, family))


def test_a_turn_that_ends_leaves_no_descendant_to_sway_the_checks(world):
    family = start(world, "agent", check=f"[ $HARNESS_PHASE = base ] || {{ {world.gate('check')}; }}")
    world.open("wait")
    world.reached("check")
    assert not any(map(is_alive, family))


def test_a_killed_daemon_leaves_no_descendant(world):
    family = start(world, "agent")
    world.agent(FIX)
    world.kill_daemon()
    if sys.platform == "linux":
        until(lambda: not any(map(is_alive, family)), "the supervisor to end them by itself")
    assert world.json("wait")["attempt"] == 1 and not any(map(is_alive, family))


def test_the_next_start_ends_what_a_killed_supervisor_left_and_nothing_else(world):
    family = start(world, "agent", " ".join(SLEEPERS), len(SLEEPERS))
    world.agent(FIX)
    daemon, supervisor = world.daemon(), family[-1].parent()
    daemon.suspend()
    for process in (supervisor, daemon):
        process.send_signal(signal.SIGKILL)
    until(lambda: not is_alive(daemon))
    assert all(map(is_alive, family))
    # A record whose pid now belongs to another process, which started later.
    bystander = world.spawn("-c", "import time; time.sleep(600)", program="python")
    [record] = (world.home / "children").iterdir()
    record.with_name("reused").write_text(json.dumps(json.loads(record.read_text()) | {"pid": bystander.pid}))

    world.hctl("status")
    assert not any(map(is_alive, family)) and bystander.poll() is None
    assert world.json("wait")["state"] == "READY_FOR_QA"


@pytest.mark.parametrize("victim", ["0", "-9 $PPID"])
def test_an_agent_that_kills_its_group_or_its_parent_leaves_nothing(world, victim):
    world.project(agent=f"{FIX}; {SLEEPERS[1]} {world.gate('wait')}; kill {victim}; sleep 600").run(
        "--detach"
    )
    family = [*world.recorded("family"), world.reached("wait")]
    world.open("wait")
    assert "killed by signal" in world.json("wait")["reason"] and not any(map(is_alive, family))


def test_a_runs_processes_may_read_but_not_act_as_the_person(world):
    tries = "".join(
        f'hctl {command} --json >> "$SCRATCH/answers"\n'
        for command in (
            "daemon stop",
            "merge $HARNESS_RUN",
            "cancel $HARNESS_RUN",
            "run again",
            "gc",
            "show $HARNESS_RUN",
        )
    )
    detached = (
        f"({DETACH} {world.script('tries', tries)} &)"
        if sys.platform == "linux"
        else world.script("tries", tries)
    )
    world.project(agent=f"{detached}; {world.gate('turn')}; {FIX}").run("--detach")
    answers = world.scratch / "answers"
    until(lambda: answers.exists() and answers.read_text().count("\n") == 6)
    *refused, shown = map(json.loads, answers.read_text().splitlines())
    assert [answer["error"]["code"] for answer in refused] == ["FORBIDDEN"] * 5 and shown[
        "state"
    ] == "IMPLEMENTING"
    assert world.json("daemon", "stop")["stopped"]
