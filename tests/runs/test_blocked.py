"""Trouble outside the agent's work blocks a run, and spends no attempt."""

import shutil

import pytest

from harnessd.adapters.agents import claude
from harnessd.execution import symptoms
from tests.support.waiting import until
from tests.support.world import CHECK, FIX

ONE_ATTEMPT = "max_attempts = 1\n"


def assert_blocked_then_passes(world, expected, fix, *resume_flags, env=None):
    blocked = world.run(status=3)
    assert (
        blocked["state"] == "BLOCKED" and expected in blocked["reason"] and "hctl resume" in blocked["hint"]
    )
    until(lambda: world.json("status")["slots"]["busy"] == 0, "its slot to be free")
    fix()
    world.hctl("resume", *resume_flags, env=env)
    run = world.json("wait")
    assert (run["state"], run["attempt"], world.turns()) == ("READY_FOR_QA", 1, ["implement 1"])
    return blocked, run


@pytest.mark.thorough
def test_a_failed_setup(world):
    world.project(settings=ONE_ATTEMPT + "setup = 'cat \"$SCRATCH/registry\"'")
    assert_blocked_then_passes(world, "No such file", (world.scratch / "registry").touch)


@pytest.mark.thorough
def test_a_setup_that_fails_only_in_the_clean_checkout(world):
    world.project(
        f'{FIX}; rm "$SCRATCH/registry"', settings=ONE_ATTEMPT + "setup = 'cat \"$SCRATCH/registry\"'"
    )
    (world.scratch / "registry").touch()
    assert_blocked_then_passes(world, "Setup", (world.scratch / "registry").touch)


@pytest.mark.thorough
@pytest.mark.parametrize("check", ["runner --all", ["runner", "--all"], "cd . && runner"])
def test_a_missing_check_is_found_with_the_environment_of_resume(world, check):
    world.project(check=check, settings=ONE_ATTEMPT)
    path = {"PATH": f"{world.scratch}:{world.env['PATH']}"}
    assert_blocked_then_passes(world, "cannot be started", lambda: world.script("runner", CHECK), env=path)


@pytest.mark.thorough
def test_a_missing_python_runner(world):
    run = world.project(check="python -m no_such_runner").run(status=3)
    assert "No module named no_such_runner" in run["reason"] and run["evidence"][0]["status"] == "unverified"


@pytest.mark.thorough
@pytest.mark.parametrize("problem", ["No such file", "Permission denied"])
def test_an_agent_that_cannot_be_started(world, problem):
    world.project(settings=ONE_ATTEMPT)
    agent = world.scratch / "agent"
    agent.unlink() if problem == "No such file" else agent.chmod(0o644)
    assert_blocked_then_passes(world, problem, lambda: world.agent(FIX))


@pytest.mark.thorough
def test_a_missing_claude_code(world):
    # Named by a path, so that no real installation can be found.
    world.project(check_settings='[agents.absent]\nhost = "claude"\ncommand = ["/nonexistent/claude"]')
    assert "/nonexistent/claude: No such file" in world.run("--agent", "absent", status=3)["reason"]


@pytest.mark.thorough
def test_a_wrong_command_is_fixed_by_a_revision_of_the_contract(world):
    world.project(check="tpyo", settings=ONE_ATTEMPT)

    def fix():
        config = world.repo / "harness.toml"
        config.write_text(config.read_text().replace("tpyo", "grep -q fixed value.txt"))
        world.hctl("resume")
        assert world.json("wait", status=3)["state"] == "BLOCKED"

    blocked, run = assert_blocked_then_passes(world, "tpyo", fix, "--reload")
    assert run["evidence"][0]["contract_hash"] == run["contract_hash"] != blocked["contract_hash"]
    assert [
        event["payload"]["number"] for event in world.events() if event["type"] == "contract.revised"
    ] == [2]


