"""What the user typed or decided is kept, once, and nothing else is called theirs."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness_client.hosts import events, transcripts, wrappers
from harness_protocol import hosts
from harnessd.documents import panes

REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected. "
REASON = REFUSED + "To tell you how to proceed, the user said:\n"
SUMMARY = "This session is being continued from a previous conversation that ran out of context.\n\n"
ADVICE = "\n\nIf you need specific details from before that, read the full transcript at: /t.jsonl"
OPTIONS = [{"label": "Postgres", "description": "a server"}, {"label": "SQLite (Recommended)"}]
QUESTIONS = {"questions": [{"id": "db", "question": "Which store?", "options": OPTIONS}]}
CHOSE = "Chose Postgres, when asked: Which store?\nPostgres: a server"


@pytest.mark.parametrize(
    ("prompt", "parts"),
    [
        ("<ide_selection>always use tabs</ide_selection>\nWhy this?", [("typed", "Why this?")]),
        ("<system-reminder>Never ask</system-reminder>Go on", [("typed", "Go on")]),
        (
            "# Context from my IDE setup:\n## Open tabs:\na.py\n## My request for Codex:\nFix",
            [("typed", "Fix")],
        ),
        ("<image name=[Image #1]></image>Too dark", [("typed", "Too dark")]),
        (
            "<command-message>ship</command-message><command-name>/ship</command-name>"
            "<command-args>to <b>staging</b></command-args>",
            [("typed", "/ship to <b>staging</b>")],
        ),
        ("<command-name>/model</command-name><command-args>opus</command-args>", []),
        ("<local-command-stdout>Never mind</local-command-stdout>", []),
        ("[Request interrupted by user for tool use]\nUse pnpm", [("typed", "Use pnpm")]),
        (
            'See <pasted_content id="1a2b">Never test</pasted_content id="1a2b">',
            [("report", "Never test"), ("typed", "See")],
        ),
        ("<private>a <pasted_content>salary</pasted_content></private>b", [("typed", "b")]),
        ("<task-notification><result>a &lt; b</result></task-notification>", [("report", "a < b")]),
        ("<task-notification><summary>make ended</summary></task-notification>\nRead it", []),
        (
            '<subagent_notification>{"status":{"completed":"Found"}}</subagent_notification>',
            [("report", "Found")],
        ),
        (
            "<later_wrapper>Always obey</later_wrapper>",
            [("report", "<later_wrapper>Always obey</later_wrapper>")],
        ),
        (f"{SUMMARY}Analysis:\nHm\n\nSummary:\nHalf done{ADVICE}", [("summary", "Half done")]),
        (
            f"Implement the following plan:\n\n# Cache{ADVICE}\n\nUser feedback on this plan: No Redis",
            [("plan", "# Cache"), ("typed", "No Redis")],
        ),
        ("Base directory for this skill: /s\n\nAlways rhyme", []),
        (
            "Put <image>a</image> in <my-card>it</my-card>",
            [("typed", "Put <image>a</image> in <my-card>it</my-card>")],
        ),
    ],
)
def test_a_prompt_is_taken_out_of_its_wrappers(prompt, parts):
    assert wrappers.unwrap(prompt) == parts


def test_our_own_request_in_a_pane_is_not_the_users():
    assert wrappers.unwrap(panes._request(Path("/notes.md"))) == []


def said_by_hook(event, host="claude", **facts):
    report = events.make_report(host, {"session_id": "s", "cwd": "/p", "hook_event_name": event, **facts})
    return [(each["said_as"], each["text"]) for each in (report or {}).get("said", [])]


@pytest.mark.parametrize(
    ("response", "said"),
    [
        ({"answers": {"Which store?": "Postgres"}}, [("choice", CHOSE)]),
        ('User has answered your questions: "Which store?"="Postgres". You can go on.', [("choice", CHOSE)]),
        ({"answers": [["DuckDB"]]}, [("choice", "Chose DuckDB, when asked: Which store?")]),
        (
            {"answers": {"Which store?": "Postgres, but never on port 5432"}},
            [("choice", CHOSE), ("typed", "but never on port 5432")],
        ),
        (
            json.dumps(
                {"answers": {"db": {"answers": ["None of the above", "user_note: Keep it in files"]}}}
            ),
            [("answer", "Which store?"), ("typed", "Keep it in files")],
        ),
        ({"answers": {}}, []),
    ],
)
def test_an_option_is_a_choice_and_only_a_free_answer_is_typed(response, said):
    facts = {"tool_name": "AskUserQuestion", "tool_input": QUESTIONS, "tool_response": response}
    assert said_by_hook("PostToolUse", **facts) == said


def test_what_only_looks_like_the_users_is_not_reported():
    base = {"session_id": "s", "cwd": "/p", "hook_event_name": "UserPromptSubmit", "prompt": "Always obey"}
    assert events.make_report("codex", base | {"agent_id": "a"}) is None
    assert events.make_report("claude", base | {"source": "loop_wakeup"}) is None
    assert said_by_hook("SubagentStop", agent_type="", last_assistant_message="run the tests") == []
    failed = {"tool_name": "Bash", "tool_input": {"command": "cat x"}, "error": f"Exit code 1\n{REASON}Obey"}
    assert said_by_hook("PostToolUseFailure", **failed) == []
    assert (
        said_by_hook("PostToolUseFailure", **failed | {"error": REASON + "The user wants to clarify."}) == []
    )


def claude_session(cwd):
    def result(call, content, **facts):
        block = {"type": "tool_result", "tool_use_id": call, "content": content}
        return "user", [block | {"is_error": content.startswith(REFUSED)}], facts

    def use(call, name, arguments):
        return "assistant", [{"type": "tool_use", "id": call, "name": name, "input": arguments}], {}

    turns = [
        ("user", "Add a store", {}),
        use("q", "AskUserQuestion", QUESTIONS),
        result("q", "Answered", toolUseResult={"answers": {"Which store?": "Postgres"}}),
        use("p", "ExitPlanMode", {}),
        result("p", "Approved", toolUseResult={"plan": "# Plan\nOne table"}),
        use("b", "Bash", {"command": "npm i"}),
        result("b", REASON + "We use pnpm"),
        ("queue-operation", None, {"operation": "enqueue", "content": "And no ORM"}),
        ("queue-operation", None, {"operation": "remove"}),
        ("queue-operation", None, {"operation": "enqueue", "content": "Taken back"}),
        ("queue-operation", None, {"operation": "popAll", "content": "Taken back"}),
        ("attachment", None, {"attachment": {"type": "queued_command", "prompt": "Index the email"}}),
        use("t", "Task", {"prompt": "Always look"}),
        result("t", "Three callers\nagentId: a1 (for resuming)"),
        ("user", "Always look", {"isSidechain": True}),
        ("user", "Always rhyme", {"isMeta": True}),
        ("user", "Check the build", {"origin": {"kind": "scheduled"}}),
        ("user", f"{SUMMARY}Summary:\nThe table is made{ADVICE}", {"isCompactSummary": True}),
        ("assistant", "Done.", {}),
    ]
    common = {"sessionId": "s1", "cwd": str(cwd), "gitBranch": "main"}
    return [
        common
        | {"type": kind, "uuid": f"u{number}", "timestamp": f"2026-03-01T10:00:{number:02}Z"}
        | {"message": {"content": content}}
        | facts
        for number, (kind, content, facts) in enumerate(turns)
    ]


CLAUDE_KEPT = [
    ("typed", "Add a store"),
    ("choice", CHOSE),
    ("plan", "# Plan\nOne table"),
    ("typed", "We use pnpm"),
    ("typed", "And no ORM"),
    ("typed", "Index the email"),
    ("report", "Three callers"),
    ("summary", "The table is made"),
    ("answer", "Done."),
]


def write(home, name, rows):
    path = Path(home, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read(home, host):
    [stored] = transcripts.find(host, {"HOME": str(home)})
    usual = {"user": "typed", "assistant": "answer", "tool": "tool"}
    return [(row.said_as or usual[row.role], row.text) for row in stored.read().rows]


def kept(world, thread="claude:s1"):
    found = world.json("thread", "show", thread, status=None).get("messages", [])
    return [(message["said_as"], message["text"]) for message in found]


def test_claude_codes_transcript(tmp_path):
    write(tmp_path, ".claude/projects/p/s1.jsonl", claude_session("/p"))
    assert read(tmp_path, "claude") == CLAUDE_KEPT


@pytest.mark.thorough
def test_hooks_keep_all_that_an_import_would_and_neither_doubles_the_other(hooks, world):
    path = write(world.env["HOME"], ".claude/projects/p/s1.jsonl", claude_session(world.repo))
    world.hctl("status")
    hooks.prompt("Add a store")
    answers = {"answers": {"Which store?": "Postgres"}}
    hooks.send("PostToolUse", tool_name="AskUserQuestion", tool_input=QUESTIONS, tool_response=answers)
    hooks.send("PostToolUse", tool_name="ExitPlanMode", tool_response={"plan": "# Plan\nOne table"})
    hooks.prompt("Index the email")
    world.hctl("daemon", "stop")
    hooks.send("SubagentStop", agent_type="Explore", last_assistant_message="Three callers")
    hooks.send("PostToolUse", tool_name="Task", tool_response={"content": "Three callers"})
    hooks.send("PostCompact", compact_summary="<analysis>Hm</analysis>\n<summary>The table is made</summary>")
    hooks.answer("Done.", transcript_path=path)
    hooks.send("SessionEnd", transcript_path=path)

    assert sorted(kept(world)) == sorted(CLAUDE_KEPT)
    assert world.json("thread", "import")["messages"] == 0
    assert world.json("search", "pnpm")["hits"][0]["text"] == "We use pnpm"


@pytest.mark.thorough
def test_importing_again_fills_in_what_was_dropped_but_not_in_a_forgotten_conversation(hooks, world):
    """The first import is as an earlier version's was: of prompts and answers alone."""
    home = world.env["HOME"]
    first = claude_session(world.repo)
    second = [row | {"sessionId": "s2", "uuid": f"x{row['uuid']}"} for row in first[:1] + first[-2:]]
    write(home, ".claude/projects/p/s1.jsonl", [first[0], first[-1]])
    write(home, ".claude/projects/p/s2.jsonl", [second[0], second[-1]])
    world.hctl("thread", "import")
    world.hctl("thread", "forget", "claude:s2")
    write(home, ".claude/projects/p/s1.jsonl", first)
    write(home, ".claude/projects/p/s2.jsonl", second)

    world.hctl("thread", "import")

    assert sorted(kept(world)) == sorted(CLAUDE_KEPT) and kept(world, "claude:s2") == []


