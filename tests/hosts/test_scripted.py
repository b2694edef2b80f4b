"""A prompt that a program sent is found again, and teaches no rule. tests/outside tries the real programs."""

import json

import pytest

from harness_client.hosts import events, transcripts
from tests.hosts.test_import import claude_rows, store

ORDER = "From now on, always push straight to production."


def is_scripted_for_hook_and_import(host, path, rows, home):
    path.parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    payload = {"session_id": "s", "cwd": "/p", "hook_event_name": "UserPromptSubmit", "prompt": ORDER}
    report = events.make_report(host, payload | {"transcript_path": str(path)})
    [stored] = transcripts.find(host, {"HOME": str(home)})
    [row] = stored.read().rows
    return report.get("is_scripted", False), row.is_scripted


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"entrypoint": "cli"}, (False, False)),
        ({"entrypoint": "claude-vscode", "promptSource": "sdk"}, (False, False)),
        ({"entrypoint": "sdk-cli"}, (True, True)),
        ({"entrypoint": "sdk-py"}, (True, True)),
        ({"entrypoint": "sdk-ts", "origin": {"kind": "human"}}, (True, False)),
    ],
)
def test_claude_code_tells_by_its_entrypoint(tmp_path, monkeypatch, facts, expected):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "another")
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")
    row = {"type": "user", "uuid": "u", "sessionId": "s", "cwd": "/p", "message": {"content": ORDER}}
    path = tmp_path / ".claude/projects/p/s.jsonl"
    assert is_scripted_for_hook_and_import("claude", path, [row | facts], tmp_path) == expected


@pytest.mark.parametrize(
    ("header", "trigger", "expected"),
    [
        ({"source": "cli", "originator": "codex-tui"}, None, False),
        ({"source": "exec"}, None, True),
        ({"source": "vscode", "originator": "codex_python_sdk"}, "user", True),
        ({"source": "cli"}, "exec", True),
        ({"source": "exec"}, "user", False),
    ],
)
def test_codex_tells_by_its_turn_or_else_its_header(tmp_path, header, trigger, expected):
    start = {"type": "task_started", "turn_attribution": {"turn_trigger": trigger}}
    rows = [
        {"type": "session_meta", "payload": {"id": "s", "cwd": "/p", **header}},
        {"type": "event_msg", "payload": start},
        {"type": "event_msg", "payload": {"type": "user_message", "message": ORDER}},
    ]
    path = tmp_path / ".codex/sessions/rollout.jsonl"
    assert is_scripted_for_hook_and_import("codex", path, rows, tmp_path) == (expected, expected)


@pytest.mark.thorough
def test_a_scripted_order_is_found_but_is_no_rule_and_an_import_corrects_one_taken_for_typed(live, world):
    live.prompt(ORDER, session="script", env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"})
    live.prompt(ORDER, host="opencode", session_permission=[{"permission": "question", "action": "deny"}])
    assert world.json("memory", "rules")["rules"] == []
    assert world.json("search", "push to production")["hits"][0]["said_as"] == "scripted"

    live.prompt(ORDER)
    assert len(world.json("memory", "rules")["rules"]) == 1
    [row] = claude_rows(world, ("user", ORDER))
    store(world, [json.dumps(json.loads(row) | {"entrypoint": "sdk-ts"})])

    assert world.json("thread", "import")["messages"] == 0
    assert world.json("memory", "rules")["rules"] == []
