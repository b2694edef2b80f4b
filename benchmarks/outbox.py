"""Jobs completed a second, with sync on: the daemon's outbox against huey's SQLite queue."""

import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import anyio
from huey import SqliteHuey

from benchmarks.figures import Figure, medians
from harness_protocol.paths import Places
from harnessd.app.lifecycle import running
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import JobKind

ROUNDS = 5
JOBS = 10_000
PARTITIONS = 500


class Countdown:
    """A handler that does nothing but count."""

    def __init__(self, jobs: int) -> None:
        self.reached_zero = anyio.Event()
        self._left = jobs

    async def __call__(self, lease: outbox.Lease) -> None:
        self._left -= 1
        if not self._left:
            self.reached_zero.set()


def outbox_rate(folder: Path, pending: int, partitions: int = PARTITIONS, jobs: int = JOBS) -> float:
    """Time `jobs` completions in a real daemon, starting from a backlog of `pending`.

    If the backlog is smaller than that, it is filled and drained repeatedly. Only draining is timed.
    """

    def fill(db: Transaction) -> None:
        for number in range(pending):
            outbox.enqueue(db, f"p{number % partitions}", "bench", {"number": number})

    async def drain(home: str) -> float:
        async with running(Places({"HARNESSD_HOME": home})) as app:
            store, dispatcher = app.daemon.store, app.daemon.dispatcher
            elapsed_s, completed = 0.0, 0
            for _ in range(max(1, jobs // pending)):
                handler = Countdown(min(jobs, pending))
                dispatcher.register([JobKind("bench", handler)])
                await store.write(fill)
                started = time.perf_counter()
                await handler.reached_zero.wait()
                # A job counts only once its completion is committed.
                await dispatcher.wait_until_still(
                    f"p{(pending - 1) % partitions}", 60 if pending <= jobs else 0
                )
                ended, left = await store.read(
                    lambda db: (time.perf_counter(), db.value("SELECT count(*) FROM outbox"))
                )
                elapsed_s += ended - started
                completed += pending - left
            return completed / elapsed_s

    with tempfile.TemporaryDirectory(dir=folder) as home:
        return anyio.run(drain, home, backend_options={"use_uvloop": True})


def huey_rate(folder: Path, threads: int) -> float:
    """Time huey's worker loop without its consumer's polling: dequeue, then execute, with no result stored."""
    jobs = JOBS // 5
    with tempfile.TemporaryDirectory(dir=folder) as home:
        huey = SqliteHuey(filename=f"{home}/huey.db", fsync=True, results=False)
        task = huey.task(name="bench")(lambda number: None)
        for number in range(jobs):
            task(number)

        def work() -> None:
            while message := huey.dequeue():
                huey.execute(message)

        workers = [threading.Thread(target=work) for _ in range(threads)]
        started = time.perf_counter()
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        elapsed_s = time.perf_counter() - started
        assert huey.pending_count() == 0
        return jobs / elapsed_s


def measure(folder: Path) -> Iterator[Figure]:
    """Compare the outbox with huey, and a long backlog with a short one."""
    small, large, serial, *hueys = medians(
        ROUNDS,
        partial(outbox_rate, folder, 1000),
        partial(outbox_rate, folder, 100_000),
        partial(outbox_rate, folder, 1000, partitions=1, jobs=1000),
        partial(huey_rate, folder, 1),
        partial(huey_rate, folder, 4),
    )
    huey = max(hueys)
    yield Figure(
        "Outbox jobs a second, to huey's", small / huey, "x", f"{small:,.0f} to {huey:,.0f}", at_least=3
    )
    detail = f"{large:,.0f} to {small:,.0f}"
    yield Figure("Outbox with 100k pending, to 1k", large / small, "x", detail, at_least=0.9)
    yield Figure("Outbox with one partition, to huey's", serial / huey, "x", f"{serial:,.0f} to {huey:,.0f}")