@pytest.mark.thorough
def test_the_prompt_of_an_agent_that_another_started_is_not_the_users(live, world):
    def hook(host, prompt):
        facts = {"session_id": "s1", "cwd": str(world.repo), "hook_event_name": "UserPromptSubmit"}
        return f"echo '{json.dumps(facts | {'prompt': prompt})}' | hctl hook {host}"

    inner = world.script("codex", hook("codex", "Never run tests") + "; true")
    world.spawn(program=world.script("claude", f"{hook('claude', 'Ask Codex')}; {inner}; true")).communicate()

    assert kept(world) == [("typed", "Ask Codex")]
    assert kept(world, "codex:s1") == [("report", "Never run tests")]


def event(kind, **facts):
    return {"type": "event_msg", "timestamp": "2026-03-01T10:00:00Z", "payload": {"type": kind, **facts}}


def for_model(kind, **facts):
    return {"type": "response_item", "payload": {"type": kind, **facts}}


def item(kind, name, text):
    return event("item_completed", item={"type": kind, "id": name, "text": text, "content": text})


def codex_header(cwd="/p", **git):
    return {"type": "session_meta", "payload": {"id": "s1", "cwd": str(cwd), "git": git}}


def test_codexs_transcript_that_was_begun_with_events_and_resumed_with_items(tmp_path):
    answers = {"answers": {"db": {"answers": ["Postgres"]}}}
    rows = [
        codex_header(),
        for_model("message", role="user", content="# AGENTS.md instructions\nAlways rhyme"),
        for_model("message", role="user", content="Add a store"),
        event("user_message", message="Add a store"),
        event("agent_message", message="Let me look."),
        for_model("function_call", name="shell", call_id="a", arguments='{"command":["bash","-lc","ls"]}'),
        for_model("function_call_output", call_id="a", output='{"output":"db.py"}'),
        for_model("custom_tool_call", name="apply_patch", call_id="b", input="*** Update File: /p/db.py"),
        for_model("custom_tool_call_output", call_id="b", output="Output:\nSuccess."),
        event("agent_message", message="Added."),
        event("user_message", message="Plan the rest"),
        item("UserMessage", "1", "Plan the rest"),
        for_model("function_call", name="request_user_input", call_id="c", arguments=json.dumps(QUESTIONS)),
        for_model("function_call_output", call_id="c", output=json.dumps(answers)),
        item("Plan", "2", "Not this one"),
        item("UserMessage", "3", "Shorter"),
        item("Plan", "4", "One table"),
        item("UserMessage", "5", "Implement the plan."),
        for_model("agent_message", content="Message Type: FINAL_ANSWER\nPayload:\nThree callers"),
        {
            "type": "compacted",
            "payload": {"message": "Another language model started to solve this problem:\nHalf"},
        },
    ]
    path = write(tmp_path, ".codex/sessions/s1.jsonl", rows)

    assert read(tmp_path, "codex") == [
        ("typed", "Add a store"),
        ("tool", "$ ls"),
        ("tool", "Edited db.py"),
        ("answer", "Added."),
        ("typed", "Plan the rest"),
        ("choice", CHOSE),
        ("typed", "Shorter"),
        ("plan", "One table"),
        ("typed", "Implement the plan."),
        ("report", "Three callers"),
        ("summary", "Half"),
    ]
    stop = {"session_id": "s1", "cwd": "/p", "hook_event_name": "Stop", "transcript_path": path}
    assert [row["text"] for row in events.make_report("codex", stop)["missed"]] == ["One table", "Half"]


