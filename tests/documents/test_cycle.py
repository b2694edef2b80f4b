import json
import time

import pytest

from harness_protocol.documents import Finalize, RunPreflight, Undo
from harnessd.documents.text.changes import PREFIX
from harnessd.store import schema
from tests.support.crashing import Ordeal
from tests.support.hooks import Hooks
from tests.support.recall import Recall
from tests.support.waiting import until
from tests.support.world import FIX, toml

ANSWER = "<!-- patch:exchange -->\n### Re: it \u2014 stub\n\nThe first answer.\n<!-- /patch:exchange -->\n"
BUSY = "<!-- patch:status -->\nbusy\n<!-- /patch:status -->\n"


def test_what_is_typed_meanwhile_stays_uncommitted_and_is_the_next_prompt(world, session):
    world.write({"staged.txt": "Mine"})
    world.git("add", "staged.txt")
    assert session.preflight()["no_changes"]
    session.ask("First question?")
    assert session.preflight()["prompts"] == ["First question?"] and world.json(
        "doc", "check", "notes.md", status=1
    )
    session.ask("Second question?")
    session.replace("Some prose.", "Some other prose.")
    session.replace("idle", "my own status")

    done = session.finalize(ANSWER + BUSY)
    session.in_order(
        "other prose",
        "my own status\nbusy",
        f"{PREFIX}First question?",
        "first answer",
        "boundary",
        "\nSecond question?",
    )
    assert done["commit"] == world.git("rev-parse", "HEAD") and "status" in done["warnings"][0]
    assert "first answer" in session.committed and not {"Second", "other", "own"} & set(
        session.committed.split()
    )
    assert world.git("status", "--porcelain") == " M notes.md\nA  staged.txt"
    assert session.finalize(ANSWER + BUSY)["is_repeat"] and session.text.count("first answer") == 1
    world.hctl("doc", "check", "notes.md")
    assert world.json("search", "first answer")["hits"][0]["thread"] == "doc:notes.md"

    found = session.preflight()
    assert found["prompts"] == ["Second question?"] and "+Some other prose." in found["diff"]
    world.git("commit", "-qm", "Mine", "notes.md")
    world.hctl("doc", "undo", "notes.md")
    assert session.committed == session.text
    session.in_order("other prose", "my own status", "boundary", "\nFirst question?", "Second question?")
    assert "answer" not in session.text + session.committed and "busy" not in session.text
    assert session.preflight()["prompts"] == ["First question?\nSecond question?"]


def test_a_refused_response_writes_nothing_and_can_be_recovered(world, session):
    session.ask("A question?")
    session.preflight()
    before, emptied = session.text, "<!-- patch:backlog -->\n<!-- /patch:backlog -->\n"
    assert (
        "open item" in session.finalize(ANSWER + emptied, status=2)["error"]["message"]
        and session.text == before
    )
    assert world.hctl("doc", "check", "notes.md", "--response").stdout == ANSWER + emptied

    session.replace("<!-- /agent:status -->\n", "")
    assert (
        "never closed" in session.finalize(ANSWER, status=2)["error"]["message"]
        and "answer" not in session.text
    )
    assert world.json("doc", "check", "notes.md", status=1)["state"] == "stored"
    session.path.write_text(before)
    assert session.preflight()["no_changes"] and "first answer" in session.committed


