import pytest

from harnessd.workflow import fallback
from harnessd.workflow.planner import PhaseRecord
from tests.support.waiting import until
from tests.support.world import FIX

EDIT = {"edit": "value.txt"}
LIMIT = {"error": {"code": -32603, "message": "You have hit your usage limit"}}


def asleep(world):
    world.run("--detach")
    return until(lambda: (run := world.json("show"))["resumes_at"] and run)


def turn(agent, **facts):
    return PhaseRecord(
        id=1,
        name="implement",
        kind="agent",
        attempt=1,
        contract_hash="",
        status="interrupted",
        agent=agent,
        **facts,
    )


@pytest.mark.thorough
def test_a_limit_is_waited_out_without_a_person_a_slot_or_an_attempt(agents, world):
    agents.project(LIMIT, settings="max_attempts = 1", machine='notify = "touch $SCRATCH/notified"')
    run = asleep(world)
    assert (run["state"], run["outcome"], run["turns"][0]["failure"]) == ("PAUSED", "working", "usage_limit")
    assert (
        world.json("inbox").items() >= {"omitted": 0, "working": 1}.items()
        and not world.json("inbox")["items"]
    )
    assert not (world.scratch / "notified").exists()
    agents.steps("first", EDIT)
    world.kill_daemon()
    # It comes due while the next daemon is running.
    world.sql("UPDATE runs SET resumes_at = unixepoch() + 2")
    world.sql("UPDATE phases SET resets_at = unixepoch()")

    assert world.json("wait")["attempt"] == 1


@pytest.mark.thorough
def test_a_person_can_resume_sooner_or_make_the_pause_their_own(agents):
    world = agents.project(LIMIT)
    run = asleep(world)

    paused = world.json("pause", run["id"])
    assert (paused["resumes_at"], paused["outcome"]) == (None, "waiting")
    agents.steps("first", EDIT)
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA"


@pytest.mark.thorough
def test_a_limit_that_one_run_meets_holds_the_others_on_that_agent(agents):
    world = agents.project(LIMIT, machine="slots = 1")
    agents.steps("second", EDIT)
    first = asleep(world)
    second = asleep(world)
    assert (second["turns"], second["worktree"], second["resumes_at"]) == ([], None, first["resumes_at"])
    world.commit({"harness.toml": f'fallback = ["second"]\n{(world.repo / "harness.toml").read_text()}'})
    assert [turn["agent"] for turn in world.run()["turns"]] == ["second"]
    assert len(agents.prompts()) == 1

    agents.steps("first", EDIT)
    world.hctl("resume", second["id"])
    world.hctl("wait", "--all")


@pytest.mark.thorough
def test_a_batch_stops_at_its_budget_and_goes_on_with_a_larger_one(agents):
    world = agents.project({"cost": 0.6}, EDIT, EDIT, machine="slots = 1")
    world.write({"list.md": "- One\n- Two\n- Three\n"})
    world.hctl("run", "--batch", "list.md", "--budget-usd", "1")
    one, two, three = world.json("wait", "--all", status=3)["runs"]
    assert (one["state"], two["state"], three["hold"]) == ("READY_FOR_QA", "BLOCKED", "budget")
    assert "$1.20 of $1" in three["reason"] and "--batch list.md --budget-usd" in two["hint"]

    assert world.json("run", "--batch", "list.md", "--budget-usd", "5")["usage"]["cost_usd"] == 1.2
    world.hctl("wait", "--all")


@pytest.mark.thorough
def test_a_fallback_gets_the_work_so_far_and_keeps_the_run(agents):
    world = agents.project({"edit": "notes.txt"}, LIMIT, settings='fallback = ["Second"]\nmax_attempts = 2')
    agents.steps("second", {"quietly": f'[ "$HARNESS_ATTEMPT" = 1 ] || {FIX}'})

    run = world.run()

    assert [(t["agent"], t["attempt"]) for t in run["turns"]] == [("first", 1), ("second", 1), ("second", 2)]
    handoff, repair = agents.prompts("second")
    assert "+++ b/notes.txt" in handoff and "take over" not in repair
    assert agents.calls("second").count("session/new") == 1


@pytest.mark.thorough
def test_a_fallback_that_cannot_work_is_passed_over(agents):
    world = agents.project(
        LIMIT,
        settings='fallback = ["codex", "second"]\n[agents.codex]\nhost = "codex"\ncommand = ["/absent"]',
    )
    agents.steps("second", EDIT)
    assert [turn["failure"] for turn in world.run()["turns"]] == ["usage_limit", "outage", None]

    agents.steps("second", {"error": {"code": -32000, "message": "Sign in"}})
    assert asleep(world)["state"] == "PAUSED"


@pytest.mark.thorough
def test_an_unknown_fallback_is_refused_at_the_start(agents):
    error = agents.project(settings='fallback = ["codx"]').error("run", "Fix", status=2)
    assert "fallback" in error["message"] and "codex" in error["hint"]


def test_with_every_agent_limited_the_run_waits_for_the_first_to_reset():
    history = [turn("a", resets_at=500, input_tokens=1), turn("b", resets_at=300, input_tokens=1)]
    assert fallback.choose(["a", "b"], history, history, 100).until == 300
    assert fallback.choose(["a", "b"], history, history, 400) == "b"
    assert fallback.choose(["a", "b", "c"], history, history, 100) == "c"


