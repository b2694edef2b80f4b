"""The one thread that writes to the database.

A write is a plain function of a `Transaction`. The thread takes all writes that are waiting, runs them in one
SQLite transaction, and syncs once for them all. A sync costs far more than a write, so this group commit is what
lets many clients write quickly although each is answered only when its change is on the disk.

Each write runs in a savepoint, so one that raises is undone alone. An error that ends the whole transaction, such
as a full disk, fails every write of the batch.

With a single writer, no write ever waits for a lock or has to be retried, and it can read, decide and write without
a race. This connection also does every checkpoint, which avoids the WAL-reset fault of SQLite before 3.51.3. The
price is that a slow write holds up all others, so a write must never do slow work.
"""

import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd import crash_points
from harnessd.clock import Clock
from harnessd.store import backups, damage, wal
from harnessd.store.file_guard import FileGuard
from harnessd.store.page_leftovers import UnexpectedPage
from harnessd.store.scrubbing import Scrubber
from harnessd.store.transaction import Origin, Subscriptions, Transaction

_MAX_WAITING_WRITES = 10_000
_MAX_BATCH_WRITES = 512
# Closing one of these would fold a WAL into a file that it no longer belongs to. They end with the process.
_never_closed: list[sqlite3.Connection] = []


@dataclass(eq=False, slots=True)
class QueuedWrite:
    """A write that waits for the writer and, once that is done with it, its outcome.

    A write with an `item` is a batched one. Its function is called once with the items of all such writes that
    wait next to each other, and returns a result or an error for each. That spares each its own statements, which
    would cost it far more than its share of the sync.
    """

    function: Callable[..., Any]
    origin: Origin
    on_done: Callable[["QueuedWrite"], None]
    item: object = None
    # Maintenance, such as a checkpoint, runs outside a transaction, since SQLite refuses it inside one.
    is_maintenance: bool = False
    result: Any = None
    error: Exception | None = None
    notices: Sequence[object] = ()


