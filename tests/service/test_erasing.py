"""`hctl erase` and the forgets reach all that the daemon keeps, and spoil nothing else."""

import json
import shutil
import subprocess
import sys

import msgspec
import pytest

from harness_protocol.events import Event, first_broken_link
from harness_protocol.threads import AppendMessage
from harnessd.store import backups
from tests.support.playbook import play
from tests.support.world import CHECK, FIX, World

pytestmark = pytest.mark.thorough
# No rule of redaction knows it.
VALUE = "marzipan-quokka"


def erase(world, given, **options):
    (world.scratch / "value").write_bytes(given if isinstance(given, bytes) else given.encode())
    with open(world.scratch / "value") as stdin:
        return world.json("erase", stdin=stdin, **options)


def append(world, thread, text):
    with world.client() as client:
        client.call(AppendMessage(cwd=str(world.repo), thread=thread, role="user", text=text))


def make_automatic_backups(world):
    """A daily one, and the database that a restore replaced."""
    world.hctl("backup", world.scratch / "own.db")
    world.hctl("restore", world.scratch / "own.db", "--yes")
    shutil.copy(world.scratch / "own.db", world.home / "backups/daily-20200101-000000.db")
    shutil.copy(world.scratch / "own.db", world.home / "backups/20200101-schema-8.db")


@pytest.mark.parametrize("value", [VALUE, 'mar"zipan\\qu\u00f6kka'])
def test_an_erased_value_is_in_no_file_and_all_else_still_works(world, value):
    world.settings("")
    world.write({"said": f"It is {value}\n"}, world.scratch)
    world.project(agent=f'cat "$SCRATCH/said"; {FIX}', check='cat "$SCRATCH/said"; grep -q fixed value.txt')
    run = world.run(task=f"Log in with {value} and fix the value")
    world.hctl("memory", "add", f"The okapi's word is {value}", "--topic", f"word {value}")
    world.hctl("memory", "add", "Another okapi", "--topic", "word [REDACTED]")
    append(world, "chat", f"Try {value} for the okapi")
    world.write({"notes.md": f"# Notes\n\nThe okapi has {value}\n"})
    world.hctl("source", "add", "notes.md")
    world.hctl("doc", "new", "talk.md")
    talk = world.repo / "talk.md"
    talk.write_text(talk.read_text().replace("<!-- /agent:exchange", f"Is it {value}?\n<!-- /agent:exchange"))
    world.hctl("doc", "preflight", "talk.md")
    make_automatic_backups(world)
    world.hctl("resume")
    world.run_when("READY_FOR_QA")
    world.hctl("reindex")
    world.write({"notes.md": "# Notes\n"})
    world.write({"spool/half-written": json.dumps({"text": value})}, world.home)
    assert {"backups", "runs", "index"} <= {
        path.relative_to(world.home).parts[0] for path in world.files_holding("zipan")
    }

    erased = erase(world, f"\ufeff{value}\r\n")

    assert world.files_holding("zipan") == [] and erased["kept"] == [] and erased["backups"] >= 3
    assert all(backups.verify(path).memories >= 2 for path in backups.automatic(world.home))
    events = msgspec.convert(world.events(run["id"]), list[Event])
    assert first_broken_link(events) is None and any(event.payload is None for event in events)
    assert len([hit for hit in world.json("search", "okapi")["hits"] if hit["kind"] != "chunk"]) == 3
    world.hctl("export", "-o", world.scratch / "run.json")
    for command in (
        ["import", world.scratch / "run.json"],
        ["show", "--timeline"],
        ["logs"],
        ["report"],
        ["merge"],
    ):
        assert "zipan" not in world.hctl(*command).stdout
    assert "zipan" not in world.git("log", "--format=%B", "main")


def test_an_artifact_is_masked_and_is_then_as_unchangeable_as_before(world):
    world.project(agent=FIX).run()
    content = json.dumps({"text": VALUE, "data": None})
    envelope = {"schema_version": 1, "name": "plan", "kind": "document", "revision": 1, "digest": "0" * 64}
    run_id = world.json("show")["id"]
    world.sql(
        "INSERT INTO artifacts VALUES (NULL, ?, 'plan', 1, ?, ?)", run_id, json.dumps(envelope), content
    )

    erase(world, VALUE)

    assert world.sql("SELECT json_extract(content, '$.text') FROM artifacts") == [("[REDACTED]",)]
    with pytest.raises(Exception, match="only by a new revision"):
        world.sql("UPDATE artifacts SET content = ''")


@pytest.mark.parametrize("given", ["", "short\n", "  seven77  ", b"\xe9\xe8 not UTF-8"])
def test_a_short_or_unreadable_value_is_refused(world, recall, given):
    world.hctl("memory", "add", "A short memory, seven77")
    assert erase(world, given, status=2)["error"]["code"] == "INVALID_PARAMS"
    assert world.json("memory", "ls")["memories"][0]["text"] == "A short memory, seven77"


def test_a_value_that_is_also_a_state_or_a_path_breaks_no_run(world):
    run = world.project().run()
    assert "runs.state" in erase(world, "READY_FOR_QA")["kept"]
    assert "runs.root" in erase(world, str(world.repo))["kept"]
    world.hctl("merge", run["id"])


def test_an_agent_may_not_erase(world):
    world.project(agent=f'echo {VALUE} | hctl erase 2> "$SCRATCH/refusal"; {FIX}').run()
    assert "may not call erase" in (world.scratch / "refusal").read_text()


