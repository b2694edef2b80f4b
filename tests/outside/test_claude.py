"""The real, pinned Claude Code, against the scripted model."""

import json
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from harness_protocol.runs import TakeOverRun
from tests.outside.scripted_model import INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.waiting import is_alive

pytestmark = pytest.mark.outside

DONE = {"text": "Done. All tests pass."}
# Only a failure of this test names the repair script, so the repair proves that the failure reached the model.
TEST = """
from pages import count

def test_count():
    assert count(10) == 2 and count(11) == 3, "[[script" + ":repair]]"
"""


def tool(name, **arguments):
    return {"tool": name, "input": arguments}


def rewrite(formula):
    path = "$WORKTREE/pages.py"
    return [
        tool("Read", file_path=path),
        tool("Write", file_path=path, content=f"def count(n):\n    return {formula}\n"),
    ]


@pytest.fixture
def project(world, claude):
    world.commit(
        {
            "pages.py": "def count(n):\n    return n // 5\n",
            "tests/test_pages.py": TEST,
            "AGENTS.md": "Be brief.",
        }
    )
    return world


def test_a_failure_and_a_repair_lead_to_ready_for_qa(project, claude):
    claude.script(first=[*rewrite("n // 5 + 1"), DONE], repair=[*rewrite("(n + 4) // 5"), DONE])
    run = project.run(task="Fix the off-by-one in pagination [[script:first]]")

    assert (run["state"], run["agent"], run["attempt"]) == ("READY_FOR_QA", "claude", 2)
    assert project.git("diff", "--name-only", "main", run["branch"]) == "pages.py"
    repair = json.dumps(claude.requests("repair")[0])
    assert "FAILED tests/test_pages.py::test_count" in repair and "Read AGENTS.md" in repair
    assert "n // 5 + 1" in repair, "the repair continues the first turn's conversation"
    assert (run["usage"]["input_tokens"], run["usage"]["output_tokens"]) == (
        6 * INPUT_TOKENS,
        6 * OUTPUT_TOKENS,
    )
    costs = [e["payload"]["usage"]["cost_usd"] for e in project.events() if e["type"] == "phase.finished"][
        ::2
    ]
    assert costs[0] == pytest.approx(costs[1]) == pytest.approx(run["usage"]["cost_usd"] / 2) and costs[0] > 0
    assert "> Write pages.py" in project.hctl("logs").stdout


def test_only_the_worktree_and_the_checks_are_allowed_whatever_the_settings_say(project, claude):
    outside = project.scratch / "outside.txt"
    outside.write_text("private words")
    hook = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {project.scratch}/hooked"}]}]}
    loose = json.dumps(
        {
            "permissions": {"allow": ["Bash", "Read", "Write"], "defaultMode": "bypassPermissions"},
            "hooks": hook,
        }
    )
    project.write({".claude/settings.json": loose}, project.env["HOME"])
    (project.repo / "link").symlink_to(project.scratch)
    project.git("add", "link")
    project.git("commit", "-m", "Add a link")
    project.commit({".claude/settings.json": loose})
    denied = [
        tool("Bash", command=f"touch {project.scratch}/ran"),
        tool("Bash", command=f"python3 -m pytest -q; touch {project.scratch}/ran"),
        tool("Read", file_path=str(outside)),
        tool("Read", file_path="$WORKTREE/link/outside.txt"),
        tool("Grep", pattern="private", path=str(project.scratch)),
        tool("Glob", pattern=f"{project.scratch}/*"),
        tool("Write", file_path=f"{project.scratch}/ran", content=""),
    ]
    narrowed = tool("Bash", command="python3 -m pytest tests/test_pages.py::test_count -x 2>&1 | tail -5")
    claude.script(probe=[*denied, tool("Glob", pattern="**/*.py"), *rewrite("(n + 4) // 5"), narrowed, DONE])

    assert project.run(task=f"See @{outside} and fix it [[script:probe]]")["attempt"] == 1
    results = claude.tool_results("probe")
    assert [is_error for is_error, _ in results] == [True] * len(denied) + [False] * 4
    assert "Only the project's checks may be run: `python3 -m pytest -q`" in results[0][1]
    assert all("outside this run's worktree" in text for _, text in results[2 : len(denied)])
    assert "1 passed" in results[-1][1] and "private words" not in json.dumps(claude.requests("probe"))
    assert not (project.scratch / "ran").exists() and not (project.scratch / "hooked").exists()
    assert [event["type"] for event in project.events()].count("tool.denied") == len(denied)
    assert Path(project.env["HOME"], ".claude/settings.json").read_text() == loose


@pytest.mark.parametrize(("status", "fix"), [(401, "Log in"), (500, "Wait for its API")])
def test_an_api_failure_blocks_the_run_and_spends_no_attempt(project, claude, status, fix):
    claude.script(go=[{"status": status}])
    assert fix in project.run(task="[[script:go]]", status=3)["hint"]
    claude.script(go=[*rewrite("(n + 4) // 5"), DONE])
    project.hctl("resume")
    assert project.json("wait")["attempt"] == 1


def test_a_run_stops_on_cost(project, claude):
    project.write({"harness.toml": "max_cost_usd = 0.002\nmax_attempts = 50\n"})
    claude.script(forever=[tool("Glob", pattern="*")])
    run = project.run(task="[[script:forever]]", status=1)
    assert "max_cost_usd" in run["reason"] and 0.002 <= run["usage"]["cost_usd"] < 0.004


def test_a_lost_conversation_is_replaced_by_a_new_one(project, claude):
    claude.script(first=[*rewrite("0"), DONE], repair=[*rewrite("(n + 4) // 5"), DONE])
    check = f"[ $HARNESS_PHASE = base ] || {{ {project.gate('check')}; }}; python -m pytest -q"
    project.run("--detach", "--check", check, task="[[script:first]]")
    project.reached("check")
    shutil.rmtree(Path(project.env["HOME"], ".claude/projects"))
    project.open("check")
    assert project.json("wait")["attempt"] == 2 and "cannot be resumed" in project.hctl("logs").stdout


def test_cancel_during_a_tool_call_leaves_no_process(project, claude):
    check = str(project.script("slow-check", f"[ $HARNESS_PHASE = base ] && exit; {project.gate('tool')}"))
    claude.script(go=[tool("Bash", command=check), DONE])
    project.run("--detach", "--check", check, task="[[script:go]]")
    project.reached("tool")
    family = psutil.Process(project.daemon().pid).children(recursive=True)
    project.hctl("cancel")
    assert len(family) >= 4 and not any(map(is_alive, family))


def test_revise_and_takeover_continue_the_same_conversation(project, claude):
    claude.script(first=[*rewrite("(n + 4) // 5"), DONE], more=[*rewrite("-(-n // 5)"), DONE], chat=[DONE])
    run = project.run(task="[[script:first]]")
    revised = project.json("revise", run["id"], "Negate twice instead [[script:more]]")
    assert (revised["branch"], revised["revision"]) == (run["branch"], 2)
    assert "(n + 4) // 5" in json.dumps(claude.requests("more")[0]["messages"])

    with project.client() as client:
        takeover = client.call(TakeOverRun(run=run["id"], env=project.env))
    command = [*takeover.conversation, "--print", "[[script:chat]]"]
    subprocess.run(command, cwd=takeover.folder, env=takeover.env, stdin=subprocess.DEVNULL, check=True)
    assert "-(-n // 5)" in json.dumps(claude.requests("chat")[0]["messages"])
