"""The dispatcher and the pools, in a real daemon."""

import subprocess
import sys
import threading

import anyio
import pytest

from harness_protocol.runs import ListRuns
from harnessd.work import dispatcher, outbox
from harnessd.work.dispatcher import JobKind
from tests.support.waiting import until
from tests.support.wire import Wire, code
from tests.support.world import FIX


def backlog(world):
    counts = world.json("status")["outbox"]
    return counts["pending"], counts["leased"], counts["quarantined"]


def enqueue(embedded, handler, partitions, run=None):
    embedded.daemon.dispatcher.register([JobKind("test", handler)])
    return embedded.write(lambda db: [outbox.enqueue(db, name, "test", run=run) for name in partitions])


def test_jobs_run_in_partition_order_and_complete_once_despite_failures(world, embedded, monkeypatch):
    monkeypatch.setattr(outbox, "backoff_s", lambda failures: 0.001)
    embedded.write(lambda db: db.execute("CREATE TABLE done (partition, job)"))

    async def flaky(lease):
        def record(db):
            db.insert("done", partition=lease.partition, job=lease.id)
            if lease.attempts == 1:
                raise RuntimeError("the completion fails")

        if lease.id % 3 == 0 and lease.attempts == 0:
            raise RuntimeError("the effect fails")
        return record

    ids = enqueue(embedded, flaky, "abcd" * 25)
    until(lambda: backlog(world) == (0, 0, 0))
    done = embedded.write(
        lambda db: [tuple(row) for row in db.rows("SELECT * FROM done ORDER BY partition, rowid")]
    )
    assert done == sorted(zip("abcd" * 25, ids, strict=True))


def test_a_quarantined_job_holds_its_partition_and_blocks_its_run(world, embedded, monkeypatch):
    monkeypatch.setattr(outbox, "backoff_s", lambda failures: 0.001)
    run = world.project(agent=f"{world.gate('turn')}; {FIX}").run("--detach")
    done, is_broken = [], [True]

    async def handler(lease):
        if is_broken and lease.partition != "free":
            raise ConnectionError("cannot reach https://me:hunter2@example.com")
        done.append(lease.id)

    bad, behind, free, hopeless = enqueue(
        embedded, handler, ["stuck", "stuck", "free", "hopeless"], run["id"]
    )
    until(lambda: backlog(world) == (1, 0, 2))
    job = world.json("outbox", "ls", "--state", "quarantined")["jobs"][0]
    assert (job["id"], job["attempts"], done) == (bad, outbox.MAX_ATTEMPTS, [free])
    assert job["error"] == "cannot reach https://me:[REDACTED]@example.com" and not world.files_holding(
        "hunter2"
    )
    assert "hctl outbox retry" in world.json("wait", status=3)["hint"]
    assert world.error("outbox", "drop", str(behind))["code"] == "CONFLICT"

    is_broken.clear()
    world.hctl("outbox", "drop", str(hopeless))
    world.hctl("outbox", "retry", str(bad))
    until(lambda: backlog(world) == (0, 0, 0))
    assert done == [free, bad, behind]
    world.open("turn")
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA"


def test_eight_hours_of_sleep_end_no_lease_and_no_budget(world, embedded, clocks):
    run = world.project(agent=f"{world.gate('turn')}; {FIX}", settings='max_time = "5m"').run("--detach")
    world.reached("turn")
    started, release = [], threading.Event()

    async def slow(lease):
        started.append(lease.partition)
        if lease.partition == "slow":
            await anyio.to_thread.run_sync(release.wait)

    enqueue(embedded, slow, ["slow"])
    until(lambda: started)
    clocks.wall_offset_s += 8 * 3600
    # Even a lease that really has run out stays with a worker that is alive.
    clocks.awake_offset_s += 2 * dispatcher.LEASE_S
    enqueue(embedded, slow, ["nudge"])
    until(lambda: "nudge" in started)
    release.set()
    until(lambda: backlog(world) == (0, 0, 0))
    assert started == ["slow", "nudge"]
    world.open("turn")
    assert world.json("wait", run["id"])["attempt"] == 1 and world.turns() == ["implement 1"]