def test_a_symlink_crlf_and_a_bom_are_kept_and_git_is_not_needed(world):
    world.settings("")
    real, link = world.folder / "notes/real.md", world.scratch / "link.md"
    world.hctl("doc", "new", str(real), "--inline")
    real.write_bytes(b"\xef\xbb\xbf" + real.read_bytes().replace(b"\n", b"\r\n") + b"Two\r\nlines\r\n")
    link.symlink_to(real)
    found = json.loads(world.hctl("doc", "preflight", "link.md", cwd=world.scratch).stdout)
    assert found["prompts"] == ["Two\nlines"]
    with world.client() as client:
        assert client.call(Finalize(path=str(link), response="An answer")).commit is None

    content = real.read_bytes()
    assert (
        link.is_symlink()
        and content.startswith(b"\xef\xbb\xbf---\r\n")
        and content.count(b"\n") == content.count(b"\r\n")
    )
    assert content.endswith(b"lines\r\n\r\n## Assistant\r\n\r\nAn answer\r\n\r\n## User\r\n\r\n")
    (world.scratch / "old.md").write_text("## User\nWhy?\n## Assistant\nBecause.\nAnd then?\n")
    assert "counts as answered" in world.hctl("doc", "preflight", "old.md", cwd=world.scratch).stdout
    real.write_bytes("## User\nHello".encode("utf-16"))
    assert "UTF-8" in world.error("doc", "preflight", str(link), status=2)["message"]
    real.write_bytes(b"x" * 5_000_000)
    assert world.error("doc", "preflight", str(link), status=2)["code"] == "TOO_LARGE"


def test_send_and_watch_do_the_round_with_an_agent(world, session):
    world.project(
        f"echo Thinking >&2; {world.gate('turn')}; "
        "cat $SCRATCH/response 2> /dev/null || echo Answer $(wc -l < $SCRATCH/turns)"
    )
    world.hctl("memory", "add", "The exporter streams its rows")
    session.ask("How does the exporter handle rows?")
    sending = world.spawn("doc", "send", "notes.md")
    assert sending.stdout.readline() == "Thinking\n" and "Thinking" not in session.text
    session.ask("And the importer?")
    world.open("turn")
    assert "Answered, and committed" in sending.communicate()[0]
    assert "The exporter streams its rows" in world.prompt(1)
    session.in_order(
        "### Re: How does the exporter handle rows? \u2014 script",
        "Answer 1",
        "boundary",
        "And the importer?",
    )

    watching = world.spawn("doc", "watch", "notes.md", "--settle", "0.2", "--json")

    def until_answered():
        assert any(json.loads(line)["kind"] == "answered" for line in watching.stdout)

    until_answered()
    session.ask("A third?")
    until_answered()
    session.in_order("Answer 1", "Answer 2", f"{PREFIX}A third?", "Answer 3")
    assert len(world.turns()) == 3 and world.git("status", "--porcelain") == ""

    world.write({"response": BUSY}, world.scratch)
    session.ask("A fourth?")
    assert any("stays open" in line for line in watching.stdout)
    # Nothing signals a round that does not start, so this outwaits the settling.
    time.sleep(0.5)
    assert len(world.turns()) == 4, "a response with no answer does not set off the next round"


@pytest.mark.thorough
def test_items_are_kept_run_and_moved(world, session, another):
    world.project(FIX)
    added = world.json("doc", "item", "add", "notes.md", "Write the\ndocs")
    assert world.json("doc", "item", "gate", "notes.md", f"#{added['id']}")["status"] == "gated"
    assert "#nope" in world.error("doc", "item", "done", "notes.md", "nope", status=2)["message"]
    session.preflight()
    assert world.json("doc", "item", "run", "notes.md", "one", "--land")["task"] == "Fix the value"
    until(lambda: "agent:done" in session.text, "the item to be done")
    session.in_order(
        "agent:review", f"- [/] [#{added['id']}] Write the docs", "agent:done", " [#one] Fix the value"
    )

    session.ask("A question?")
    assert "Fix the value" not in session.preflight()["diff"]
    session.finalize(ANSWER)
    session.ask("Still open?")
    archive = another("archive.md")
    archive.preflight()
    for name in ("exchange", "done"):
        world.hctl("doc", "move", "notes.md", name, "archive.md")
    archive.in_order("A question?", "first answer", "boundary", "[#one] Fix the value\n<!-- /agent:done")
    assert "answer" not in session.text and archive.preflight()["no_changes"]
    assert "no longer in" in world.error("doc", "undo", "notes.md")["message"]
    assert session.preflight()["prompts"] == ["Still open?"]


