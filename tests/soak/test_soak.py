"""A daemon under a mixed load is killed at random moments, and then left to work. `make soak` is the long form."""

import os
import random
import signal
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import psutil
import pytest

from harness_protocol.events import SubscribeEvents, first_broken_link
from harness_protocol.memories import MemoryHistory
from harness_protocol.upkeep import ListJobs
from tests.soak.load import AGENT, CHECK, RUNS, Load
from tests.support.recall import Recall
from tests.support.waiting import is_alive, until

IS_LONG = bool(os.environ.get("LONG_SOAK"))
KILLS, MESSAGES_A_READING = (200, 1000) if IS_LONG else (8, 25)
READINGS = 30
# The WAL passes its 16 MiB for a moment, or for some seconds beside a slow reader.
MAX_WAL_MB = 32


class Reading(NamedTuple):
    """Memory leaves out mapped files, which grow with the index and which the kernel can reclaim."""

    memory_mb: int
    descriptors: int
    threads: int
    wal_mb: int


def read_gauges(world, daemon):
    process = psutil.Process(daemon.pid)
    memory, wal = process.memory_info(), world.home / "harness.db-wal"
    own = memory.rss - getattr(memory, "shared", 0)
    return Reading(
        round(own / 1e6), process.num_fds(), process.num_threads(), round(wal.stat().st_size / 1e6)
    )


def kill_and_restart(world, daemon, seeded):
    """A quarter of the kills take the supervisors and indexers too. Nothing of the dead daemon's may live on."""
    process = psutil.Process(daemon.pid)
    children, family = process.children(), process.children(recursive=True)
    daemon.send_signal(signal.SIGKILL)
    if seeded.random() < 0.25:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                if child.name().startswith("python"):
                    child.kill()
    assert daemon.wait() == -signal.SIGKILL
    successor = world.start_daemon()
    until(lambda: not any(map(is_alive, family)), f"the end of {family}")
    return successor


def assert_nothing_was_lost(world, load):
    recall, stored = Recall(world), {}
    for thread in {thread for thread, _ in load.messages}:
        seq = 0
        while texts := recall.read(thread, after=seq, limit=1000):
            stored |= {(thread, number): text for number, text in enumerate(texts, seq + 1)}
            seq += len(texts)
    assert stored == load.messages
    for memory, texts in load.revisions.items():
        assert [each.text for each in recall.call(MemoryHistory, id=memory).revisions] == texts

    marks = recall.wait("embedded")
    assert marks.recorded == marks.indexed == marks.embedded > len(stored)
    for text in random.Random(1).sample(sorted(stored.values()), 100):
        assert text in recall.texts(text.split()[0], kinds=["message"])
    chunks = recall.texts("Note", kinds=["chunk"], limit=1000)
    assert sorted(text.split()[2] for text in chunks) == sorted(load.files.values())

    runs = sorted(run.id for run in load.merged)
    assert world.git("ls-tree", "--name-only", "main:done").split() == runs
    assert int(world.git("rev-list", "--count", "main")) == 1 + len(runs)
    for run in load.merged:
        # Runs that land together were checked as the last one's commit.
        trees_since = world.git("log", "--format=%T", f"{run.merged_commit}^..main").split()
        assert run.evidence[0].tree in trees_since and run.evidence[0].status == "passed"
    with world.client() as client:
        events = list(client.stream(SubscribeEvents(follow=False)))
        until(lambda: not client.call(ListJobs()).jobs, "the outbox to drain")
    assert sorted({event.run for event in events} - {None}) == runs
    for run in runs:
        assert first_broken_link([event for event in events if event.run == run]) is None
    for seen in load.events.values():
        assert seen and seen == events[: len(seen)]


def assert_nothing_is_left(world):
    for folder in ("children", "callers", "checkouts", "worktrees", "tenancies", "partial"):
        assert (folder, list((world.home / folder).iterdir())) == (folder, [])
    assert len(world.git("worktree", "list").splitlines()) == 1 and world.git("status", "--porcelain") == ""
    world.git("fsck", "--no-dangling")
    world.close()
    assert not [
        p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(world.folder))
    ]
    assert world.sql("PRAGMA integrity_check") == [("ok",)] and world.sql("PRAGMA foreign_key_check") == []


@pytest.mark.thorough
@pytest.mark.real_start
@pytest.mark.timeout(3600 if IS_LONG else 400)
def test_a_busy_daemon_loses_nothing_to_kills_and_stays_level(endpoint, world):
    world.settings(f"slots = {RUNS}\n{endpoint.settings}")
    world.project(AGENT, CHECK)
    daemon, load, seeded = world.start_daemon(), Load(world), random.Random(KILLS)
    at_kills, readings = [], []
    with load.running():
        for _ in range(KILLS):
            load.carry_on(messages=seeded.randrange(400 if IS_LONG else 150))
            at_kills.append(read_gauges(world, daemon))
            daemon = kill_and_restart(world, daemon, seeded)
        merged_between_kills = len(load.merged)
        load.carry_on(merges=RUNS if IS_LONG else 1)
        for _ in range(READINGS):
            load.carry_on(messages=MESSAGES_A_READING)
            readings.append(read_gauges(world, daemon))
    assert_nothing_was_lost(world, load)
    assert_nothing_is_left(world)

    thirds = [readings[start : start + READINGS // 3] for start in range(0, READINGS, READINGS // 3)]
    first, middle, last = (Reading(*map(median, zip(*third, strict=True))) for third in thirds)
    largest_wal_mb = max(each.wal_mb for each in at_kills + readings)
    print(
        f"\n{KILLS} kills; {len(load.messages)} messages, {sum(map(len, load.revisions.values()))} revisions,",
        f"{len(load.merged)} runs ({merged_between_kills} merged between kills, {load.resumed} resumed);",
        f"WAL at most {largest_wal_mb} MB\n{first}\n{middle}\n{last}",
    )
    assert last.memory_mb <= middle.memory_mb * 1.1
    # Each run holds a few of both while its child lives.
    assert last.descriptors <= middle.descriptors + 3 * RUNS and last.threads <= middle.threads + RUNS
    assert largest_wal_mb <= MAX_WAL_MB
