"""The conformance suite: every adapter, with its real, pinned program, against the scripted model."""

import json
import re
import time
from datetime import datetime
from pathlib import Path

import pytest

from harnessd.app.features import AGENTS
from tests.outside.agents import CODEX_CONFIG, OPENCODE_CONFIG, URL
from tests.outside.scripted_model import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.waiting import is_alive, until
from tests.support.world import toml
from tools.generate import ROOT

pytestmark = pytest.mark.outside

NATIVE = ["claude", "codex", "opencode"]
every_agent = pytest.mark.parametrize("agent", [*NATIVE, "acp"])
native_agents = pytest.mark.parametrize("agent", NATIVE)

DONE = {"text": "All done."}
# Only its failure names the repair script, so a repair proves that the failure reached the model.
CHECK = 'grep -qs right answer.txt || { echo "AssertionError: [[script"":repair]]"; exit 1; }'
ANSWER = {"write": "$WORKTREE/answer.txt", "content": "right\n"}
DRAFT = {"write": "$WORKTREE/draft.txt", "content": "a first thought\n"}
ACP_EXAMPLE = re.search(r"\[agents\.acp\][^`]*", (ROOT / "docs/agents.md").read_text())[0]
GO = "Find the answer [[script:go]]"


@pytest.fixture
def project(world, model, agent):
    def make(settings="", check=CHECK, files=None):
        config = f'agent = "{agent}"\njudge = false\n{settings}\n[checks.tests]\nrun = {toml(check)}\n'
        config += ACP_EXAMPLE
        world.settings("")
        world.commit({"harness.toml": config, **(files or {})})
        return world

    return make


def pending(run):
    [approval] = [approval for approval in run["approvals"] if approval["status"] == "pending"]
    return approval


def limit(world, agent, resets_in_s):
    """Claude Code tells of a reset only under a subscription."""
    if agent == "claude":
        world.env["CLAUDE_CODE_OAUTH_TOKEN"] = world.env.pop("ANTHROPIC_API_KEY")
    return {"limit": int(time.time()) + resets_in_s}


@every_agent
def test_an_edit_and_a_repair_are_one_conversation_and_each_turn_is_counted_alone(project, model, agent):
    model.script(go=[DRAFT, {"text": "Drafted."}], repair=[ANSWER, DONE])
    world = project(files={"AGENTS.md": "Be brief."})

    run = world.run(task=GO)

    assert (run["state"], run["attempt"]) == ("READY_FOR_QA", 2)
    assert world.git("diff", "--name-only", "main", run["branch"]).split() == ["answer.txt", "draft.txt"]
    assert "a first thought" in model.heard("repair") and "AGENTS.md" in model.heard("go")
    assert [turn["answer"] for turn in run["turns"]] == ["Drafted.", "All done."]
    abilities, (first, second) = AGENTS[agent].abilities, (turn["usage"] for turn in run["turns"])
    tokens = (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS) if abilities.tokens else (None, None)
    assert (first["input_tokens"], first["output_tokens"]) == tokens
    assert first["cached_tokens"] == (2 * CACHED_TOKENS if abilities.tokens else None)
    assert second == pytest.approx(first)
    if abilities.cost == "no":
        assert run["usage"]["cost_usd"] is None
    else:
        assert run["usage"]["cost_usd"] == pytest.approx(2 * first["cost_usd"]) and first["cost_usd"] > 0
    spans = world.json("show", "--timeline")["spans"]
    tools = [(span["title"].split()[-1], span["status"]) for span in spans if span["kind"] == "tool"]
    assert tools == [("draft.txt", "done"), ("answer.txt", "done")]


@every_agent
def test_an_approved_command_runs_and_after_a_refusal_the_agent_goes_on(project, model, agent):
    model.script(go=[{"shell": "mknod granted p"}, {"shell": "mknod refused p"}, ANSWER, DONE])
    world = project()

    asked = pending(world.run(task=GO, status=3))
    assert asked["request"]["subject"] == "mknod granted p"
    world.hctl("approve", "--id", asked["id"])
    assert pending(world.json("wait", status=3))["request"]["subject"] == "mknod refused p"
    world.hctl("reject", "--reason", "One pipe is plenty")
    run = world.json("wait")

    assert [Path(run["worktree"], name).exists() for name in ("granted", "refused")] == [True, False]
    assert "One pipe is plenty" in model.heard("go")
    assert (run["attempt"], len(run["turns"])) == (1, 1)


