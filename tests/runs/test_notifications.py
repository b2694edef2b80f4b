import json

import pytest

from harness_protocol.upkeep import ListJobs
from tests.support.waiting import until
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


NOTIFY = """notify = 'echo "$HARNESS_RUN $HARNESS_STATE" >> "$SCRATCH/told"; cat > "$SCRATCH/json"'"""


def told(world):
    with world.client() as client:
        until(lambda: not client.call(ListJobs()).jobs, "the outbox to drain")
    path = world.scratch / "told"
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize(
    ("agent", "state"),
    [
        (FIX, "READY_FOR_QA"),
        ("true", "FAILED"),
        ("exit 127", "BLOCKED"),
        (f"{FIX}; touch pytest.ini", "AWAITING_HUMAN_APPROVAL"),
    ],
)
def test_a_detached_run_says_when_it_stops(world, agent, state):
    world.settings(NOTIFY)
    run = world.project(agent).run("--detach")
    world.hctl("wait", status=None)
    assert told(world) == [f"{run['id']} {state}"]
    assert json.loads((world.scratch / "json").read_text())["state"] == state


def test_only_what_the_user_did_not_see_or_do_is_told(world):
    world.settings(NOTIFY)
    world.project(f"{world.gate('turn')}; {FIX}")
    follower = world.spawn("run", "Fix it")
    while "Attempt 1" not in follower.stdout.readline():
        assert follower.poll() is None
    world.open("turn")
    follower.communicate()
    world.hctl("cancel")
    assert told(world) == []
    world.agent(f"{world.gate('later')}; {FIX}")
    follower = world.spawn("run", "Fix it")
    world.reached("later")
    follower.kill()
    follower.communicate()
    world.open("later")
    until(lambda: world.json("show")["state"] == "READY_FOR_QA")
    assert len(told(world)) == 1


def test_the_desktop_gets_the_task_as_text(world):
    world.script("notify-send", 'printf "%s\\n" "$DBUS_SESSION_BUS_ADDRESS" "$@" > "$SCRATCH/told"')
    env = {"PATH": f"{world.scratch}:{world.env['PATH']}", "DBUS_SESSION_BUS_ADDRESS": "unix:path=/nowhere"}
    run = world.project().run("--detach", task="-u <b>$(id)</b>", env=env)
    world.hctl("wait")
    title = f"Run {run['id']} in project is READY_FOR_QA"
    assert told(world) == [
        "unix:path=/nowhere",
        "--app-name=harnessd",
        "--",
        title,
        "-u &lt;b&gt;$(id)&lt;/b&gt;",
        "The change is shown by tests.",
        "Files: value.txt",
    ]

    (world.scratch / "told").unlink()
    world.settings("notify = false")
    world.hctl("daemon", "stop")
    world.run("--detach", env=env)
    world.hctl("wait")
    assert told(world) == []


def test_a_failing_command_is_recorded_and_harms_nothing(world):
    world.settings('notify = ["no-such-program"]')
    world.project().run("--detach")
    world.hctl("wait")
    assert told(world) == [] and world.events()[-1]["type"] == "notification.failed"
    world.hctl("merge")
