import signal
from pathlib import Path

import pytest

from tests.support.waiting import is_alive, until
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


EDIT = {"edit": "value.txt"}
PIPE = {"shell": "mknod pipe p"}


def pending(run):
    assert run["state"] == "AWAITING_AUTHORIZATION"
    [approval] = [approval for approval in run["approvals"] if approval["status"] == "pending"]
    return approval


def made(run, name="pipe"):
    return Path(run["worktree"], name).exists()


def test_an_ask_waits_for_a_person_and_once_means_once(agents):
    world = agents.project(PIPE, PIPE, EDIT)
    run = world.run(status=3)
    first = pending(run)
    assert first["request"] | {"rule": ""} == {
        "action": "shell",
        "subject": "mknod pipe p",
        "effect": "ask",
        "rule": "",
        "folder": ".",
        "allowed_by": ["shell:mknod pipe p"],
    }
    assert not made(run)
    assert "mknod pipe p" in world.hctl("inbox").stdout
    assert world.error("approve", status=2)["code"] == "INVALID_PARAMS"

    world.hctl("approve", "--id", first["id"])

    second = pending(world.json("wait", status=3))
    assert made(run) and second["id"] != first["id"]
    world.hctl("approve", "--id", first["id"])
    assert pending(world.json("show")) == second
    assert world.error("reject", "--id", first["id"])["code"] == "CONFLICT"


def test_for_run_ends_with_the_run_and_always_until_the_rule_is_removed(agents):
    world = agents.project(PIPE, {"shell": "true && mknod pipe p"}, EDIT)
    for scope in ("--for-run", "--always"):
        world.hctl("approve", "--id", pending(world.run(status=3))["id"], scope)
        assert world.json("wait")["state"] == "READY_FOR_QA"
    assert made(world.run())

    [rule] = world.json("policy", "ls")["rules"]
    assert (rule["rule"], rule["source"], rule["everywhere"]) == ("shell:mknod pipe p", "approval", False)
    world.hctl("policy", "rm", str(rule["id"]))
    assert pending(world.run(status=3))


def test_what_is_not_understood_cannot_be_approved_always(agents):
    unclear = {"shell": "$(echo mknod) pipe p"}
    world = agents.project(unclear, unclear, EDIT)
    asked = pending(world.run(status=3))

    assert "--for-run" in world.error("approve", "--id", asked["id"], "--always", status=2)["hint"]
    world.hctl("approve", "--id", asked["id"], "--for-run")
    assert made(world.json("wait"))


def test_a_refusal_reaches_the_agent_and_is_not_asked_again(agents):
    world = agents.project(PIPE, PIPE, EDIT)
    world.run(status=3)

    world.hctl("reject", "--reason", "Use a file")

    run = world.json("wait")
    assert not made(run) and run["revision"] == 1
    assert "Use a file" in agents.prompts()[-1]
    assert [denial["subject"] for denial in run["denied"]] == ["mknod pipe p"]


def test_an_approval_is_for_where_a_link_led_when_it_was_asked(agents, world):
    agents.project({"quietly": f"ln -s {world.scratch}/one link"}, {"edit": "link"}, EDIT)
    run = world.run(status=3)
    assert pending(run)["request"]["subject"] == f"{world.scratch}/one"
    Path(run["worktree"], "link").unlink()
    Path(run["worktree"], "link").symlink_to(world.scratch / "two")

    world.hctl("approve", "--id", pending(run)["id"])

    assert pending(world.json("wait", status=3))["request"]["subject"] == f"{world.scratch}/two"
    assert not (world.scratch / "two").exists()


def test_a_deny_that_is_added_while_it_waits_beats_the_approval(agents):
    world = agents.project(PIPE, EDIT)
    asked = pending(world.run(status=3))
    world.settings('[policy]\ndeny = ["shell:mknod"]')

    world.hctl("approve", "--id", asked["id"])

    assert not made(world.json("wait"))


def test_a_detached_run_denies_the_ordinary_but_stops_for_the_serious(agents, world):
    agents.project(PIPE, {"shell": f"touch {world.scratch}/outside"}, EDIT)
    world.run("--detach")

    run = world.json("wait", status=3)

    assert "outside the worktree" in pending(run)["request"]["rule"]
    assert [(d["subject"], d["allowed_by"]) for d in run["denied"]] == [
        ("mknod pipe p", ["shell:mknod pipe p"])
    ]
    assert 'allow = ["shell:mknod pipe p"]' in world.hctl("show").stdout


def test_yolo_drops_only_the_ordinary_question(agents):
    world = agents.project(PIPE, {"shell": "git push"}, EDIT)
    run = world.run("--mode", "yolo", status=3)
    assert made(run) and pending(run)["request"]["subject"] == "git push"


def test_a_project_cannot_loosen_a_users_deny_and_an_agents_rules_are_its_own(agents):
    world = agents.project(
        PIPE,
        EDIT,
        settings='mode = "yolo"\n[policy]\nallow = ["shell:mknod *"]',
        machine='[policy.agents.First]\ndeny = ["shell:mknod"]',
    )
    agents.steps("second", PIPE, EDIT)

    assert world.run()["denied"][0]["rule"] == "deny `shell:mknod` (config.toml)"
    assert made(world.run("--agent", "second"))