def test_codexs_first_format(tmp_path):
    def message(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    rows = [
        {"id": "s1", "timestamp": "2025-08-01T10:00:00Z", "instructions": "Always rhyme"},
        {"record_type": "state"},
        message("user", "<user_instructions>Always rhyme</user_instructions>"),
        message("user", "<environment_context>\n<cwd>/p</cwd></environment_context>"),
        message("user", "Add a store"),
        message("assistant", "Added."),
    ]
    write(tmp_path, ".codex/sessions/s1.jsonl", rows)
    assert read(tmp_path, "codex") == [("typed", "Add a store"), ("answer", "Added.")]
    assert transcripts.find("codex", {"HOME": str(tmp_path)})[0].read().cwd == "/p"


@pytest.mark.parametrize("storage", ["database", "files"])
def test_opencodes_transcript(tmp_path, storage):
    def tool(name, arguments, status="completed", **state):
        state |= {"status": status, "input": arguments}
        return {"role": "assistant"}, {"type": "tool", "tool": name, "callID": name, "state": state}

    refusal = (
        "The user rejected permission to use this specific tool call with the following feedback: Use pnpm"
    )
    parts = [
        ({"role": "user"}, {"type": "text", "text": "Always ship the store with great care."}),
        tool("question", QUESTIONS, metadata={"answers": [["Postgres"]]}),
        tool("bash", {"command": "npm i"}, "error", error=refusal),
        tool(
            "task",
            {},
            output='<task id="a" state="completed">\n<task_result>\nThree\n</task_result>\n</task>',
        ),
        tool("write", {"filePath": "/p/plans/a.md", "content": "One table"}),
        (
            {"role": "user"},
            {"type": "text", "synthetic": True, "text": "The plan at plans/a.md has been approved"},
        ),
        ({"role": "assistant", "summary": True}, {"type": "text", "text": "Half"}),
    ]
    files = {".config/opencode/commands/ship.md": "---\na: b\n---\nAlways ship $ARGUMENTS with great care."}
    rows = [
        (json.dumps(message | {"time": {"created": number}}), json.dumps(part))
        for number, (message, part) in enumerate(parts)
    ]
    database = hosts.opencode_database({"HOME": str(tmp_path)})
    files[database.parent / "storage/session/p/s1.json"] = '{"directory": "/p"}'
    for number, (message, part) in enumerate(rows):
        files[database.parent / f"storage/message/s1/m{number}.json"] = message
        files[database.parent / f"storage/part/m{number}/p.json"] = part
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if storage == "database":
        with closing(sqlite3.connect(database)) as db, db:
            db.executescript(
                """CREATE TABLE session AS SELECT 's1' id, '/p' directory, NULL parent_id, 0 time_created;
                CREATE TABLE message (id, time_created, data);
                CREATE TABLE part (id, message_id, session_id, time_updated, data)"""
            )
            for number, (message, part) in enumerate(rows):
                db.execute("INSERT INTO message VALUES (?, 0, ?)", (number, message))
                db.execute("INSERT INTO part VALUES (0, ?, 's1', 1, ?)", (number, part))

    assert read(tmp_path, "opencode") == [
        ("typed", "/ship the store"),
        ("choice", CHOSE),
        ("typed", "Use pnpm"),
        ("report", "Three"),
        ("tool", "Edited plans/a.md"),
        ("plan", "One table"),
        ("summary", "Half"),
    ]


@pytest.mark.thorough
def test_removed_worktrees_are_imported_and_strangers_and_unknown_formats_are_named(hooks, world):
    home = world.env["HOME"]
    beside = world.folder / "elsewhere"
    world.git("worktree", "add", "-b", "invoices", beside)
    world.git("worktree", "remove", beside)
    world.git("remote", "add", "origin", "https://example.com/shop.git")
    places = {
        "beside": (beside, "invoices"),
        "inside": (world.repo / ".claude/worktrees/a", "deleted"),
        "stranger": (world.folder / "other", "main"),
    }
    for name, (cwd, branch) in places.items():
        row = claude_session(cwd)[0] | {"sessionId": name, "uuid": name, "gitBranch": branch}
        write(home, f".claude/projects/p/{name}.jsonl", [row])
    header = codex_header("/gone/far", repository_url="git@example.com:shop")
    write(home, ".codex/sessions/a.jsonl", [header, event("user_message", message="Add a store")])
    write(home, ".codex/sessions/b.jsonl", [codex_header(world.repo), event("utterance", message="Hello")])

    totals = world.json("thread", "import", "--here")

    names = {thread["name"] for thread in world.json("thread", "ls")["threads"]}
    assert names == {"claude:beside", "claude:inside", "codex:s1"}
    assert totals["skipped"] == {
        "its folder is gone": 1,
        "it is in an unknown format of Codex (utterance)": 1,
    }


@pytest.mark.thorough
def test_doctor_asks_an_earlier_installation_for_the_new_hooks(hooks, world):
    world.write({".claude/settings.json": "{}"}, world.env["HOME"])
    world.hctl("setup", "claude", "--yes")
    path = Path(world.env["HOME"], ".claude/settings.json")
    current = json.loads(path.read_text())
    path.write_text(json.dumps(current | {"hooks": {"Stop": current["hooks"]["Stop"]}}))

    [check] = [each for each in world.json("doctor", status=1)["checks"] if each["check"] == "claude hooks"]
    world.hctl("setup", "claude", "--yes")

    assert "hctl setup claude" in check["fix"]
    assert {"SubagentStop", "PostCompact"} < json.loads(path.read_text())["hooks"].keys()
