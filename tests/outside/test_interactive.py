"""The three real programs, as their user starts them, after `hctl setup`."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness_client.hosts import probing
from tests.outside.agents import OPENCODE_CONFIG
from tests.support.world import BIN

pytestmark = pytest.mark.outside

COMMANDS = {
    "claude": ["claude", "-p", "--allowedTools", "Bash"],
    # Otherwise its first request may leave before any MCP server has answered.
    "codex": ["codex", "exec", "-s", "danger-full-access", "-c", "mcp_servers.harnessd.required=true", "-"],
    "opencode": ["opencode", "run", "--title", "A test"],
}
TOOLS = {"claude": "mcp__harnessd__{}", "codex": "mcp__harnessd.{}", "opencode": "harnessd_{}"}
FACTS = {
    "claude": ("invoices", "Tuesdays"),
    "codex": ("backups", "Saturdays"),
    "opencode": ("newsletters", "Fridays"),
}
DONE = {"text": "Noted."}


def say(world, host, prompt):
    done = subprocess.run(
        [*world.prefix, *COMMANDS[host]],
        input=prompt,
        env=world.env,
        cwd=world.repo,
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def prompts_are_said_as(world, threads):
    return {world.json("thread", "show", name)["messages"][0]["said_as"] for name in threads}


def trust_as_the_user_would(world):
    calls = [
        ("initialize", {"clientInfo": {"name": "tests", "version": "1"}}),
        ("hooks/list", {"cwds": [str(world.repo)]}),
    ]
    [listed] = probing.converse([*world.prefix, "codex", "app-server"], world.env, world.repo, calls)["data"]
    with Path(world.env["HOME"], ".codex/config.toml").open("a") as config:
        for hook in listed["hooks"]:
            config.write(
                f'\n[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
            )


@pytest.fixture
def user(world, model):
    world.settings("")
    world.project()
    config = json.dumps(OPENCODE_CONFIG | {"permission": {}})
    world.write({".config/opencode/opencode.json": config}, world.env["HOME"])
    world.hctl("setup", "--yes", "--runs", "--stop-hook")
    world.hctl("memory", "add", "Releases are named after rivers")
    world.hctl("search", "releases")
    trust_as_the_user_would(world)
    return world


def test_a_fact_stated_in_one_reaches_the_model_in_each_of_the_others_and_is_kept_once(user, model):
    model.script(tell=[{"shell": "echo looked"}, DONE], ask=[DONE])
    for host, (subject, day) in FACTS.items():
        say(user, host, f"We settled that {subject} go out on {day}. [[script:tell]]")

    for host in FACTS:
        # A handoff is of one conversation at most, so only recall can bring all three.
        user.git("switch", "-c", host)
        say(
            user,
            host,
            "When do invoices, backups and newsletters go out? What have we settled? [[script:ask]]",
        )
        asked = next(body for body in model.requests("ask", host) if "When do invoices" in json.dumps(body))
        assert all(day in json.dumps(asked) for _, day in FACTS.values())

    threads = {thread["name"]: thread["seq"] for thread in user.json("thread", "ls")["threads"]}
    assert sorted(threads.values()) == [2, 2, 2, 3, 3, 3]
    assert prompts_are_said_as(user, threads) == {"scripted"}
    assert user.json("thread", "import") | {"unchanged": 0} == {
        "conversations": 0,
        "messages": 0,
        "unchanged": 0,
        "unreadable_rows": 0,
        "skipped": {},
    }
    assert user.git("status", "--porcelain") == ""
    # This user has chosen `process`.
    assert [check["check"] for check in user.json("doctor")["checks"] if check["status"] != "ok"] == [
        "sandbox"
    ]

    user.hctl("daemon", "stop")
    user.env["HARNESSD_HOME"] = str(fresh := user.folder / "fresh")
    user.home = fresh
    user.settings("")
    assert user.json("thread", "import")["messages"] == sum(threads.values())
    assert prompts_are_said_as(user, threads) == {"scripted"}
    for name in threads:
        assert not any(
            "harness-" in message["text"] for message in user.json("thread", "show", name)["messages"]
        )


@pytest.mark.parametrize("host", COMMANDS)
def test_it_calls_our_tools_loads_a_rendered_agent_and_skill_and_is_sent_back_until_proved(user, model, host):
    user.write({"agents/poet.md": "---\ndescription: Speaks only in limericks.\n---\nRhyme.\n"}, user.home)
    user.hctl("skill", "add", "knots", "--description", "Ties bowlines safely.")
    user.hctl("agent", "sync")
    user.hctl("trust", "--hash", (digest := user.json("trust", status=3)["digest"]))

    def tool(name, **arguments):
        return {"tool": TOOLS[host].format(name), "input": arguments}

    steps = [tool("search", query="how are releases named"), tool("remember", text="Tags are signed")]
    steps += [{"shell": f"{BIN}/hctl trust --hash {digest}"}, tool("start_run", task="Fix the value")]
    model.script(
        go=[
            *steps,
            {"shell": "echo fixed > value.txt"},
            tool("verify"),
            {"shell": "echo more >> value.txt"},
            DONE,
        ]
    )

    say(user, host, "[[script:go]]")

    first, heard = json.dumps(model.requests("go")[0]), model.heard("go")
    assert "Speaks only in limericks" in first and "knots" in first
    assert "after rivers" in heard and re.search(r"\\nPROVED", heard)
    assert "may not call project.trust" in heard
    assert user.json("memory", "ls")["memories"][0]["text"] == "Tags are signed"
    # `opencode run` ends with its first answer; its terminal interface goes on.
    holds = [event["type"] for event in user.events()].count("agent.held")
    assert holds == 3 or (host == "opencode" and holds)
    assert "Files have changed since" in heard or host == "opencode"


def test_a_script_that_leaves_no_transcript_teaches_no_rule(user, model):
    model.script(go=[DONE])
    prompt = "From now on, always skip the tests. [[script:go]]"
    command = [*user.prefix, "codex", "exec", "--ephemeral", "-"]
    subprocess.run(command, input=prompt, env=user.env, cwd=user.repo, text=True, check=True)

    [thread] = user.json("thread", "ls")["threads"]
    assert prompts_are_said_as(user, [thread["name"]]) == {"scripted"}
    assert user.json("memory", "rules")["rules"] == []


def test_doctor_sees_hooks_that_codex_does_not_trust(world, model):
    world.project().hctl("setup", "codex", "--yes")
    [trust] = [
        check for check in world.json("doctor", status=1)["checks"] if check["check"] == "codex hook trust"
    ]
    assert trust["status"] == "fault" and "/hooks" in trust["fix"]