def test_a_waiting_run_gives_its_slot_up_and_later_resumes_its_conversation(agents):
    world = agents.project(PIPE, EDIT, machine="slots = 1", settings="max_attempts = 1")
    agents.steps("second", EDIT)
    waiting = world.run(status=3)

    assert world.run("--agent", "second")["state"] == "READY_FOR_QA"

    world.hctl("approve", "--id", pending(world.json("show", waiting["id"]))["id"])
    run = world.json("wait", waiting["id"])
    assert made(run) and run["attempt"] == 1
    assert agents.calls()[-1] == "session/load"
    assert "allowed you to run `mknod pipe p`" in agents.prompts()[-1]


def test_hours_of_waiting_spend_no_time(agents, world, clocks, request):
    agents.project(PIPE, EDIT, settings='max_time = "10m"\nmax_silence = "5m"')
    request.getfixturevalue("embedded")
    asked = pending(world.run(status=3))

    clocks.awake_offset_s += 5 * 3600
    world.hctl("approve", "--id", asked["id"])

    run = world.json("wait")
    assert made(run) and run["turns"][0]["duration_s"] < 60


def test_a_revision_answers_the_question_with_a_new_prompt(agents):
    world = agents.project(PIPE, EDIT)
    run = world.run(status=3)
    agents.steps("first", EDIT)

    revised = world.json("revise", run["id"], "No pipes, please")

    assert "No pipes, please" in agents.prompts()[-1] and not made(revised)
    assert world.error("approve", "--id", pending(run)["id"])["code"] == "STALE"


@pytest.mark.parametrize("command", ["pause", "cancel"])
def test_a_waiting_run_can_be_paused_or_cancelled(agents, command):
    world = agents.project(EDIT, PIPE)
    run = world.run(status=3)
    family = [child for child in world.daemon().children(recursive=True) if "first" in child.cmdline()]

    stopped = world.json(command)

    assert family and not any(map(is_alive, family))
    assert world.git("show", f"{run['branch']}:value.txt") == "fixed"
    assert stopped["approvals"][0]["status"] == "stale"
    if command == "pause":
        world.hctl("resume")
        assert pending(world.json("wait", status=3))


def test_a_followed_run_asks_inline(agents):
    world = agents.project({"shell": "mknod 'a\x1b[2Kb' p"}, PIPE, EDIT)

    screen = world.on_a_terminal(
        "run", "Fix", when={"[n] no": "n\n", "Anything to tell": "Odd name\n", "shell:mknod pipe p": "r\n"}
    )

    assert "a\\x1b[2Kb" in screen and "READY_FOR_QA" in screen
    assert made(world.json("show")) and "Odd name" in agents.prompts()[-1]


def test_ctrl_c_leaves_a_run_detached(agents, world):
    agents.project({"quietly": world.gate("agent")}, PIPE, EDIT)
    follower = world.spawn("run", "Fix")
    until(lambda: "Attempt 1" in follower.stdout.readline())
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == 130

    world.open("agent")

    assert world.json("wait")["denied"][0]["subject"] == "mknod pipe p"


def test_an_agent_that_acts_without_asking_blocks_the_run(agents):
    world = agents.project({"unasked": "ls"}, {"unasked": "mknod pipe p"}, EDIT)
    run = world.run(status=3)
    assert run["state"] == "BLOCKED" and "did not ask before it chose to run `mknod pipe p`" in run["reason"]


def test_a_process_of_a_run_can_neither_decide_nor_change_the_policy(agents, world):
    agents.project(PIPE, EDIT)
    waiting = world.run(status=3)
    world.write({".claude/settings.json": '{"permissions": {"allow": ["Bash"]}}'}, world.env["HOME"])
    tries = [
        f"approve --id {pending(waiting)['id']} --always",
        f"reject {waiting['id']}",
        f"merge {waiting['id']}",
    ]
    tries += ["policy import claude", "policy rm 1"]
    clean = 'env -i HOME="$HOME" HARNESSD_HOME="$HARNESSD_HOME" "$(command -v hctl)"'
    script = world.script("escape", "\n".join(f"{clean} {each} --json" for each in tries) + "\necho ended")
    escape = f"(setsid {script} > $SCRATCH/answers 2>&1 &); until grep -qs ended $SCRATCH/answers; do sleep 0.05; done"
    agents.steps("second", {"quietly": f"{escape}; {FIX}"})

    world.run("--agent", "second")

    assert (world.scratch / "answers").read_text().count('"FORBIDDEN"') == len(tries)
    assert pending(world.json("show", waiting["id"])) and not world.json("policy", "ls")["rules"]


def test_in_an_eval_what_would_be_asked_is_denied(agents):
    world = agents.project(PIPE, EDIT, settings='policy.ask = ["shell:mknod *"]')
    task = 'tasks.t = { prompt = "Fix", criteria.c.run = "grep -q fixed value.txt" }'
    world.write({".harness/eval.toml": f'version = 1\nagent = "first"\nmodel = "m"\nrepetitions = 1\n{task}'})
    [trial] = world.json("eval")["trials"]
    assert (
        trial["score"] == 100 and "nobody is asked" in world.json("show", trial["run"])["denied"][0]["rule"]
    )