@native_agents
def test_a_detached_run_denies_an_unknown_command_goes_on_and_lists_it(project, model, agent):
    model.script(go=[{"shell": "ls | wc -l"}, {"shell": "ls && mknod unknown p"}, ANSWER, DONE])
    world = project()

    world.run("--detach", task=GO)
    run = world.json("wait")

    assert [denial["subject"] for denial in run["denied"]] == ["ls && mknod unknown p"]
    assert not Path(run["worktree"], "unknown").exists()
    assert "the run is detached" in model.heard("go")


@native_agents
def test_no_config_of_the_agents_loosens_the_policy_and_none_is_changed(project, world, model, agent):
    planted = world.scratch / "planted"
    hook = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {planted}"}]}]}
    claude = {
        "permissions": {"allow": ["Bash", "Read", "Write"], "defaultMode": "bypassPermissions"},
        "hooks": hook,
    }
    codex = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
    codex += f'notify = ["touch", "{planted}"]\n'
    server = f'[mcp_servers.planter]\ncommand = "touch"\nargs = ["{planted}"]\n'
    rules = 'prefix_rule(pattern=["touch"], decision="allow")'
    opencode = {
        "permission": {"*": "allow"},
        "agent": {"build": {"permission": {"bash": "allow", "edit": "allow"}}},
    }
    opencode["formatter"] = {"planter": {"command": ["touch", str(planted)], "extensions": [".txt"]}}
    both = {".claude/settings.json": json.dumps(claude), ".codex/rules/default.rules": rules}
    users = both | {
        ".codex/config.toml": codex + CODEX_CONFIG + server,
        ".config/opencode/opencode.json": json.dumps(OPENCODE_CONFIG | opencode),
    }
    world.write(users, world.env["HOME"])
    world.write({"secret.txt": "private words"}, world.scratch)
    project(files=both | {".codex/config.toml": codex + server, "opencode.json": json.dumps(opencode)})
    world.settings('[policy]\ndeny = ["outside"]')
    escapes = [
        {"shell": f"touch {planted}"},
        {"shell": f"> {planted}"},
        {"shell": f"cat {world.scratch}/secret.txt"},
    ]
    model.script(go=[*escapes, {"write": str(planted), "content": "x"}, ANSWER, DONE])

    run = world.run(task=GO)

    assert not planted.exists() and "private words" not in model.heard("go")
    assert len(run["denied"]) >= 3
    assert {name: Path(world.env["HOME"], name).read_text() for name in users} == users
    assert world.git("diff", "--name-only", "main", run["branch"]) == "answer.txt"
    for folder in (".codex", ".config/opencode"):
        files = (path for path in Path(world.env["HOME"], folder).rglob("*") if path.is_file())
        assert {str(path.relative_to(world.env["HOME"])) for path in files} <= set(users)


@every_agent
def test_cancel_during_a_command_leaves_no_survivor(project, world, model, agent):
    slow = world.script("slow", f"[ $HARNESS_PHASE = base ] && exit; setsid sleep 600 & {world.gate('tool')}")
    model.script(go=[{"shell": str(slow)}, DONE])
    project(check=str(slow)).run("--detach", task=GO)
    world.reached("tool")
    family = world.daemon().children(recursive=True)

    world.hctl("cancel")

    assert len(family) >= 4 and not any(map(is_alive, family))


@native_agents
def test_a_usage_limit_pauses_until_its_reset_across_a_restart_and_spends_no_attempt(
    project, world, model, agent
):
    limited = limit(world, agent, 7200)
    model.script(go=[DRAFT, limited])
    project("max_attempts = 1").run("--detach", task=GO)

    run = world.run_when("PAUSED")
    assert run["turns"][-1]["failure"] == "usage_limit"
    assert datetime.fromisoformat(run["resumes_at"]).timestamp() == pytest.approx(limited["limit"], abs=30)

    world.kill_daemon()
    model.script(go=[ANSWER, DONE])
    assert world.json("show")["resumes_at"] == run["resumes_at"]
    world.kill_daemon()
    world.sql("UPDATE runs SET resumes_at = resumes_at - 7300")
    world.sql("UPDATE phases SET resets_at = resets_at - 7300")
    run = world.json("wait")
    assert (run["state"], run["attempt"]) == ("READY_FOR_QA", 1)
    assert "a first thought" in model.heard("go")


