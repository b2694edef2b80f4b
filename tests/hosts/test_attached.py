import pytest

from tests.support.world import FIX


def trust(world):
    world.hctl("trust", "--hash", world.json("trust", status=3)["digest"])


def test_an_agent_works_in_place_and_the_daemon_proves_it(hooks, world):
    assert "hctl trust" in world.error("attach", "start", "Fix")["hint"]
    trust(world)
    run = world.json("attach", "start", "Fix")
    assert (run["state"], run["worktree"], world.json("attach", "start", "Fix")["id"]) == (
        "IMPLEMENTING",
        str(world.repo),
        run["id"],
    )
    world.write({"value.txt": "nearly\n"})
    world.hctl("attach", "checkpoint")
    assert world.git("show", f"{run['branch']}:value.txt") == "nearly"

    for _ in range(2):
        failed = world.json("attach", "verify", status=3)
    assert (failed["state"], failed["attempt"]) == ("IMPLEMENTING", 1)
    assert "value is nearly" in failed["evidence"][0]["excerpt"]
    world.kill_daemon()
    world.write({"value.txt": "fixed\n", "new.txt": ""})
    assert world.json("attach", "verify")["state"] == "READY_FOR_QA"
    assert world.git("status", "--porcelain") == " M value.txt\n?? new.txt" and not world.turns()

    world.write({"new.txt": "more"})
    assert world.error("merge")["code"] == "STALE"
    world.hctl("attach", "verify")
    world.hctl("merge")
    assert (world.git("status", "--porcelain"), world.git("show", "HEAD:new.txt")) == ("", "more")
    world.hctl("gc")
    assert (world.repo / "value.txt").read_text() == "fixed\n"


def test_checks_that_have_changed_must_be_trusted_again_and_a_run_keeps_its_own(hooks, world):
    trust(world)
    old = world.json("trust")["digest"]
    world.hctl("attach", "start", "Fix")
    config = (world.repo / "harness.toml").read_text()
    world.write({"harness.toml": f'setup = "touch $SCRATCH/ran"\n{config}', "value.txt": "fixed\n"})

    assert world.error("attach", "start", "Again")["code"] == "FORBIDDEN"
    assert world.error("trust", "--hash", old)["code"] == "STALE"
    assert world.json("attach", "verify", status=3)["state"] == "AWAITING_HUMAN_APPROVAL"
    assert not (world.scratch / "ran").exists()
    assert "setup: touch" in world.on_a_terminal("trust", when={"May an agent": "y\n"})
    world.hctl("trust", "--revoke")
    assert not world.json("trust", status=3)["is_trusted"]


@pytest.mark.thorough
def test_a_new_run_completes_one_that_was_committed_by_hand_and_a_cancel_touches_no_file(hooks, world):
    trust(world)
    first = world.json("attach", "start", "Fix")
    world.write({"value.txt": "fixed\n"})
    world.hctl("attach", "verify")
    world.git("commit", "-am", "Fix")

    world.hctl("attach", "start", "Next")

    assert world.json("show", first["id"])["state"] == "COMPLETE"
    world.write({"draft.txt": ""})
    assert world.error("takeover")["code"] == "CONFLICT"
    world.hctl("cancel")
    world.hctl("gc")
    assert world.git("status", "--porcelain") == "?? draft.txt"


def test_the_stop_hook_sends_the_agent_back_a_bounded_number_of_times_while_unproved(hooks, world):
    trust(world)
    assert hooks.answer("Nothing to do.", flags=["--hold"]) == {}
    world.hctl("attach", "start", "Fix")
    assert hooks.answer("Done.") == {}
    held = hooks.answer("Done.", flags=["--hold"])
    assert held["decision"] == "block" and "verify" in held["reason"]
    world.write({"value.txt": "fixed\n"})
    world.hctl("attach", "verify")
    assert hooks.answer("Proved.", flags=["--hold"]) == {}

    world.write({"value.txt": "fixed again\n"})

    assert [bool(hooks.answer("Done.", flags=["--hold"])) for _ in range(3)] == [True, True, False]


def test_a_runs_own_agent_cannot_attach(hooks, world):
    trust(world)
    world.agent(f"hctl attach start More --json > $SCRATCH/said; {FIX}")
    world.run()
    assert "FORBIDDEN" in (world.scratch / "said").read_text()
