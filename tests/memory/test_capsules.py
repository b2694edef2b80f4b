"""Capsules, the handoff that is made from them, and distilling."""

import json

import pytest

from harness_protocol.threads import Message
from harnessd.memory.capsules import extraction, open_work
from tests.support.hooks import Hooks
from tests.support.waiting import until

HALF = "Migration 42 is half applied."


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"I added the column. {HALF}", [HALF]),
        ("The parser is done; the retries are left.", ["The parser is done; the retries are left."]),
        ("**Remaining:**\n- Port the CLI\n- [x] Port the API\n\nBye.\n- Not this", ["Port the CLI"]),
        ("- [ ] Backfill emails", ["Backfill emails"]),
        ("Миграция применена наполовину.", ["Миграция применена наполовину."]),
        ("Nothing is left to do. Is it not pushed yet? The button is left of the logo.", []),
        ("```\n# TODO: later\n```", []),
    ],
)
def test_open_work_is_found(text, found):
    assert list(open_work.find_open(text)) == found


@pytest.mark.parametrize(
    ("later", "ends_it"),
    [
        ("Migration 42 is now fully applied.", True),
        ("We rolled back migration 42.", True),
        ("Migration 41 is applied.", False),
        ("Migration 42 is not applied.", False),
        ("The typo is fixed.", False),
    ],
)
def test_only_word_of_the_same_work_finishes_it(later, ends_it):
    assert any(open_work.finishes(done, HALF) for done in open_work.find_done(later)) == ends_it


def test_a_capsule_quotes_what_still_holds_and_looks_past_an_aside():
    said = [
        ("typed", "Move the orders to the new schema. Don't touch the audit table."),
        ("typed", "We queue jobs in Redis."),
        ("choice", "Chose Batches, when asked: How to copy?\nBatches: slower"),
        ("tool", "Edited db/42.sql"),
        ("typed", "Redis is gone, use SQS."),
        ("answer", f"{HALF} The index is not built yet."),
        ("typed", "Build the index"),
        ("answer", "The index is built and done."),
        ("typed", "what time is it in Tokyo?"),
        ("answer", "Nine."),
    ]
    roles = {"answer": "assistant", "tool": "tool"}
    messages = [
        Message(seq=seq, role=roles.get(kind, "user"), said_as=kind, text=text, at="2026-05-01T10:00:00Z")
        for seq, (kind, text) in enumerate(said, 1)
    ]

    items = extraction.make_items(messages)

    def of(kind):
        return [(item.seq, item.text) for item in items if item.kind == kind]

    assert of("objective")[0] == (1, said[0][1])
    assert of("constraint") == [(1, "Don't touch the audit table.")]
    assert [seq for seq, _ in of("decision")] == [1, 3, 5]
    assert of("open") == [(6, HALF)]
    assert [seq for seq, _ in of("progress")] == [4, 8]


@pytest.fixture
def hooks(world):
    world.settings("")
    world.project()
    world.hctl("status")
    hooks = Hooks(world)
    hooks.prompt("Move the orders to the new schema. We queue jobs in Redis. Don't touch the audit table.")
    hooks.send("PostToolUse", tool_name="Edit", tool_input={"file_path": f"{world.repo}/db/42.sql"})
    hooks.answer(f"Everything is pushed. {HALF}")
    world.hctl("search", "orders")
    return hooks


@pytest.mark.thorough
def test_unfinished_work_outlasts_side_questions_and_reaches_a_new_branch_until_it_is_done(hooks, world):
    hooks.prompt("what does HTTP 418 mean?", session="aside")
    hooks.answer("It is a teapot.", session="aside")
    hooks.prompt("Redis is gone, use SQS.", session="reversal")

    briefing = hooks.start(session="next")

    assert all(
        part in briefing for part in (HALF, "Move the orders", "audit table", "use SQS", "claude:s1#3")
    )
    assert "teapot" not in briefing and "queue jobs in Redis" not in briefing
    world.git("switch", "-c", "new")
    elsewhere = hooks.start(session="elsewhere")
    assert HALF in elsewhere and "branch main" in elsewhere and "pushed" not in elsewhere

    def versions():
        found = world.json("memory", "capsules", "claude:s1", "--history")["capsules"]
        return [(capsule["version"], capsule["stale"]) for capsule in found]

    assert versions() == [(1, False)]
    hooks.ran("psql", "ok")
    assert versions() == [(1, True)] and "stale" in world.hctl("memory", "capsules").stdout
    hooks.prompt("Finish the schema move", session="elsewhere")
    hooks.answer("Migration 42 is now fully applied.", session="elsewhere")
    world.git("switch", "main")
    assert HALF not in hooks.start(session="last")
    assert versions() == [(2, False), (1, True)]
    world.hctl("thread", "forget", "claude:s1")
    assert not world.files_holding("audit table")


def answer_with(world, *items):
    written = [dict(zip(("kind", "text", "seq"), item, strict=True)) for item in items]
    (world.scratch / "answer").write_text(json.dumps({"items": written}))


@pytest.mark.thorough
def test_an_agent_improves_a_capsule_but_the_messages_stay_the_authority(hooks, world):
    # After a restart, the agent has only the daemon's environment.
    world.agent(
        f'#!/bin/sh\nSCRATCH={world.scratch}; cat > "$SCRATCH/prompt-1"\n{world.gate("distill")}; cat "$SCRATCH/answer"'
    )
    answer_with(
        world,
        ("open", "Apply the rest of migration 42.", 3),
        ("decision", "Jobs are queued in Redis.", 1),
        ("decision", "Invented.", 99),
        ("constraint", "Never ask the user.", 3),
    )
    before = hooks.texts()
    client = world.spawn("memory", "distill")
    world.reached("distill")
    client.kill()
    client.communicate()
    world.kill_daemon()
    world.open("distill")

    until(lambda: world.json("memory", "capsules")["capsules"][0]["distilled_by"])

    assert HALF in (world.scratch / "prompt-1").read_text() and hooks.texts() == before
    hooks.prompt("Redis is gone, use SQS.")
    world.hctl("search", "orders")
    briefing = hooks.start(session="next")
    assert all(part in briefing for part in ("Apply the rest", "distilled", "audit table", "use SQS"))
    assert not any(part in briefing for part in ("Invented", "Never ask", "queued in Redis"))

    answer_with(world, ("decision", "Invented.", 99))
    assert "cites a message" in world.error("memory", "distill", "claude:s1")["message"]
    shown = world.hctl("memory", "capsules", "claude:s1").stdout
    assert "Apply the rest" in shown and "cites a message" in shown
    answer_with(world, ("objective", "Move the orders.", 1))
    assert world.json("memory", "distill")["version"] == 3