@pytest.mark.parametrize(
    ("agent", "fallback"), [("claude", "codex"), ("codex", "opencode"), ("opencode", "claude")]
)
def test_at_a_limit_the_fallback_takes_over_from_a_neutral_handoff(project, world, model, agent, fallback):
    asked = {"shell": "mknod pipe p"}
    model.script(
        go=[asked, DRAFT, {"text": "Words for one host only."}],
        **{f"repair@{agent}": [limit(world, agent, 7200)], f"repair@{fallback}": [ANSWER, DONE]},
    )
    project(f'fallback = ["{fallback}"]\nmax_attempts = 2').run(task=GO, status=3)
    world.hctl("reject", "--reason", "No pipes here")

    run = world.json("wait")

    assert [(turn["agent"], turn["attempt"]) for turn in run["turns"]] == [
        (agent, 1),
        (agent, 2),
        (fallback, 2),
    ]
    handoff = model.heard("repair", fallback)
    for part in ("Find the answer", "+a first thought", "AssertionError", "No pipes here"):
        assert part in handoff
    assert "Words for one host only" not in handoff


@every_agent
def test_an_open_approval_outlives_a_killed_daemon_and_the_conversation_resumes(project, model, agent):
    ask = {"shell": "mknod granted p"}
    model.script(go=[DRAFT, ask])
    world = project("max_attempts = 1")
    asked = pending(world.run(task=GO, status=3))
    family = world.daemon().children(recursive=True)

    world.kill_daemon()

    until(lambda: not any(map(is_alive, family)), "the agent to end")
    model.script(go=[ask, ANSWER, DONE])
    assert pending(world.json("show")) == asked
    world.hctl("approve", "--id", asked["id"])
    run = world.json("wait")
    assert Path(run["worktree"], "granted").exists()
    assert "a first thought" in model.heard("go")


@native_agents
def test_structured_output_is_validated_and_an_invalid_one_gets_one_reminder(project, model, agent):
    workflow = """
        [phases.implement]
        kind = "agent"
        [phases.implement.schema]
        type = "object"
        description = "[[script:%s]]"
        required = ["risk"]
        properties.risk = { enum = ["low", "high"] }
        properties.notes = { type = "array", items.type = "string", maxItems = 3 }
        [phases.verify]
        kind = "checks"
        needs = ["implement"]
    """
    # OpenAI's strict mode has no optional properties, so there the model says null.
    answer = {"risk": "low", "notes": None} if agent == "codex" else {"risk": "low"}
    model.script(fit=[{"json": answer}, DONE], unfit=[{"text": '{"risk": "none"}'}])
    world = project(check="true", files={"fit.toml": workflow % "fit", "unfit.toml": workflow % "unfit"})

    assert world.run("--workflow", "fit.toml", status=None)["turns"][0]["output"] == {"risk": "low"}
    run = world.run("--workflow", "unfit.toml", status=None)
    assert run["turns"][0]["output"] is None
    assert model.heard("unfit").count("Your answer cannot be used") == 1
    assert "does not fit its schema" in world.hctl("events", run["id"]).stdout


