"""`hctl thread import`. tests/outside also has it read what the real programs write."""

import json
from datetime import UTC, datetime
from pathlib import Path


def claude_rows(world, *contents, session="s1"):
    return [
        json.dumps(
            {
                "type": role,
                "uuid": f"{session}-{number}",
                "sessionId": session,
                "cwd": str(world.repo),
                "gitBranch": "main",
                "timestamp": f"2026-03-01T10:00:{number:02}Z",
                "message": {"role": role, "content": content},
            }
        )
        for number, (role, content) in enumerate(contents)
    ]


def store(world, rows, session="s1"):
    world.write({f".claude/projects/p/{session}.jsonl": "\n".join(rows)}, world.env["HOME"])


def test_import_tolerates_odd_rows_takes_only_what_is_new_and_skips_our_own_context(hooks, world):
    rows = claude_rows(
        world,
        (
            "user",
            "Fix the exporter <harness-context>recalled words</harness-context><private>salary</private>",
        ),
        ("assistant", [{"type": "text", "text": "Let me look."}]),
        ("assistant", [{"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "make"}}]),
        ("user", [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]),
        ("assistant", [{"type": "text", "text": "Fixed."}]),
        ("user", "<command-name>/model</command-name>"),
        ("user", "Thanks"),
    )
    store(world, ["\ufeff" + rows[0] + "\r", '{"type": "later"}', "[]", "", *rows[1:-1], rows[-1][:40]])

    done = world.hctl("thread", "import", "--json")

    assert json.loads(done.stdout)["unreadable_rows"] == 2 and "Reading conversation 1 of 1" in done.stderr
    assert hooks.texts() == ["Fix the exporter", "$ make\nok", "Fixed."]
    assert world.json("thread", "import")["unchanged"] == 1
    store(world, rows)
    assert world.json("thread", "import")["messages"] == 1
    assert "Fixed." in hooks.start(host="codex", session="first"), "the first conversation already has a past"


def test_import_neither_doubles_what_hooks_captured_nor_brings_back_what_was_forgotten(hooks, world):
    world.hctl("status")
    hooks.prompt("yes")
    hooks.answer("Done.")
    said = [("user", "yes"), ("assistant", "Done."), ("user", "yes")]
    store(world, claude_rows(world, *said))
    world.hctl("thread", "import")
    assert hooks.texts() == ["yes", "Done.", "yes"]

    world.hctl("thread", "forget", "claude:s1")
    store(world, claude_rows(world, *said, ("assistant", "New.")))
    world.hctl("thread", "import")
    assert hooks.texts() == ["New."]


def test_neither_a_fork_nor_a_later_import_brings_in_what_was_forgotten_or_said_with_capture_off(
    hooks, world
):
    def said_now(number, text):
        row = json.loads(claude_rows(world, ("user", text))[0])
        return row | {"uuid": str(number), "timestamp": datetime.now(UTC).isoformat()}

    world.hctl("status")
    hooks.prompt("To be forgotten")
    rows = [said_now(1, "To be forgotten")]
    world.hctl("thread", "forget", "claude:s1")
    world.hctl("capture", "off")
    rows.append(said_now(2, "Off the record"))
    world.hctl("capture", "on")
    store(world, [json.dumps(row | {"sessionId": "fork"}) for row in (*rows, said_now(3, "New"))], "fork")

    world.hctl("thread", "import")

    assert hooks.texts("claude:fork") == ["New"]


def test_import_says_what_it_skips(hooks, world):
    store(world, claude_rows(world, ("user", "Hello")))
    store(
        world,
        [claude_rows(world, ("user", "Hello"), session="s2")[0].replace(str(world.repo), "/gone")],
        "s2",
    )
    database = Path(world.env["HOME"], ".local/share/opencode/opencode.db")
    world.write({database.name: "not a database, but long enough to be looked at"}, database.parent)
    world.hctl("capture", "off")

    account = world.json("thread", "import")

    assert account["messages"] == 0 and len(account["skipped"]) == 3
    world.hctl("capture", "on")
    assert world.json("thread", "import", "claude")["messages"] == 1
