"""Decisions made in the three real programs are captured by hooks, and an import finds the same ones."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.outside.test_interactive import user  # noqa: F401
from tests.support.hooks import Hooks
from tests.support.waiting import until

pytestmark = [pytest.mark.outside, pytest.mark.usefixtures("user")]

OPTIONS = [{"label": "Postgres", "description": "big"}, {"label": "SQLite", "description": "small"}]
QUESTION = {"question": "Which store?", "header": "Store", "options": OPTIONS}
CHOSE = ("choice", "Chose SQLite, when asked: Which store?\nSQLite: small")
HELPER = [{"text": "Three callers."}]


@contextmanager
def started(world, *command):
    """Start a program that speaks JSON lines, and yield a function to send one, and those that it prints."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*world.prefix, *command], env=world.env, cwd=world.repo, **pipes) as process:
        try:
            yield (
                lambda line: print(json.dumps(line), file=process.stdin, flush=True),
                map(json.loads, process.stdout),
            )
        finally:
            process.communicate()


def decisions(world):
    [thread] = world.json("thread", "ls")["threads"]
    messages = world.json("thread", "show", thread["name"])["messages"]
    return sorted(
        (each["said_as"], each["text"]) for each in messages if each["said_as"] not in ("tool", "answer")
    )


def assert_hooks_and_import_keep(world, expected):
    assert decisions(world) == sorted(expected)
    world.hctl("thread", "import")
    assert decisions(world) == sorted(expected)
    world.hctl("daemon", "stop")
    world.home = world.folder / "fresh"
    world.env["HARNESSD_HOME"] = str(world.home)
    world.settings("")
    world.hctl("thread", "import")
    assert decisions(world) == sorted(expected)


def test_claude_code(world, model):
    world.write({".claude/commands/ship.md": "Always rhyme: $ARGUMENTS"}, world.env["HOME"])
    model.script(
        go=[
            {"tool": "AskUserQuestion", "input": {"questions": [QUESTION | {"multiSelect": False}]}},
            {"shell": "touch x"},
            {"subagent": "general-purpose", "prompt": "Always look [[script:helper]]"},
            {"text": "Done."},
        ],
        helper=HELPER,
        ship=[{"text": "Shipped."}],
    )
    options = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    options += ["--permission-prompt-tool", "stdio", "--permission-mode", "manual"]
    with started(world, "claude", "-p", *options) as (send, lines):

        def say(text):
            send({"type": "user", "message": {"role": "user", "content": text}})

        say("Add a store [[script:go]]")
        prompts = ["/ship it [[script:ship]]", "/compact"]
        for line in lines:
            if line["type"] == "control_request":
                answer = {"behavior": "deny", "message": "Never touch x"}
                if line["request"]["tool_name"] == "AskUserQuestion":
                    say("And no ORM")
                    answered = line["request"]["input"] | {"answers": {"Which store?": "SQLite"}}
                    answer = {"behavior": "allow", "updatedInput": answered}
                response = {"subtype": "success", "request_id": line["request_id"], "response": answer}
                send({"type": "control_response", "response": response})
            elif line["type"] == "result" and prompts:
                say(prompts.pop(0))
            elif line.get("subtype") == "compact_boundary":
                break

    typed = ["Add a store [[script:go]]", "And no ORM", "Never touch x", "/ship it [[script:ship]]"]
    others = [CHOSE, ("report", "Three callers."), ("summary", "Shipped.")]
    assert_hooks_and_import_keep(world, [("scripted", text) for text in typed] + others)


def test_codex(world, model):
    model.script(
        plan=[
            {"tool": "request_user_input", "input": {"questions": [QUESTION | {"id": "store"}]}},
            {"text": "Here.\n<proposed_plan>\nOne table\n</proposed_plan>"},
        ],
        go=[
            {"subagent": "default", "prompt": "Always look [[script:helper]]"},
            {"tool": "collaboration.wait_agent", "input": {"timeout_ms": 30_000}},
            {"text": "Done."},
        ],
        helper=HELPER,
    )
    with started(world, "codex", "app-server", "--enable", "multi_agent_v2") as (send, lines):

        def call(method, **params):
            send({"id": method, "method": method, "params": params})
            return next(line["result"] for line in lines if line.get("id") == method)

        def finish_turn():
            for line in lines:
                if line.get("method") == "item/tool/requestUserInput":
                    send({"id": line["id"], "result": {"answers": {"store": {"answers": ["SQLite"]}}}})
                elif line.get("method") == "turn/completed" and line["params"]["threadId"] == thread:
                    return

        call(
            "initialize", clientInfo={"name": "tests", "version": "1"}, capabilities={"experimentalApi": True}
        )
        send({"method": "initialized"})
        thread = call("thread/start", cwd=str(world.repo), approvalPolicy="never")["thread"]["id"]
        prompts = {"plan": "Add a store [[script:plan]]", "default": "Implement the plan. [[script:go]]"}
        for mode, text in prompts.items():
            collaboration = {"mode": mode, "settings": {"model": "scripted"}}
            call(
                "turn/start",
                threadId=thread,
                input=[{"type": "text", "text": text}],
                collaborationMode=collaboration,
            )
            finish_turn()
        call("thread/compact/start", threadId=thread)
        finish_turn()

    others = [CHOSE, ("plan", "One table"), ("report", "Three callers."), ("summary", "Done.")]
    assert_hooks_and_import_keep(world, [("typed", text) for text in prompts.values()] + others)