def test_the_stop_hook_sends_an_agent_back_to_a_cycle_that_it_left_open(world, session):
    session.ask("A question?")
    world.hctl("status")
    stop = {
        "session_id": "s",
        "cwd": str(world.repo),
        "hook_event_name": "Stop",
        "last_assistant_message": "Done",
    }
    hook = f"echo {toml(json.dumps(stop))} | hctl hook claude"
    steps = [
        hook,
        "hctl doc preflight notes.md > /dev/null",
        hook,
        "echo Yes | hctl doc finalize notes.md > /dev/null",
        hook,
    ]
    agent = world.script("claude", "\n".join(f"{step}; echo" for step in steps))
    said = world.spawn(program=agent).communicate()[0].split("\n")
    [held] = [json.loads(line) for line in said if line]
    assert (
        held["decision"] == "block" and "hctl doc finalize" in held["reason"] and "Yes" in session.committed
    )


@pytest.mark.thorough
def test_a_kill_at_each_step_of_a_cycle_is_recovered_from(world, session):
    steps = [
        "commit.open_cycle",
        "commit.store_response",
        "commit.accept_response",
        "document.write",
        "commit.record_written",
    ]
    steps += ["git.commit-tree", "git.update-ref", "commit.close_cycle"]
    ordeal, on = Ordeal(world), {"path": str(session.path), "env": world.env}
    for number, side in enumerate(("before", "after")):
        ordeal.arm([f"{step}.{side}#1" for step in steps] + ["document.replace.before#1"] * number)
        session.ask(f"Question {number}?")
        assert ordeal.call(RunPreflight(**on)).prompts[-1].endswith(f"Question {number}?")
        session.replace("Some prose.", "Some prose. More.")
        ordeal.call(
            Finalize(
                **on,
                response=f"Answer {number}\n<!-- patch:status -->\nround {number}\n<!-- /patch:status -->",
            )
        )
        assert ordeal.waiting == []
    session.in_order(
        "More. More.", "-->\nround 1\n<!--", "Question 0?", "Answer 0", "Question 1?", "Answer 1", "boundary"
    )
    assert session.text.count("Answer") == session.committed.count("Answer") == 2
    assert world.git("rev-list", "--count", "HEAD") == "3" and world.git("diff", "--cached") == ""
    assert len(world.json("thread", "show", "doc:notes.md")["messages"]) == 4
    assert world.git("ls-files", "--others") == ""

    ordeal.arm(
        [
            f"{step}.after#1"
            for step in ("commit.begin_undo", "document.write", "git.update-ref", "commit.close_cycle")
        ]
    )
    ordeal.call(Undo(**on, key="undo"))
    assert ordeal.waiting == [] and session.text.count("Answer") == session.committed.count("Answer") == 1


@pytest.mark.thorough
def test_an_answer_that_is_undone_is_not_recalled(session, world):
    recall = Recall(world)
    hooks = Hooks(world)
    for answer in ("Invoices are rounded to whole cents.", "Invoices are rounded to whole euros."):
        session.ask("How are invoices rounded?")
        session.preflight()
        session.finalize(f"<!-- patch:exchange -->\n{answer}\n<!-- /patch:exchange -->\n")
        hooks.ran(f"hctl doc finalize notes.md <<EOF\n{answer}\nEOF", "")
        hooks.answer(f"I wrote: {answer}")
    recall.wait()
    assert "euros" in recall.context("invoices rounded").text

    world.hctl("doc", "undo", "notes.md")
    for thread in (None, "doc:notes.md"):
        text = recall.context("invoices rounded to whole euros", thread=thread).text
        assert "cents" in text and "euros" not in text
    assert recall.hits("euros") == []
    assert world.hctl("thread", "show", "doc:notes.md").stdout.count("withdrawn") == 1

    # The migration finds the answers that were undone before it.
    [migration] = [sql for sql in schema.shipped_migrations() if "TABLE withdrawn_messages" in sql]
    assert [tuple(row)[1] for row in world.sql(migration.partition("INSERT INTO withdrawn_messages")[2])] == [
        4
    ]
