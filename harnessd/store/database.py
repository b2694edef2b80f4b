"""The store as the event loop sees it. Reads and writes are plain functions, run on other threads."""

import asyncio
import logging
import queue
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import anyio
from prometheus_client import CollectorRegistry, Gauge, Histogram

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.upkeep import Backup
from harnessd.clock import Clock
from harnessd.store import backups, damage, schema
from harnessd.store.transaction import Origin, Reader, Subscriptions, Transaction
from harnessd.store.writer import QueuedWrite, Writer

T = TypeVar("T")

LATENCY_BUCKETS_S = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)
_READERS = 4
# A commit of this many writes counts as a flood, for this long.
_FLOOD_WRITES = 8
_FLOOD_S = 0.1
_PAGES_FREED_AT_ONCE = 1000
_MAX_TRIES_OF_A_STEP = 150
_PAUSE_FOR_READERS_S = 0.1
_DAEMON = Origin()
_log = logging.getLogger(__name__)


class Store:
    """The database. `write` runs a function on the writer's thread, and `read` on a read-only connection.

    A read sees one snapshot, and since a `Transaction` is a `Reader`, the same function can be reused inside a
    write.
    """

    def __init__(
        self,
        path: Path,
        connection: sqlite3.Connection,
        clock: Clock,
        registry: CollectorRegistry,
        subscriptions: Subscriptions,
    ) -> None:
        self.path = path
        self._clock = clock
        self.commits = 0
        # Both are called on the event loop: after each commit, and once the database's files are found replaced.
        self.on_commit: Callable[[], object] = lambda: None
        self.on_displaced: Callable[[], object] = lambda: None
        self._listeners: dict[type, list[Callable[[Any], None]]] = {}
        self._reading = anyio.CapacityLimiter(_READERS)
        self._maintaining = anyio.Lock()
        self._idle_readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        self._commit_seconds = Histogram(
            "harnessd_commit_seconds", "Time of a group commit.", buckets=LATENCY_BUCKETS_S, registry=registry
        )
        self._commit_writes = Histogram(
            "harnessd_commit_writes",
            "Writes in a group commit.",
            buckets=(1, 4, 16, 64, 256),
            registry=registry,
        )
        size = Gauge("harnessd_database_bytes", "Size of the database's files.", ["file"], registry=registry)
        size.labels("main").set_function(partial(self._file_bytes, ""))
        size.labels("wal").set_function(partial(self._file_bytes, "-wal"))
        self._flooded_until = 0.0
        self._batched: list[QueuedWrite] = []
        self._loop = loop = asyncio.get_running_loop()
        self._writer = Writer(
            connection,
            path,
            clock,
            lambda *done: loop.call_soon_threadsafe(self._finish, *done),
            subscriptions,
        )

    async def write(self, function: Callable[[Transaction], T], origin: Origin = _DAEMON) -> T:
        """Return once `function`'s changes are synced. Cancelling abandons the wait, not the write."""
        return await self._submit(function, origin, is_maintenance=False)

    def start_write(self, function: Callable[[Transaction], object]) -> None:
        """Start a write that nobody waits for. It comes before any that is started later. A failure is logged."""

        def log_failure(write: QueuedWrite) -> None:
            if write.error:
                _log.error("write_failed", exc_info=write.error)

        self._submit_batched()
        self._writer.submit(QueuedWrite(function, _DAEMON, log_failure))

    def start_batched_write(
        self,
        function: Callable[[Transaction, list[T]], Sequence[object]],
        item: T,
        on_done: Callable[[QueuedWrite], None],
    ) -> None:
        """Start a write that may share one call of `function` with others; see `QueuedWrite`.

        `on_done` is called on the event loop once it is synced, or has failed.
        """
        if not self._batched:
            # Waking the writer at each would only have it take the GIL from the loop, and commit them singly.
            self._loop.call_soon(self._submit_batched)
        self._batched.append(QueuedWrite(function, _DAEMON, on_done, item))

    def _submit_batched(self) -> None:
        writes = self._batched
        self._batched = []
        for write in writes:
            try:
                self._writer.submit(write)
            except HarnessError as refusal:
                write.error = refusal
                write.on_done(write)

    async def read(self, function: Callable[[Reader], T]) -> T:
        """Run a function on one snapshot of the database, on another thread."""
        return await anyio.to_thread.run_sync(self.read_here, function, limiter=self._reading)

    def listen(self, notice_type: type[T], listener: Callable[[T], None]) -> None:
        """Call `listener` on the loop for each committed notice, in order and before its writer resumes."""
        self._listeners.setdefault(notice_type, []).append(listener)

    @property
    def is_flooded(self) -> bool:
        """Whether writes have just been coming faster than they can be committed one by one."""
        return self._loop.time() < self._flooded_until

    @property
    def is_displaced(self) -> bool:
        """Whether its files have been replaced, removed or overwritten. It then takes no write."""
        return self._writer.guard.has_refused or self._writer.guard.is_displaced()

    async def free_bytes(self) -> int:
        """What `shrink` would return to the disk, roughly."""
        sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        return await self.read(lambda db: int(db.value(sql)) + self._file_bytes("-wal"))

    async def shrink(self) -> int:
        """Return unused pages and the WAL to the disk. The result is the number of bytes freed."""

        def vacuum_some(db: Transaction) -> None:
            db.script(f"PRAGMA incremental_vacuum({_PAGES_FREED_AT_ONCE})")

        before = await anyio.to_thread.run_sync(self.file_bytes)
        # A scrub must be the only one to empty the WAL.
        async with self._maintaining:
            sql = "PRAGMA freelist_count"
            for _ in range(await self.read(lambda db: db.value(sql)) // _PAGES_FREED_AT_ONCE + 1):
                await self._maintain(vacuum_some)
            await self._maintain(lambda _: self._writer.empty_wal())
        return max(0, before - await anyio.to_thread.run_sync(self.file_bytes))

    async def scrub(self) -> None:
        """Leave no copy of a deleted row in the database or its WAL. Other writes go on between its steps."""
        await self.shrink()
        scrubber = self._writer.scrubber
        async with self._maintaining:
            try:
                await self._maintain(lambda _: scrubber.begin())
                while not await self._scrub_some():
                    pass
            finally:
                with anyio.CancelScope(shield=True), suppress(HarnessError):
                    await self._maintain(lambda _: scrubber.end())

    async def _scrub_some(self) -> bool:
        """Take the scrub's next step as soon as readers allow, and return whether it was the last."""
        for _ in range(_MAX_TRIES_OF_A_STEP):
            is_done = await self._maintain(lambda _: self._writer.scrubber.step())
            if is_done is not None:
                return is_done
            await anyio.sleep(_PAUSE_FOR_READERS_S)
        raise HarnessError(ErrorCode.BUSY, "A reader keeps the WAL in use.", "Try again.", retry_after_s=1)

    async def _maintain(self, function: Callable[[Transaction], T]) -> T:
        return await self._submit(function, _DAEMON, is_maintenance=True)

    def back_up(self, path: Path) -> Backup:
        """Write a verified copy of the database. Does blocking I/O."""
        backups.require_replaceable(path, self.path)
        with closing(schema.open_for_reading(self.path)) as source:
            return backups.write(source, path)

    def close(self, rescue: Callable[[], Path | None]) -> None:
        # The writer goes last: only the last connection to close can fold the WAL into the database.
        while not self._idle_readers.empty():
            self._idle_readers.get().close()
        self._writer.close(rescue)

    async def _submit(
        self, function: Callable[[Transaction], T], origin: Origin, *, is_maintenance: bool
    ) -> T:
        await anyio.lowlevel.checkpoint_if_cancelled()
        done = anyio.Event()
        write = QueuedWrite(function, origin, lambda _: done.set(), is_maintenance=is_maintenance)
        # Those that came first are written first.
        self._submit_batched()
        self._writer.submit(write)
        await done.wait()
        if write.error:
            raise write.error
        return cast(T, write.result)

    def _finish(self, batch: list[QueuedWrite], duration_s: float) -> None:
        """Handle a finished batch on the event loop: tell the listeners, and wake each write's caller."""
        self._commit_seconds.observe(duration_s)
        self._commit_writes.observe(len(batch))
        self.commits += 1
        self.on_commit()
        if self._writer.guard.has_refused:
            self.on_displaced()
        if len(batch) >= _FLOOD_WRITES:
            self._flooded_until = self._loop.time() + _FLOOD_S
        for write in batch:
            for notice in write.notices:
                for listener in self._listeners.get(type(notice), ()):
                    try:
                        listener(notice)
                    except Exception:
                        _log.exception("listener_failed")
            write.on_done(write)

    def read_here(self, function: Callable[[Reader], T]) -> T:
        """Run a read on the calling thread, which must not be the event loop's."""
        try:
            connection = self._idle_readers.get_nowait()
        except queue.Empty:
            connection = schema.open_for_reading(self.path)
        try:
            connection.execute("BEGIN")
            return function(Reader(connection, self._clock.wall()))
        except sqlite3.DatabaseError as error:
            if damage.is_damage(error):
                raise damage.report(self.path, error) from error
            raise
        finally:
            connection.rollback()
            self._idle_readers.put(connection)

    def file_bytes(self) -> int:
        """The size of the database and its WAL."""
        return self._file_bytes("") + self._file_bytes("-wal")

    def _file_bytes(self, suffix: str) -> int:
        try:
            return Path(f"{self.path}{suffix}").stat().st_size
        except FileNotFoundError:
            return 0


@asynccontextmanager
async def open_store(
    path: Path,
    clock: Clock,
    registry: CollectorRegistry,
    rescue: Callable[[], Path | None] = lambda: None,
    subscriptions: Subscriptions = (),
) -> AsyncIterator[Store]:
    """Open the database, and migrate it if need be.

    `rescue` says where to save the database, if its files are found replaced or removed as it closes.
    """
    connection = await anyio.to_thread.run_sync(schema.open_live, path)
    store = Store(path, connection, clock, registry, subscriptions)
    try:
        yield store
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(store.close, rescue)
