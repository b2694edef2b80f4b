"""What is particular to the real, pinned Claude Code."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness_protocol.runs import TakeOverRun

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
def project(world, model):
    world.commit(
        {
            "pages.py": "def count(n):\n    return n // 5\n",
            "tests/test_pages.py": TEST,
            "AGENTS.md": "Be brief.",
            "harness.toml": "judge = false\n",
        }
    )
    return world


def tool_results(model, script):
    """As (is an error, text)."""
    contents = (message["content"] for message in model.requests(script)[-1]["messages"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return [
        (part.get("is_error", False), str(part["content"])) for part in parts if part["type"] == "tool_result"
    ]


def test_each_of_its_tools_is_put_to_the_policy(project, model):
    outside = project.scratch / "outside.txt"
    outside.write_text("private words")
    (project.repo / "link").symlink_to(project.scratch)
    project.git("add", "link")
    project.git("commit", "-m", "Add a link")
    project.settings('[policy]\ndeny = ["outside", "network"]')
    denied = [
        tool("Read", file_path=str(outside)),
        tool("Read", file_path="$WORKTREE/link/outside.txt"),
        tool("Grep", pattern="private", path=str(project.scratch)),
        tool("Glob", pattern=f"{project.scratch}/*"),
        tool("WebFetch", url="http://localhost:1/", prompt="Read it"),
    ]
    narrowed = tool("Bash", command="python3 -m pytest tests/test_pages.py::test_count -x 2>&1 | tail -5")
    model.script(probe=[*denied, tool("Glob", pattern="**/*.py"), *rewrite("(n + 4) // 5"), narrowed, DONE])

    assert project.run(task=f"See @{outside} and fix it [[script:probe]]")["attempt"] == 1
    results = tool_results(model, "probe")
    assert [is_error for is_error, _ in results] == [True] * len(denied) + [False] * 4
    assert all("You may not" in text for _, text in results[: len(denied)])
    assert "1 passed" in results[-1][1] and "private words" not in model.heard("probe")
    assert "> Write pages.py" in project.hctl("logs").stdout


def test_a_lost_conversation_is_replaced_by_a_new_one(project, model):
    model.script(first=[*rewrite("0"), DONE], repair=[*rewrite("(n + 4) // 5"), DONE])
    check = f"[ $HARNESS_PHASE = base ] || {{ {project.gate('check')}; }}; python -m pytest -q"
    project.run("--detach", "--check", check, task="[[script:first]]")
    project.reached("check")
    shutil.rmtree(Path(project.env["HOME"], ".claude/projects"))
    project.open("check")
    assert project.json("wait")["attempt"] == 2 and "cannot be resumed" in project.hctl("logs").stdout


def test_revise_and_takeover_continue_the_same_conversation(project, model):
    model.script(first=[*rewrite("(n + 4) // 5"), DONE], more=[*rewrite("-(-n // 5)"), DONE], chat=[DONE])
    run = project.run(task="[[script:first]]")
    revised = project.json("revise", run["id"], "Negate twice instead [[script:more]]")
    assert (revised["branch"], revised["revision"]) == (run["branch"], 2)
    assert "(n + 4) // 5" in json.dumps(model.requests("more")[0]["messages"])

    with project.client() as client:
        takeover = client.call(TakeOverRun(run=run["id"], env=project.env))
    command = [*project.prefix, *takeover.conversation, "--print", "[[script:chat]]"]
    subprocess.run(command, cwd=takeover.folder, env=takeover.env, stdin=subprocess.DEVNULL, check=True)
    assert "-(-n // 5)" in json.dumps(model.requests("chat")[0]["messages"])