def test_guessed_waits_grow_and_are_bounded():
    limited = turn("a", failure="rate_limit", resets_at=1)
    waits = [fallback.reset_time("rate_limit", None, [limited] * count, 0) for count in (0, 1, 2, 40)]
    assert waits == [60, 120, 240, 3600]
    assert fallback.reset_time("usage_limit", 5, [], 1000) > 1000


@pytest.mark.thorough
def test_a_command_agent_says_that_it_is_limited_with_status_75(world):
    assert asleep(world.project(agent="exit 75"))["turns"][0]["failure"] == "usage_limit"


@pytest.mark.thorough
def test_the_watchdog_stops_a_silent_agent_but_not_one_that_talks(world):
    talk = "for i in $(seq 30); do echo working; sleep 0.1; done; touch talked"
    world.project(agent=f"{talk}; {FIX}; {world.gate('never')}", settings='max_silence = "2s"')

    run = world.run()

    assert run["turns"][0]["failure"] == "timeout" and "max_silence" in run["reason"]
    assert "talked" in world.git("diff", "--name-only", "main", run["branch"])


@pytest.mark.thorough
def test_the_cost_budget_stops_the_next_operation_but_lets_a_last_reply_be_checked(agents):
    world = agents.project(EDIT, {"cost": 1.5}, settings="max_cost_usd = 1")
    assert world.run()["usage"]["cost_usd"] == 1.5

    agents.steps("first", {"cost": 1.5}, EDIT)
    run = world.run(status=1)
    assert "max_cost_usd" in run["reason"] and world.git("show", f"{run['branch']}:value.txt") == "broken"


@pytest.mark.thorough
def test_structured_output_is_asked_of_any_agent_in_its_prompt_and_once_more_if_it_does_not_fit(world):
    workflow = '[phases.a]\nkind = "agent"\nschema = { type = "object", required = ["risk"] }\n'
    workflow += '[phases.b]\nkind = "checks"\nneeds = ["a"]'
    answer = """grep -q 'cannot be used' $SCRATCH/prompt-1 && printf 'So:\\n```json\\n{"risk": 1}\\n```' || echo '{}'"""
    world.project(agent=f"{FIX}; {answer}", files={"flow.toml": workflow})

    assert world.run("--workflow", "flow.toml")["turns"][0]["output"] == {"risk": 1}
    assert len(world.turns()) == 2 and "Fix the value" in world.prompt(1)


@pytest.mark.thorough
def test_a_budget_that_cannot_be_kept_is_warned_of(world):
    world.project(settings="max_cost_usd = 1\nmax_tokens = 1000")
    assert len(world.run("--mode", "dry-run")["warnings"]) == 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("step", "failure", "state"),
    [
        ({"error": {"code": -32000, "message": "Sign in"}}, "auth", "BLOCKED"),
        ({"error": {"code": -32603, "message": "Internal error"}}, "crash", "FAILED"),
        ({"quietly": "kill -9 $PPID"}, "crash", "FAILED"),
        ({"stop": "refusal"}, "refusal", "FAILED"),
    ],
)
def test_an_acp_agents_failures_are_classified(agents, step, failure, state):
    run = agents.project({"quietly": "true"}, step, settings="max_attempts = 1").run(status=None)
    assert (run["state"], run["turns"][0]["failure"]) == (state, failure)


@pytest.mark.thorough
@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_a_missing_agent_blocks_with_the_fix(world, agent):
    world.project()
    world.commit({"harness.toml": f'[agents.{agent}]\nhost = "{agent}"\ncommand = ["/absent/{agent}"]\n'})
    run = world.run("--agent", agent, "--check", "true", status=3)
    assert "cannot be started" in run["reason"] and "Install it" in run["hint"]


@pytest.mark.thorough
@pytest.mark.parametrize("role", ["agents", "checks"])
def test_a_runtime_that_is_not_there_blocks_before_anything_runs(world, role):
    world.project().settings(f'[runtime]\n{role} = "container"\nimage = "any"\nengine = ["absent-engine"]')

    run = world.run(status=3)

    assert "absent-engine" in run["reason"] and not world.turns()
    world.settings("")
    world.hctl("resume")
    assert world.json("wait")["evidence"][0]["runtime"]["assurance"] == "unisolated"


@pytest.mark.thorough
def test_a_dropped_variable_reaches_no_child_even_as_a_process(world):
    world.project(agent=f'[ -z "$AWS_KEY" ] && {FIX}', check='[ -z "$AWS_KEY" ] && grep -q fixed value.txt')
    world.settings('[runtime]\ndrop_env = ["AWS_*"]')
    assert world.run(env={"AWS_KEY": "private"})["attempt"] == 1


@pytest.mark.thorough
def test_a_line_past_the_limit_is_skipped_and_the_turn_goes_on(agents, world):
    agents.project(EDIT, {"ramble": 32 * 1024 * 1024}, {"ramble": 3})
    assert world.run()["turns"][0]["answer"] == "xxxFinished."


@pytest.mark.thorough
def test_a_network_that_was_away_is_waited_out_and_spends_no_attempt(world):
    away = 'touch "$SCRATCH/back"; echo "getaddrinfo ENOTFOUND api.example.com" >&2; exit 1'
    world.project(f'[ -e "$SCRATCH/back" ] || {{ {away}; }}; {FIX}', settings="max_attempts = 1")
    run = world.run()
    assert [(turn["failure"], turn["attempt"]) for turn in run["turns"]] == [("network", 1), (None, 1)]