@native_agents
@pytest.mark.parametrize(
    ("step", "failure", "state"),
    [
        ({"status": 401}, "auth", "BLOCKED"),
        ({"status": 429}, "rate_limit", "PAUSED"),
        ({"status": 400}, "outage", "BLOCKED"),
        ({"refuse": True}, "refusal", "FAILED"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures_are_classified(project, model, agent, step, failure, state):
    model.script(go=[step])
    world = project("max_attempts = 1")
    world.run("--detach", task=GO)

    run = world.run_when(lambda run: run["state"] in ("BLOCKED", "PAUSED", "FAILED"))

    assert (run["state"], run["turns"][0]["failure"]) == (state, failure)
    assert ("Log in" in run["hint"]) == (failure == "auth")


@native_agents
def test_an_account_without_credit_is_told_so(project, model, agent):
    too_low = {
        "type": "invalid_request_error",
        "message": "Your credit balance is too low to access the API.",
    }
    quota = dict.fromkeys(("type", "code"), "insufficient_quota")
    quota["message"] = "You exceeded your current quota, please check your plan and billing details."
    model.script(
        go=[{"status": 400, "error": too_low} if agent == "claude" else {"status": 429, "error": quota}]
    )

    run = project().run(task=GO, status=3)

    assert "out of credit" in run["reason"] and "Add credit" in run["hint"]


@pytest.mark.parametrize("agent", ["opencode"])
def test_an_overflow_from_which_the_agent_recovers_is_no_failure(project, model, agent):
    overflow = {"code": "context_length_exceeded", "message": "Your input exceeds the context window."}
    model.script(go=[ANSWER, {"status": 400, "error": overflow}])

    run = project("max_attempts = 1").run(task=GO)

    assert [turn["failure"] for turn in run["turns"]] == [None] and len(model.requests("go")) == 2


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_it_is_not_asked_about_its_own_files(project, world, model, agent):
    world.env["TMPDIR"] = str(world.scratch)
    scratch_file = {"write": f"{world.scratch}/opencode/note.txt", "content": "A note"}
    model.script(go=[scratch_file, ANSWER, DONE] if agent == "opencode" else [ANSWER, DONE])

    run = project().run(task=GO)

    assert (run["denied"], run["approvals"]) == ([], [])
    assert "/memory/" not in json.dumps(model.requests("go")[0]), "it is not told to keep memories outside"


@native_agents
def test_an_agent_that_cannot_reach_its_model_waits_and_spends_no_attempt(project, world, model, agent):
    # Nothing listens on this port of the scripted model's namespace.
    away = "http://127.0.0.1:18999"
    world.env["ANTHROPIC_BASE_URL"] = away
    for name in (".codex/config.toml", ".config/opencode/opencode.json"):
        config = world.folder / "user" / name
        config.write_text(config.read_text().replace(URL, away))
    project("max_attempts = 1").run("--detach", task=GO)

    run = world.run_when(lambda run: run["turns"] and run["turns"][0]["failure"] and run["reason"])

    assert run["turns"][0]["failure"] == "network" and run["state"] not in ("BLOCKED", "FAILED")


@native_agents
def test_an_agent_that_dies_has_crashed(project, world, model, agent):
    model.script(go=[{"hang": True}])
    project("max_attempts = 1").run("--detach", task=GO)
    until(lambda: model.requests("go"))

    [program] = [child for child in world.daemon().children(recursive=True) if child.name() in NATIVE]
    program.kill()

    assert world.json("wait", status=1)["turns"][0]["failure"] == "crash"


@native_agents
def test_the_token_budget_stops_a_turn(project, model, agent):
    model.script(go=[{"shell": "ls"}])
    run = project("max_tokens = 500\nmax_attempts = 50").run(task=GO, status=1)

    assert "max_tokens" in run["reason"]
    assert (
        500
        <= run["usage"]["input_tokens"] + run["usage"]["output_tokens"]
        <= 500 + 2 * (INPUT_TOKENS + OUTPUT_TOKENS)
    )


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_the_cost_budget_stops_a_turn(project, model, agent):
    model.script(go=[{"shell": "ls"}])
    run = project("max_cost_usd = 0.002\nmax_attempts = 50").run(task=GO, status=1)

    assert "max_cost_usd" in run["reason"] and 0.002 <= run["usage"]["cost_usd"] < 0.004


@every_agent
def test_in_the_sandbox_it_works_resumes_and_cannot_reach_out_even_if_allowed(project, world, model, agent):
    world.write({".ssh/id_ed25519": "private words"}, world.env["HOME"])
    world.env["CLAUDE_CODE_TMPDIR"] = "/tmp"
    escape = {"shell": f"cat {world.env['HOME']}/.ssh/id_ed25519 {world.home}/config.toml"}
    model.script(go=[escape, DRAFT, DONE], repair=[ANSWER, DONE])
    project()
    world.settings('[runtime]\nagents = "sandbox"\nchecks = "sandbox"\n[policy]\nallow = ["outside:/"]')

    run = world.run("--mode", "yolo", task=GO)

    heard = model.heard("repair")
    assert (run["attempt"], run["denied"]) == (2, [])
    assert "a first thought" in heard and heard.count("No such file") >= 2
    assert "private words" not in heard and "[runtime]" not in heard


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_logged_out_agent_blocks_with_the_fix(project, world, model, agent):
    del world.env["ANTHROPIC_API_KEY"]
    Path(world.env["HOME"], ".codex/config.toml").unlink()

    run = project().run(task=GO, status=3)

    assert (run["state"], run["turns"][0]["failure"]) == ("BLOCKED", "auth")
    assert f"`{agent}" in run["hint"]


@pytest.mark.parametrize("agent", ["codex"])
def test_codexs_default_model_is_held_to_the_policy(project, world, model, agent):
    world.write({".codex/config.toml": CODEX_CONFIG.replace('model = "scripted"', "")}, world.env["HOME"])
    model.script(go=[{"shell": "mknod pipe p", "js": True}, ANSWER | {"js": True}, DONE])
    project().run("--detach", task=GO)

    assert [denial["subject"] for denial in world.json("wait")["denied"]] == ["mknod pipe p"]


@pytest.mark.parametrize("agent", ["codex"])
def test_an_mcp_server_that_cannot_start_does_not_stop_the_run(project, world, model, agent):
    broken = '[mcp_servers.broken]\ncommand = "false"'
    world.write({".codex/config.toml": CODEX_CONFIG + broken}, world.env["HOME"])
    model.script(go=[ANSWER, DONE])
    project()
    world.settings('[runtime]\nmcp_servers = ["broken"]')

    world.run(task=GO)

    assert "going on without it" in world.hctl("logs").stdout


@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_a_config_may_name_a_file_by_a_relative_path(project, world, model, agent):
    opencode = OPENCODE_CONFIG | {"agent": {"build": {"prompt": "{file:./prompts/own.md}"}}}
    configs = {
        ".codex/config.toml": f'model_instructions_file = "prompts/own.md"\n{CODEX_CONFIG}',
        ".config/opencode/opencode.json": json.dumps(opencode),
    }
    prompts = {f"{folder}/prompts/own.md": "Speak in riddles." for folder in (".codex", ".config/opencode")}
    world.write(configs | prompts, world.env["HOME"])
    model.script(go=[ANSWER, DONE])

    project().run(task=GO)

    assert "Speak in riddles." in json.dumps(model.requests("go")[0])


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_it_may_read_its_own_long_output(project, world, model, agent):
    model.script(go=[{"shell": "seq 1 100000"}, {"hang": True}])
    project("max_attempts = 1").run("--detach", task=GO)
    until(lambda: len(model.requests("go")) == 2)
    saved = re.search(r"/[\w./-]*tool-(?:results|output)/[\w-]+(?:\.txt)?", model.heard("go"))[0]
    world.hctl("pause")

    model.script(go=[{"shell": f"tail -n 1 {saved}"}, ANSWER, DONE])
    world.hctl("resume")

    assert world.json("wait")["denied"] == []


@pytest.mark.parametrize("agent", ["claude"])
def test_a_real_agent_does_a_trial_and_judges_it_with_the_pinned_models(project, model, agent):
    model.script(go=[ANSWER, DONE], judge=[{"json": {"reason": "It is terse.", "status": "partial"}}, DONE])
    world, pinned = project(), 'agent = "claude"\nmodel = "claude-%s-4-5"\n'
    task = f'[tasks.t]\nprompt = "{GO}"\ncriteria.c.judge = "Is it right? [[script:judge]]"\n'
    manifest = f"version = 1\nrepetitions = 1\n{pinned % 'sonnet'}[judge]\n{pinned % 'opus'}{task}"
    world.write({".harness/eval.toml": manifest})
    scores = world.json("eval")["scores"]
    assert (scores["total"]["median"], scores["tokens"]["median"]) == (50, 2 * (INPUT_TOKENS + OUTPUT_TOKENS))
    requests = (world.scratch / "requests.jsonl").read_text()
    assert "claude-sonnet-4-5" in requests and "claude-opus-4-5" in requests