class Writer:
    """Owns the writing connection, and the thread that uses it.

    `deliver` is called on that thread with each batch and its duration, once the outcome of its writes is known.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        path: Path,
        clock: Clock,
        deliver: Callable[[list[QueuedWrite], float], object],
        subscriptions: Subscriptions,
    ) -> None:
        self._subscriptions = subscriptions
        self._connection = connection
        self._path = path
        self.guard = FileGuard(connection, path)
        self._wal = wal.WalTrimmer(connection, path)
        self.scrubber = Scrubber(connection, path)
        self._clock = clock
        self._deliver = deliver
        self._waiting: queue.SimpleQueue[QueuedWrite | None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="store-writer")
        self._thread.start()

    def submit(self, write: QueuedWrite) -> None:
        """Queue a write, or raise if the writer is closed or its queue is full."""
        if self._closed:
            raise HarnessError(ErrorCode.SHUTTING_DOWN, "The daemon is stopping.", "Try again in a moment.")
        if self._waiting.qsize() >= _MAX_WAITING_WRITES:
            raise HarnessError(
                ErrorCode.BUSY, "Too many writes are waiting.", "Try again in a second.", retry_after_s=1
            )
        self._waiting.put(write)

    def empty_wal(self) -> None:
        """Only a maintenance write may call this."""
        wal.empty(self._connection)

    def close(self, rescue: Callable[[], Path | None]) -> None:
        """Commit what is waiting, then close the connection.

        If its files have lost their names, only the connection still has what was acknowledged. That is
        written to the path that `rescue` gives.
        """
        self._closed = True
        self._waiting.put(None)
        self._thread.join()
        if self.guard.is_overwritten:
            _never_closed.append(self._connection)
            damage.record_overwrite(self._path)
            return
        try:
            path = rescue() if self.guard.is_displaced() else None
            if path:
                backups.write(self._connection, path, is_marked=False)
        finally:
            self._connection.close()
            self.scrubber.close()

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while len(taken) < _MAX_BATCH_WRITES and not self._waiting.empty():
                taken.append(self._waiting.get())
            writes = [write for write in taken if write]
            if writes:
                self._run_batch(writes)
            # `close` puts None last.
            if taken[-1] is None:
                return

    def _run_batch(self, writes: list[QueuedWrite]) -> None:
        started_at = time.monotonic()
        ordinary = [write for write in writes if not write.is_maintenance]
        if ordinary:
            self._commit(ordinary)
        for write in writes:
            if write.is_maintenance:
                self._run_maintenance(write)
        self.guard.note_own_changes()
        self._deliver(writes, time.monotonic() - started_at)
        if not self.guard.has_refused and not self.scrubber.is_under_way and self._wal.trim():
            self.guard.note_own_changes()

    def _commit(self, batch: list[QueuedWrite]) -> None:
        """Run a batch in one transaction, and leave each write's result or error in it."""
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            self.guard.require_untouched()
            groups = [list(writes) for _, writes in groupby(batch, _group_key)]
            for writes in groups:
                self._apply(writes, is_alone=len(groups) == 1)
            _pass_crash_points(batch, "before")
            self._connection.execute("COMMIT")
            _pass_crash_points(batch, "after")
            self.guard.require_in_place()
        except Exception as error:
            if self._connection.in_transaction:
                self._connection.rollback()
            for write in batch:
                write.error = _explain(error, self._path)
                write.notices = []

    def _apply(self, writes: list[QueuedWrite], *, is_alone: bool) -> None:
        """Run one write, or one group of batched writes. What is alone in its transaction needs no savepoint."""
        first = writes[0]
        db = Transaction(self._connection, first.origin, self._clock.wall(), self._subscriptions)
        try:
            with nullcontext() if is_alone else db.savepoint():
                _call(db, writes)
        except Exception as error:
            if is_alone or not self._connection.in_transaction:
                raise
            for write in writes:
                write.error = _explain(error, self._path)
        first.notices = db.notices

    def _run_maintenance(self, write: QueuedWrite) -> None:
        try:
            self.guard.require_in_place()
            db = Transaction(self._connection, write.origin, self._clock.wall(), self._subscriptions)
            write.result = write.function(db)
        except Exception as error:
            write.error = _explain(error, self._path)


def _group_key(write: QueuedWrite) -> object:
    """Return a key that neighbouring writes share only if they are batched writes of one function."""
    if write.item is None:
        return write
    return write.function


def _call(db: Transaction, writes: list[QueuedWrite]) -> None:
    """Call the function of a group of writes, and hand each write its outcome."""
    first = writes[0]
    if first.item is None:
        first.result = first.function(db)
        return
    outcomes = first.function(db, [write.item for write in writes])
    for write, outcome in zip(writes, outcomes, strict=True):
        if isinstance(outcome, Exception):
            write.error = outcome
        else:
            write.result = outcome


def _pass_crash_points(batch: list[QueuedWrite], side: str) -> None:
    if crash_points.ARMED:
        for write in batch:
            crash_points.crash_point(f"commit.{getattr(write.function, '__name__', 'write')}.{side}")


def _explain(error: Exception, database: Path) -> Exception:
    """Turn an error of SQLite's into one that a person can act on. Any other stays as it is."""
    if damage.is_damage(error) or isinstance(error, UnexpectedPage):
        return damage.report(database, error)
    if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
        return disk_full()
    return error


@contextmanager
def unless_the_disk_is_full() -> Iterator[None]:
    """Ignore a full disk in the block. It is for a write that a read can do without."""
    try:
        yield
    except HarnessError as error:
        if error.code != ErrorCode.DISK_FULL:
            raise


def disk_full() -> HarnessError:
    return HarnessError(
        ErrorCode.DISK_FULL, "The disk is full, so nothing was recorded.", "Free some space, then try again."
    )
