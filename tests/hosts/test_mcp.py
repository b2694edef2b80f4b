import json
from contextlib import asynccontextmanager

import mcp
import pytest

from harnessd.memory import tokens
from tests.support.world import BIN, World

pytestmark = pytest.mark.anyio

READING = {
    "search",
    "outline",
    "refs",
    "timeline",
    "get",
    "context",
    "runs",
    "evidence",
    "spec",
    "blockers",
    "resolve",
}


@asynccontextmanager
async def served(world, *flags):
    program = mcp.StdioServerParameters(
        command=str(BIN / "hctl"), args=["mcp", *flags], env=world.env, cwd=world.repo
    )
    async with mcp.Client(program) as client:

        async def call(tool, /, is_error=False, **arguments):
            result = await client.call_tool(tool, arguments)
            assert result.is_error == is_error, result
            return result.content[0].text

        yield (await client.list_tools()).tools, call


async def test_by_default_it_only_reads_this_project_and_its_replies_are_bounded(live, world):
    live.prompt("The exporter must stream. " + "It is long. " * 5000)
    world.agent("exit 0")
    run = world.run(status=1)
    other = World(world.folder / "other")
    other.env |= {"HARNESSD_HOME": str(world.home)}
    foreign = other.project().run()["id"]
    hidden = other.json("memory", "add", "The exporter of another project")["id"]

    async with served(world) as (tools, call):
        assert {tool.name for tool in tools} == READING and all(
            tool.annotations.read_only_hint for tool in tools
        )
        found = await call("search", query="exporter")
        assert "[claude:s1#1]" in found and "another project" not in found
        whole = await call("get", item="claude:s1#1")
        assert len(whole) < 13_000 and "offset=" in whole
        assert "uses make" in await call("context", task="Which tool does the build use? make?")
        assert run["id"] in await call("runs") and "NOT PROVED" in await call("evidence")
        assert f"[{run['id']}] FAILED" in await call("blockers")
        assert "trigger `debug`" in await call("resolve", kind="agent", task="debug the exporter")
        assert "`runs`" in await call("evidence", run=foreign, is_error=True)
        await call("get", item=hidden, is_error=True)
        await call("remember", text="Not offered", is_error=True)


@pytest.mark.thorough
async def test_the_allowed_groups_write_once_are_audited_and_all_tools_cost_under_2600_tokens(hooks, world):
    world.hctl("memory", "add", "Rounding is settled", "--topic", "rounding", "--protect")

    async with served(world, "--allow", "memory", "--allow", "runs") as (tools, call):
        assert {tool.name for tool in tools} - READING == {
            "remember",
            "edit_memory",
            "start_run",
            "save_artifact",
            "ask_user",
            "checkpoint",
            "verify",
        }
        listed = json.dumps(
            [{"name": t.name, "description": t.description, "input_schema": t.input_schema} for t in tools],
            separators=(",", ":"),
        )
        assert tokens.estimate(listed) < 2600
        assert await call("remember", text="Exports stream") == await call("remember", text="Exports stream")
        assert "another topic" in await call("remember", text="Mine now", topic="rounding", is_error=True)
        assert "hctl trust" in await call("start_run", task="Fix", is_error=True)
        world.hctl("trust", "--hash", world.json("trust", status=3)["digest"])
        assert await call("start_run", task="Fix") == await call("start_run", task="Fix")
        world.write({"value.txt": "nearly\n"})
        assert "harness/" in await call("checkpoint")
        assert "value is nearly" in await call("verify")
        world.write({"value.txt": "fixed\n"})
        assert "\nPROVED" in await call("verify")

    assert [memory["via"] for memory in world.json("memory", "ls")["memories"]] == ["mcp", "hctl"]
    audit = [event["payload"] for event in world.events() if event["type"] == "mcp.called"]
    assert len(audit) == 9 and audit[2]["outcome"] == "refused with FORBIDDEN"


@pytest.mark.thorough
async def test_an_attached_agent_follows_a_spec_and_asks_the_user(hooks, world):
    world.hctl("trust", "--hash", world.json("trust", status=3)["digest"])
    tied = [{"text": "It is fixed", "checks": ["tests"]}]

    async with served(world, "--allow", "runs") as (_, call):
        assert "Next: explore" in await call("start_run", task="Fix", workflow="sdd")
        assert "come first: proposal" in await call(
            "save_artifact", name="spec", text="Too early", is_error=True
        )
        assert "exploration" in await call("verify", is_error=True)
        for _ in range(2):
            assert "hctl answer" in await call(
                "ask_user", question="Which?", options=["A", "B"], recommended="b"
            )
        assert [question["recommended"] for question in world.json("answer", status=3)["questions"]] == ["B"]
        world.hctl("answer", "--recommended")
        assert "**Which?** B" in await call("spec", artifact="answers")

        for name in ("exploration", "proposal", "spec", "design"):
            await call("save_artifact", name=name, text=f"The {name}")
        await call("save_artifact", name="criteria", text=json.dumps(tied))
        await call("save_artifact", name="decisions", text="[]")
        assert "Consider splitting" in await call(
            "save_artifact", name="tasks", text="- {title: All, changed_lines: 999}"
        )
        await call("save_artifact", name="progress", text="Half of it: the easy half")
        assert "AC-1 is not_done" in await call("verify")
        weaker = json.dumps([{"id": "AC-9", "text": "Another", "checks": ["tests"]}])
        assert "only a person" in await call("save_artifact", name="criteria", text=weaker, is_error=True)
        world.write({"value.txt": "fixed\n"})
        assert "\nPROVED" in await call("verify")

        assert "tasks: stale" in await call("save_artifact", name="design", text="Another design")
        assert "NOT PROVED" in await call("evidence")


@pytest.mark.thorough
async def test_an_agents_memory_is_anchored_and_can_be_put_right(recall, world):
    world.write({"net.py": "def retry_budget():\n    return 5\n"})
    assert world.json("memory", "add", "Never break net.py", "--topic", "rule", "--protect")["about"] is None

    async with served(world, "--allow", "memory") as (_, call):
        saved = await call(
            "remember", text="retry_budget is 5", topic="retries", paths=["*.py"], expires="30d"
        )
        assert "about net.py:1-2, for *.py, until " in saved
        world.write({"net.py": "def retry_budget():\n    return 9\n"})
        found = await call("search", query="retry budget")
        assert 'topic "retries"' in found and "STALE" in found
        await call("edit_memory", item="retries", text="retry_budget is 9", reason="It was raised")
        found = await call("get", item="retries")
        assert "is 9" in found and "for *.py" in found and "STALE" not in found
        assert "no longer in use" in await call("edit_memory", item="retries", expires="now")
        assert "is 9" not in await call("search", query="retry budget")
        assert "protected" in await call("edit_memory", item="rule", expires="now", is_error=True)
        assert "`remember`" in await call("edit_memory", item="claude:s1#1", text="No", is_error=True)
        assert "30d" in await call("remember", text="Soon", expires="soon", is_error=True)

    assert len(world.json("memory", "history", "retries")["revisions"]) == 3