@pytest.mark.thorough
def test_work_that_git_cannot_commit_is_kept_until_a_person_looks(world):
    world.project(agent=f"{FIX}; git init -q nested", settings=ONE_ATTEMPT)

    def fix():
        shutil.rmtree(world.json("show")["worktree"] + "/nested/.git")

    assert_blocked_then_passes(world, "nested", fix)


@pytest.mark.thorough
@pytest.mark.parametrize("check", ["make test", "make absent", "sh absent.sh", "python absent.py"])
def test_a_missing_program_is_recognised_behind_another(world, check):
    run = world.project(check=check, files={"Makefile": "test:\n\tno-such-tool\n"}).run(status=3)
    assert run["state"] == "BLOCKED" and "cannot be started" in run["reason"]


@pytest.mark.thorough
def test_a_missing_agent_script_blocks_and_a_failing_agent_is_quoted(world):
    world.project(agent="python absent.py")
    assert "can't open file" in world.run(status=3)["reason"]
    world.agent("echo starting; echo out of credit >&2; exit 3")
    assert "exited with status 3 (out of credit)" in world.run(status=1)["reason"]


@pytest.mark.thorough
def test_a_check_that_the_change_keeps_from_starting_goes_back_to_the_agent(world):
    agent = f"[ $HARNESS_ATTEMPT = 1 ] && echo 'ecoh hi' > lib.txt || {{ echo true > lib.txt; {FIX}; }}"
    run = world.project(
        agent, f'eval "$(cat lib.txt)" && {{ {CHECK}; }}; exit $?', files={"lib.txt": "true\n"}
    ).run()
    assert run["attempt"] == 2 and "ecoh: not found" in world.prompt(2)


@pytest.mark.thorough
@pytest.mark.parametrize("check", ["jest --watch", "npm test"])
def test_a_check_that_would_watch_for_ever_blocks_with_the_fix(world, check):
    files = {"package.json": '{"scripts": {"test": "mocha -w"}}'}
    run = world.project(check=check, files=files).run(status=3)
    assert (run["state"], run["attempt"]) == ("BLOCKED", 1) and "watch option" in run["hint"]


@pytest.mark.parametrize(
    "output",
    [
        "make: *** No rule to make target `test'.  Stop.",
        "pytest\nmake: pytest: No such file or directory\nmake: *** [test] Error 1",
    ],
)
def test_a_missing_program_is_recognised_in_the_words_of_the_make_that_macos_ships(output):
    assert symptoms.could_not_start(2, output)
    assert not symptoms.could_not_start(2, "1 failed\nmake: *** [test] Error 1")


def test_a_failing_test_that_speaks_of_trust_is_the_agents_to_fix(tmp_path):
    assert not symptoms.fix_for_setting(1, "AssertionError: the folder /a is not trusted", tmp_path)


@pytest.mark.thorough
def test_an_agents_program_that_is_too_old_is_named_as_such_by_the_run_and_by_doctor(world):
    refusal = "error: option '--permission-mode <mode>' argument 'manual' is invalid."
    world.script("claude", f'[ "$1" = --version ] && echo 2.1.99 && exit; echo "{refusal}" >&2; exit 1')
    world.script("codex", "echo codex-cli 0.99.0")
    world.env["PATH"] = f"{world.scratch}:{world.env['PATH']}"

    run = world.project().run("--agent", "claude", status=3)
    checks = {each["check"]: each for each in world.json("doctor", status=1)["checks"]}

    assert "too old" in run["reason"] and "Update it" in run["hint"]
    assert (checks["claude"]["status"], checks["claude"]["fix"]) == ("fault", "Update Claude Code.")
    assert checks["codex"]["status"] == "note" and "tested with" in checks["codex"]["detail"]


def test_the_hint_for_claude_codes_login_knows_of_the_keychain():
    assert "Keychain" not in claude.login_hint("linux")
    assert "unlock-keychain" in claude.login_hint("darwin")