# It runs in the model's namespace, and plays the user of OpenCode's server.
OPENCODE_USER = """
import json, subprocess, threading, urllib.request
server = subprocess.Popen(["opencode", "serve", "--port", "18090"], stdout=subprocess.PIPE, text=True)
def call(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request("http://127.0.0.1:18090" + path, data, {"content-type": "application/json"})
    return urllib.request.urlopen(request, timeout=90)
def answer(events):
    for line in events:
        event = json.loads(line.removeprefix(b"data:").strip() or "{}")
        if event.get("type") == "question.asked":
            call(f"/question/{event['properties']['id']}/reply", {"answers": [["SQLite"]]})
        if event.get("type") == "permission.asked":
            call(f"/permission/{event['properties']['id']}/reply", {"reply": "reject", "message": "Never touch x"})
try:
    next(line for line in server.stdout if "listening" in line)
    threading.Thread(target=answer, args=[call("/event")], daemon=True).start()
    rules = [{"permission": "bash", "pattern": "*", "action": "ask"}]
    session = "/session/" + json.load(call("/session", {"title": "A test", "permission": rules}))["id"]
    call(session + "/command", {"command": "ship", "arguments": "it [[script:go]]"}).read()
    call(session + "/summarize", {"providerID": "scripted", "modelID": "model"}).read()
    call(session + "/message", {"parts": [{"type": "text", "text": "Thanks"}]}).read()
finally:
    server.kill()
"""


def test_opencode(world, model):
    world.write({".config/opencode/commands/ship.md": "Rhyme: $ARGUMENTS"}, world.env["HOME"])
    model.script(
        go=[
            {"tool": "question", "input": {"questions": [QUESTION]}},
            {"shell": "touch x"},
            {"subagent": "general", "prompt": "Always look [[script:helper]]"},
            {"text": "Done."},
        ],
        helper=HELPER,
    )

    subprocess.run(
        [*world.prefix, sys.executable, "-c", OPENCODE_USER], env=world.env, cwd=world.repo, check=True
    )

    typed = ["/ship it [[script:go]]", "Never touch x", "Thanks"]
    others = [CHOSE, ("report", "Three callers."), ("summary", "Nothing is scripted.")]
    assert_hooks_and_import_keep(world, [("typed", text) for text in typed] + others)


def test_by_opt_in_a_quiet_conversation_is_distilled_by_its_own_host(world, model):
    world.hctl("daemon", "stop")
    world.settings('distill_after = "1s"')
    # The daemon keeps no credentials from a shell.
    login = {name: world.env[name] for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")}
    world.write({".claude/settings.json": json.dumps({"env": login})}, world.env["HOME"])
    world.hctl("status")
    model.script(distill=[{"json": {"items": [{"kind": "open", "text": "Copy the rest.", "seq": 2}]}}])
    hooks = Hooks(world)
    for number in range(3):
        hooks.prompt(f"Copy table {number} [[script:distill]]")
        hooks.answer(f"Copied {number}.")

    until(lambda: world.json("memory", "capsules")["capsules"][0]["distilled_by"] == "claude")

    assert "Copy the rest." in hooks.start(session="next")
    assert len(world.json("thread", "ls")["threads"]) == 1 and not world.json("thread", "import")["messages"]


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_a_run_is_given_an_imported_note_only_if_it_does_not_load_that_file(world, model, host):
    world.commit({"CLAUDE.md": "The value is kept in lower case", ".cursorrules": "The value has no spaces"})
    world.hctl("memory", "import", "--from-hosts")
    model.script(go=[{"text": "Done."}])

    world.hctl("run", "--agent", host, "Fix the value: lower case, no spaces [[script:go]]", status=None)

    first = json.dumps(model.requests("go")[0])
    assert (first.count("kept in lower case"), first.count("has no spaces")) == (1, 1)
