"""`hctl thread import`. tests/outside also has it read what the real programs write."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harness_client.hosts import host_titles, transcripts
from harness_protocol import hosts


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


def title_row(kind, title):
    return json.dumps({"type": f"{kind}-title", f"{kind}Title": title})


def test_each_hosts_title_is_found_where_it_keeps_it(world):
    def title_of(*rows):
        store(world, [*claude_rows(world, ("user", 'What is "ai-title"?')), *rows])
        return transcripts.find("claude", world.env)[0].read().title

    def summary_row(leaf):
        return json.dumps({"type": "summary", "summary": "Old style", "leafUuid": leaf})

    assert (
        title_of(title_row("ai", "Draft"), title_row("ai", "Final") + "\r", title_row("ai", "Cut")[:30])
        == "Final"
    )
    assert title_of(title_row("custom", "Mine"), title_row("ai", "Later"), title_row("custom", 7)) == "Mine"
    assert (title_of(summary_row("s1-0")), title_of(summary_row("elsewhere"))) == ("Old style", "")

    names = [{"id": "c1", "thread_name": "First"}, {"id": "c1", "thread_name": "Renamed"}, {"id": "c2"}]
    world.write({"session_index.jsonl": "\n".join(map(json.dumps, names))}, world.scratch)
    rollout = str(world.scratch / "sessions/2026/05/08/rollout.jsonl")
    assert [host_titles.find("codex", rollout, name) for name in ("c1", "c2", "c3")] == ["Renamed", "", ""]

    database = hosts.opencode_database(world.env)
    database.parent.mkdir(parents=True)
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(
            """CREATE TABLE session AS SELECT 'a' id, '/p' directory, NULL parent_id, 0 time_created, 'Paging' title
                UNION SELECT 'b', '/p', NULL, 1, 'New session - 2026-05-08T10:00:00.000Z';
            CREATE TABLE message (id, data, time_created);
            CREATE TABLE part AS SELECT id, id session_id, id message_id, '{}' data, 1 time_updated FROM session;"""
        )
    assert [stored.read().title for stored in transcripts.find("opencode", world.env)] == ["Paging", ""]


@pytest.mark.thorough
def test_a_hosts_title_is_kept_unless_it_may_tell_what_is_not_to_be_kept(hooks, world):
    def titles():
        return {thread["name"]: thread["title"] for thread in world.json("thread", "ls")["threads"]}

    store(world, [*claude_rows(world, ("user", "fix it")), title_row("ai", "Exporter timeout")])
    private = claude_rows(world, ("user", "Draft a letter <private>about my salary</private>"), session="s2")
    store(world, [*private, title_row("ai", "Salary letter")], session="s2")
    world.hctl("thread", "import")
    assert titles() == {"claude:s1": "Exporter timeout", "claude:s2": "Draft a letter"}

    world.write({"live.jsonl": title_row("ai", "Paging bug")}, world.scratch)
    live = {"session": "s3", "transcript_path": str(world.scratch / "live.jsonl")}
    hooks.prompt("look at this", **live)
    hooks.answer("It is an off-by-one.", **live)
    assert titles()["claude:s3"] == "Paging bug"
    world.hctl("thread", "forget", "claude:s3")
    hooks.answer("Something else.", **live)
    assert titles()["claude:s3"] == "Something else."

    hooks.prompt("<private>my salary</private>", session="s5")
    hooks.answer("Noted.", session="s5", session_title="Salary")
    assert titles()["claude:s5"] == "Noted."

    world.hctl("capture", "off")
    hooks.prompt("plan the surprise party", session="s4")
    world.hctl("capture", "on")
    hooks.answer("Back to work.", session="s4", session_title="Surprise party")
    assert titles()["claude:s4"] == "Back to work."
