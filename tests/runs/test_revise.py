import pytest

from tests.support.world import FIX

pytestmark = pytest.mark.thorough


def test_a_ready_run_goes_on_with_a_recorded_revision_and_fresh_attempts(world):
    first = world.project(settings="max_attempts = 2").run()
    world.agent(
        f"echo $HARNESS_ATTEMPT > style.txt; [ $HARNESS_ATTEMPT = 3 ] && {FIX} || echo oops > value.txt"
    )
    output = world.hctl("revise", first["id"], "-v: use a dataclass for that").stdout
    run = world.json("show")
    assert (run["state"], run["branch"], run["revision"], run["max_attempts"]) == (
        "READY_FOR_QA",
        first["branch"],
        2,
        3,
    )
    assert (
        world.turns() == ["implement 1", "revise 2", "repair 3"]
        and run["contract_hash"] != first["contract_hash"]
    )
    assert all("use a dataclass" in world.prompt(n) and "Fix the value" in world.prompt(n) for n in (2, 3))
    assert "Attempt 2 of 3: revise" in output and "Attempt 1" not in output
    assert [
        event["payload"]["number"] for event in world.events() if event["type"] == "contract.revised"
    ] == [2]
    world.hctl("merge")
    assert "use a dataclass" not in world.git("log", "-1") and (world.repo / "style.txt").read_text() == "3\n"
    assert "COMPLETE" in world.error("revise", run["id"], "More")["message"]


def test_a_live_run_hears_it_at_its_next_turn_even_across_a_crash(world):
    world.project(f"{world.gate('turn')}; {FIX}; touch $HARNESS_PHASE", settings="max_attempts = 1").run(
        "--detach"
    )
    world.reached("turn")
    world.hctl("revise", "--detach", "First this")
    world.hctl("revise", "--detach", "Then that")
    world.kill_daemon()
    world.open("turn")
    assert world.json("wait")["revision"] == 3 and world.turns() == ["implement 1"] * 2
    assert world.prompt(1).index("First this") < world.prompt(1).index("Then that")


def test_a_turn_that_began_before_it_is_followed_by_another(world):
    world.project(f"{world.gate('turn')}; {FIX}; touch $HARNESS_PHASE", settings="max_attempts = 1").run(
        "--detach"
    )
    world.reached("turn")
    world.hctl("revise", "--detach", "And this")
    world.open("turn")
    world.hctl("wait")
    assert world.turns() == ["implement 1", "revise 2"] and "And this" in world.prompt(2)


def test_checks_that_pass_meanwhile_do_not_end_the_run(world):
    world.project(check=f"[ $HARNESS_PHASE = base ] || {{ {world.gate('check')}; }}").run("--detach")
    world.reached("check")
    world.hctl("revise", "--detach", "And this")
    world.open("check")
    run = world.json("wait")
    assert world.turns() == ["implement 1", "revise 2"]
    assert run["reason"] == "Nothing has changed since your last instruction."


def test_a_failed_run_gets_a_linked_retry(world):
    old = world.project("echo wrong > value.txt; touch kept", settings="max_attempts = 1").run(status=1)
    world.agent(f"test -e kept && {FIX}")
    new = world.json("revise", "Write the word fixed")
    assert (new["retry_of"], new["state"], world.json("show", old["id"])["state"]) == (
        old["id"],
        "READY_FOR_QA",
        "FAILED",
    )
    assert "Write the word fixed" in world.prompt(1) and "value is wrong" in world.prompt(1)


def test_a_run_whose_change_broke_setup_can_be_told_to_fix_it(world):
    world.project(
        f"{FIX}; echo bad > uv.lock", settings='setup = "! grep -q bad uv.lock"', files={"uv.lock": ""}
    )
    assert "hctl revise" in world.run(status=3)["hint"]
    world.agent("echo good > uv.lock")
    assert world.json("revise", "Fix the lock file")["state"] == "READY_FOR_QA"


def test_a_revision_is_text_and_its_secrets_reach_only_the_agent(world):
    token = "ghp_" + "Zz9" * 12
    run = world.project().run()
    assert "Say what to change" in world.error("revise", run["id"], status=2)["message"]
    world.error("revise", run["id"], "  ", status=2)
    assert world.json("revise", f"Use {token}")["instructions"][0]["text"] == "Use [REDACTED]"
    assert token in world.prompt(2) and world.files_holding(token) == []
