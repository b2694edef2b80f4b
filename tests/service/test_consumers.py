import json

import pytest

from tests.support.waiting import is_alive, until

pytestmark = pytest.mark.thorough


def received(world, name):
    path = world.scratch / name
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def consumer(world, name):
    return next(each for each in world.json("consumer", "ls")["consumers"] if each["name"] == name)


def caught_up(world, name):
    return until(
        lambda: (found := consumer(world, name))["behind"] == 0 and found, f"{name} to catch up", pause_s=0.1
    )


def test_each_event_arrives_through_a_crash_and_a_stuck_consumer_stalls_no_run(world):
    world.settings("pools.bulk = 1")
    gated = f'SCRATCH={world.scratch}; cat >> "$SCRATCH/all"; {world.gate("stuck")}; env > "$SCRATCH/env"'
    world.project().hctl("consumer", "add", "All", "--", "sh", "-c", gated, env={"A_TOKEN": "private"})
    world.hctl(
        "consumer",
        "add",
        "states",
        "--type",
        "run.state_*",
        "--here",
        "--",
        "sh",
        "-c",
        f"cat >> {world.scratch}/states",
    )
    world.run()
    assert world.json("merge")["worktree"] is None, "that is a job for the one bulk worker"
    world.reached("stuck")
    world.kill_daemon()
    world.open("stuck")

    caught_up(world, "all")
    log, got = world.events(), received(world, "all")
    assert list({event["id"]: event for event in got}.values()) == log and len(got) > len(log)
    assert "private" not in (world.scratch / "env").read_text()
    changes = [event for event in log if event["type"] == "run.state_changed"]
    caught_up(world, "states")
    (world.scratch / "states").unlink()
    world.hctl("consumer", "replay", "states", "--after", str(changes[1]["id"]))
    caught_up(world, "states")
    assert received(world, "states") == changes[2:]


def test_only_the_event_at_fault_becomes_a_dead_letter_and_can_be_tried_again(world):
    picky = f"""cd {world.scratch}; cat > batch
        if [ ! -e fixed ] && grep -q '"type":"work.saved"' batch; then echo Cannot take it; exit 3; fi; cat batch >> taken"""
    world.project().run()
    world.hctl("consumer", "add", "picky", "--after", "0", "--tries", "2", "--", "sh", "-c", picky)
    assert caught_up(world, "picky")["dead_letters"] == 1 and "picky" in world.json("status")["warnings"][0]
    [dead] = world.json("consumer", "dead", "picky")["dead_letters"]
    assert dead["event"]["type"] == "work.saved" and "status 3. Cannot take it" in dead["error"]
    assert [event for event in world.events() if event != dead["event"]] == received(world, "taken")

    (world.scratch / "fixed").touch()
    world.hctl("consumer", "replay", "picky", "--dead")
    until(lambda: not consumer(world, "picky")["dead_letters"], "the retry")
    assert received(world, "taken")[-1] == dead["event"]
    assert world.error("consumer", "add", "picky", "true")["code"] == "CONFLICT"
    world.hctl(
        "consumer",
        "add",
        "hung",
        "--after",
        "0",
        "--",
        "sh",
        "-c",
        f"SCRATCH={world.scratch}; {world.gate('never')}",
    )
    hung = world.reached("never")
    for name in ("hung", "picky"):
        world.hctl("consumer", "rm", name)
    until(lambda: not is_alive(hung), "its command to be ended", timeout_s=20)
    assert world.error("consumer", "dead", "picky")["code"] == "NOT_FOUND"


def test_a_type_that_no_event_has_is_refused(world):
    error = world.project().error("consumer", "add", "chat", "--type", "run.state_change", "true", status=2)
    assert error["code"] == "INVALID_PARAMS" and "`run.state_changed`" in error["hint"]
    assert world.json("consumer", "ls")["consumers"] == []