def test_a_job_that_hangs_is_timed_out(world, embedded, clocks):
    attempts = []

    async def hangs_once(lease):
        attempts.append((lease.partition, lease.attempts))
        if attempts == [("hung", 0)]:
            await anyio.sleep_forever()

    enqueue(embedded, hangs_once, ["hung"])
    until(lambda: attempts)
    clocks.awake_offset_s += dispatcher.JOB_TIMEOUT_S + 1
    enqueue(embedded, hangs_once, ["nudge"])
    until(lambda: ("hung", 1) in attempts)
    until(lambda: backlog(world) == (0, 0, 0))


@pytest.mark.anyio
async def test_a_timer_that_counted_sleep_does_not_end_a_budget():
    from harnessd.clock import Clock

    awake = [0.0]
    with Clock(awake=lambda: awake[0]).limit(0.001) as scope:
        await anyio.sleep(0.02)
        assert not scope.cancel_called
        awake[0] = 1.0
        await anyio.sleep_forever()
    assert scope.cancelled_caught


BUSY_DAEMON = """
import anyio
from harness_protocol.paths import Places
from harnessd.app.lifecycle import running
from harnessd.work import outbox
from harnessd.work.dispatcher import JobKind

async def main(handler, count):
    async with running(Places()) as app:
        app.daemon.dispatcher.register([JobKind("test", handler)])
        await app.daemon.store.write(lambda db: [outbox.enqueue(db, str(n), "test") for n in range(count)])
        print("ready", flush=True)
        await app.stopped.wait()

anyio.run(main, lambda lease: anyio.sleep_forever(), 500)
"""


def test_leases_are_reclaimed_at_once_after_a_kill_and_status_shows_the_lag(world, request):
    with subprocess.Popen(
        [sys.executable, "-c", BUSY_DAEMON], env=world.env, stdout=subprocess.PIPE
    ) as daemon:
        try:
            assert daemon.stdout.readline() == b"ready\n"
            until(lambda: backlog(world) == (372, 128, 0))
            assert world.json("status")["outbox"]["lag_s"] > 0
        finally:
            daemon.kill()
    # The next daemon knows this kind of job, and its clock never reaches the end of the old leases.
    world.sql("UPDATE outbox SET kind = 'later', lease_until = 1e12")
    embedded = request.getfixturevalue("embedded")
    done = []

    async def handler(lease):
        done.append(lease.id)

    embedded.daemon.dispatcher.register([JobKind("later", handler)])
    until(lambda: backlog(world) == (0, 0, 0))
    assert sorted(done) == list(range(1, 501))


def test_a_saturated_bulk_pool_leaves_interactive_work_alone(world, embedded):
    world.project()
    enqueue(embedded, lambda lease: anyio.sleep_forever(), map(str, range(300)))
    until(lambda: world.json("status")["pools"]["bulk"]["busy"] == 4)
    assert world.run()["state"] == "READY_FOR_QA"
    assert world.json("status")["pools"]["interactive"] == {"size": 4, "busy": 0, "waiting": 0}


def test_a_full_interactive_queue_answers_busy_with_a_hint(world, embedded):
    world.project()
    pool, release = embedded.daemon.interactive, threading.Event()
    jobs = [embedded.start(pool.run, release.wait) for _ in range(4 + 256)]
    try:
        until(lambda: pool.occupancy().waiting == 256)
        with Wire(world.home) as wire:
            reply = wire.call("run.list", cwd=str(world.repo))
        assert code(reply) == "BUSY" and reply["error"]["data"]["retry_after_s"] > 0
        assert world.error("ls", status=4)["code"] == "BUSY"
    finally:
        release.set()
    assert all(job.result() for job in jobs)
    with world.client() as client:
        assert client.call(ListRuns(cwd=str(world.repo))).runs == []


def test_gc_returns_the_space_of_removed_data(world, embedded):
    async def nothing(lease):
        return None

    def size():
        return sum(path.stat().st_size for path in world.home.glob("harness.db*"))

    embedded.daemon.dispatcher.register([JobKind("test", nothing)])
    embedded.write(lambda db: [outbox.enqueue(db, str(n), "test", "0" * 100_000) for n in range(200)])
    until(lambda: backlog(world) == (0, 0, 0))
    assert world.json("gc", "--dry-run")["database_bytes"] > 15e6 and size() > 20e6
    assert world.json("gc")["database_bytes"] > 19e6 and size() < 1e6