@pytest.mark.parametrize("what", ["memory", "thread", "project"])
def test_forgetting_reaches_the_automatic_backups_and_leaves_the_rest_of_them(world, what):
    world.settings("")
    text = f"The staging word is {VALUE}"
    world.write({"said": text if what != "thread" else ""}, world.scratch)
    world.project(agent=f'cat "$SCRATCH/said"; {FIX}').run()
    world.hctl("cancel")
    subprocess.run(["git", "init", "-q", other := world.folder / "other"], env=world.env, check=True)
    world.hctl("memory", "add", "This one stays", cwd=other)
    if what == "thread":
        append(world, name := "chat", text)
    else:
        name = world.json("memory", "add", text)["id"]
    make_automatic_backups(world)
    before = backups.automatic(world.home)

    world.hctl(what, "forget", *([] if what == "project" else [name]), "--yes")

    assert world.files_holding(VALUE) == [] and set(before) <= set(backups.automatic(world.home))
    world.hctl("restore", world.home / "backups/daily-20200101-000000.db", "--yes")
    assert [memory["text"] for memory in world.json("memory", "ls", cwd=other)["memories"]] == [
        "This one stays"
    ]
    assert VALUE.encode() in (world.scratch / "own.db").read_bytes()


def test_snapshots_still_travel_after_an_erasure_from_an_artifact_or_an_imported_run(world):
    world.project(play(world, {"proposal": f"Use {VALUE}."}), CHECK, 'workflow = "sdd"')
    run = world.run()
    before, after, passed_on = (world.scratch / name for name in ("before.json", "after.json", "on.json"))
    world.hctl("export", "-o", before)
    erase(world, VALUE)
    world.hctl("export", "-o", after)
    assert VALUE in before.read_text() and VALUE not in after.read_text()

    other, third = World(world.folder / "other"), World(world.folder / "third")
    try:
        other.hctl("import", before)
        erase(other, VALUE)
        other.hctl("export", run["id"], "-o", passed_on)
        assert other.files_holding(VALUE) == [] and VALUE not in passed_on.read_text()
        third.hctl("import", passed_on)
        third.hctl("import", after)
        assert "Use [REDACTED]" in third.hctl("spec", "show", "proposal", "--run", run["id"]).stdout
    finally:
        other.close()
        third.close()


@pytest.mark.parametrize("filler", ["", 'The "other" thing, \u00fcber all.\n' * 2000], ids=["whole", "cut"])
def test_a_forgotten_thread_leaves_the_prompts_that_recalled_it(world, filler):
    world.settings("")
    as_json = "import json, sys; print(json.dumps(sys.stdin.read()))"
    prompt = '"$SCRATCH/prompt-$HARNESS_ATTEMPT"'
    world.project(agent=f"cat {prompt}; {sys.executable} -c '{as_json}' < {prompt}; {FIX}")
    world.daemon()
    append(world, name := 'ch"at \u00e9', f"Fix the okapi value with {VALUE}\n{filler}")
    append(world, "other", "The okapi value stays, so fix it")
    world.hctl("thread", "fork", name, "fork")
    world.run(task="Fix the okapi value")
    assert world.hctl("logs").stdout.count(VALUE) >= 2

    world.error("thread", "forget", name, "--yes", status=None)
    assert VALUE in world.hctl("logs").stdout, "a refusal masks nothing"
    world.hctl("thread", "forget", name, "--with-forks", "--yes")

    assert world.files_holding(VALUE) == []
    [encoded] = [line for line in world.hctl("logs").stdout.splitlines() if line.startswith('"# Task')]
    assert "# Task" in json.loads(encoded) and (filler or "value stays" in encoded)


@pytest.mark.parametrize("what", ["thread", "memory"])
def test_forgetting_drops_the_copies_of_a_document_which_goes_on(world, what):
    world.settings("")
    world.project()
    world.hctl("doc", "new", "talk.md")
    talk, question = world.repo / "talk.md", f"Is the staging word {VALUE}?"

    def ask(text):
        talk.write_text(talk.read_text().replace("<!-- /agent:exchange", f"{text}\n<!-- /agent:exchange"))
        return world.json("doc", "preflight", "talk.md")["prompts"]

    ask(question)
    (world.scratch / "answer").write_text("Yes.\n")
    with open(world.scratch / "answer") as stdin:
        world.hctl("doc", "finalize", "talk.md", stdin=stdin)
    make_automatic_backups(world)
    written = talk.read_text()

    if what == "memory":
        world.hctl("memory", "forget", world.json("memory", "add", question)["id"], "--yes")
    else:
        world.hctl("thread", "forget", "doc:talk.md", "--yes")
        assert world.files_holding(VALUE) == []

    assert world.sql("SELECT baseline FROM documents UNION SELECT seen FROM cycle_texts") == [(None,)]
    assert talk.read_text() == written and ask("And now?") == ["And now?"]


@pytest.mark.thorough
def test_on_a_terminal_the_value_is_asked_for_and_not_shown(world):
    world.project().hctl("memory", "add", f"The word is {VALUE}")
    screen = world.on_a_terminal("erase", when={"not shown": f"{VALUE}\n"})
    assert "Erased it from" in screen and VALUE not in screen
    assert world.files_holding(VALUE) == []


def test_an_erased_value_leaves_the_environment_that_a_waiting_run_keeps(world):
    world.project(agent="printf 'Which?\\nOutcome: question\\n'")
    world.run(task=f"Use {VALUE} and ghp_{'a1B2' * 9}", env={"WORD": VALUE}, status=3)
    assert any(path.suffix == ".json" for path in world.files_holding(VALUE))
    erase(world, VALUE)
    assert world.files_holding(VALUE) == []
