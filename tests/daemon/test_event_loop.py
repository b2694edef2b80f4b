"""The event loop serves every client, so nothing on it may wait for a file, /proc or SQLite."""

import asyncio
import logging
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from blockbuster import BlockBuster

from harness_protocol.threads import ForgetThread
from harnessd.execution import junit
from tests.support.hooks import Hooks
from tests.support.recall import Recall
from tests.support.shop import FIXED, LABELS, shop
from tests.support.world import FIX

# The deliberate cases, by the end of a file's path and a function in it.
ALLOWED = [
    # Batched appends have no task in which to wait for a thread. It reads a folder's files once in 10 ms at most.
    ("harnessd/projects/project_records.py", ["locate_cached"]),
    # Writes are admitted without waiting, batched ones too. It is one statvfs, and as a rule its result is reused.
    ("harnessd/work/disk.py", ["free_bytes"]),
    # The store's listeners run in the order of commits, which a thread would lose. Each touches one small file.
    ("harnessd/runs/state/client_envs.py", ["release"]),
    ("harnessd/runs/engine/notifications.py", ["on_due"]),
    # Modules that an idle daemon does without are imported at their first use, once.
    ("<frozen importlib._bootstrap>", ["_find_and_load"]),
]


@contextmanager
def noting_blocking_calls():
    """Yield the places at which the daemon blocks its loop. They are not raised, since the daemon would catch that."""
    places = set()

    def note(function, is_harmless, *args, **kwargs):
        if is_harmless(*args, **kwargs):
            return True
        stack = [(frame.f_code.co_filename, frame.f_code.co_name) for frame, _ in traceback.walk_stack(None)]
        allowed = [*ALLOWED, *function.can_block_functions]
        if not any(file.endswith(end) and name in names for file, name in stack for end, names in allowed):
            ours = [
                f"{file.rpartition('/harnessd/')[2]}:{name}" for file, name in stack if "/harnessd/" in file
            ]
            if ours:
                places.add(" < ".join(ours[:4]))
        return True

    blockbuster = BlockBuster()
    # Whether a lock is taken depends on timing.
    functions = [function for name, function in blockbuster.functions.items() if "Lock" not in name]
    for function in functions:
        function.can_block_predicate = partial(note, function, function.can_block_predicate)
        function.activate()
    try:
        yield places
    finally:
        blockbuster.deactivate()


def test_a_blocking_call_on_the_loop_is_noticed(embedded):
    with noting_blocking_calls() as places:
        embedded.call(lambda: embedded.daemon.store.is_displaced)
    assert any("is_displaced" in place for place in places)


@pytest.mark.thorough
def test_nothing_blocks_the_loop_during_a_day_of_work(world, embedded, monkeypatch):
    # Or pytest's own handlers would write each log entry, on the loop.
    monkeypatch.setattr(logging.getLogger("harnessd"), "propagate", False)
    world.project(agent=f"echo working; hctl search value; {FIX}", files={"notes.md": "## User\n\nWhy?\n"})
    recall = Recall(world)
    hooks = Hooks(world)
    with noting_blocking_calls() as places:
        world.hctl("consumer", "add", "sink", "--", "cat")
        hooks.start()
        hooks.prompt("Why is the value broken?")
        hooks.ran("ls", "value.txt")
        hooks.answer("Nobody has fixed it.")
        recall.remember("The value must be fixed", about="value.txt")
        recall.say("one", "two")
        recall.add_source()
        assert recall.texts("value") and recall.context("value")

        run = world.run()
        for command in ("ls", "show", "logs", "diff", "events", "inbox", "verify"):
            world.hctl(command, status=None)
        assert world.json("merge", run["id"])["state"] == "COMPLETE"

        world.run(task="Again", status=None)
        world.hctl("cancel", status=None)
        world.hctl("backup", str(world.scratch / "copy.db"))
        for command in ("source ls", "outbox ls", "memory export", "skill ls", "workflow ls", "report"):
            world.hctl(*command.split())
        world.hctl("doc", "preflight", "notes.md")
        world.hctl("capture", "off")
        recall.call(ForgetThread, thread="t")

        world.hctl("project", "ls")
        for command in ("status", "metrics", "gc"):
            world.hctl(command)
    assert not places, "\n".join(sorted(places))


@pytest.mark.thorough
def test_no_result_of_a_test_is_read_on_the_loop(world, embedded, monkeypatch):
    """A report may hold 100,000 of them."""
    reads = Counter()

    def counting(field):
        def read(result):
            place = "a thread"
            with suppress(RuntimeError):
                asyncio.get_running_loop()
                frames = (frame.f_code for frame, _ in traceback.walk_stack(None))
                place = " < ".join([code.co_name for code in frames if "/harnessd/" in code.co_filename][:4])
            reads[place] += 1
            return field.__get__(result)

        return property(read)

    for name in junit.TestResult._fields:
        monkeypatch.setattr(junit.TestResult, name, counting(getattr(junit.TestResult, name)))
    change = {
        "shop.py": FIXED,
        "tests/test_labels.py": f"{LABELS}\n# Edited.\n",
        "tests/test_more.py": "import shop\n\n\ndef test_more():\n    assert shop.pages(1) == 1\n",
    }
    run = shop(world, change, settings="measure = true").run("--must-pass", "tests/test_more.py::test_more")
    assert run["new_tests"] and run["shown"]
    world.commit({"moved": ""})
    assert world.json("merge")["state"] == "COMPLETE"
    assert set(reads) == {"a thread"}
