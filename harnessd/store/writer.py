"""The one thread that writes. It runs all waiting writes in one transaction, and syncs once for them all."""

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
from harnessd.store.transaction import Origin, Subscriptions, Transaction

_MAX_WAITING_WRITES = 10_000
_MAX_BATCH_WRITES = 512
# Closing one of these would fold a WAL into a file that it no longer belongs to. They end with the process.
_never_closed: list[sqlite3.Connection] = []


@dataclass(eq=False, slots=True)
class QueuedWrite:
    """With an `item`, the write is a joint one.

    Its function takes the items of all such writes that wait next to each other, and gives a result or an error
    for each. That spares each its own statements, which would cost it far more than its share of the sync.
    """

    function: Callable[..., Any]
    origin: Origin
    on_done: Callable[["QueuedWrite"], None]
    item: object = None
    # For maintenance, which SQLite refuses inside a transaction.
    bare: bool = False
    result: Any = None
    error: Exception | None = None
    notices: Sequence[object] = ()


class Writer:
    """`deliver` is called on the writer's thread, with each batch and its duration, once its fate is known."""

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
        self._clock = clock
        self._deliver = deliver
        self._waiting: queue.SimpleQueue[QueuedWrite | None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="store-writer")
        self._thread.start()

    def submit(self, write: QueuedWrite) -> None:
        if self._closed:
            raise HarnessError(ErrorCode.SHUTTING_DOWN, "The daemon is stopping.", "Try again in a moment.")
        if self._waiting.qsize() >= _MAX_WAITING_WRITES:
            raise HarnessError(
                ErrorCode.BUSY, "Too many writes are waiting.", "Try again in a second.", retry_after_s=1
            )
        self._waiting.put(write)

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
            if self.guard.is_displaced() and (path := rescue()):
                backups.write(self._connection, path, is_marked=False)
        finally:
            self._connection.close()

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while len(taken) < _MAX_BATCH_WRITES and not self._waiting.empty():
                taken.append(self._waiting.get())
            writes = [write for write in taken if write]
            started = time.monotonic()
            if batch := [write for write in writes if not write.bare]:
                self._commit(batch)
            for write in writes:
                if write.bare:
                    self._run_bare(write)
            if writes:
                self.guard.note_own_changes()
                self._deliver(writes, time.monotonic() - started)
                if not self.guard.has_refused and self._wal.trim():
                    self.guard.note_own_changes()
            if taken[-1] is None:
                return

    def _commit(self, batch: list[QueuedWrite]) -> None:
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            self.guard.require_untouched()
            groups = [
                list(writes) for _, writes in groupby(batch, lambda w: w if w.item is None else w.function)
            ]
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
                write.error, write.notices = _explained(error, self._path), []

    def _apply(self, writes: list[QueuedWrite], *, is_alone: bool) -> None:
        """What is alone in its transaction needs no savepoint."""
        first = writes[0]
        transaction = Transaction(self._connection, first.origin, self._clock.wall(), self._subscriptions)
        try:
            with nullcontext() if is_alone else transaction.savepoint():
                if first.item is None:
                    first.result = first.function(transaction)
                else:
                    results = first.function(transaction, [write.item for write in writes])
                    for write, result in zip(writes, results, strict=True):
                        write.result, write.error = (
                            (None, result) if isinstance(result, Exception) else (result, None)
                        )
        except Exception as error:
            if is_alone or not self._connection.in_transaction:
                raise
            for write in writes:
                write.error = _explained(error, self._path)
        first.notices = transaction.notices

    def _run_bare(self, write: QueuedWrite) -> None:
        try:
            self.guard.require_in_place()
            write.result = write.function(
                Transaction(self._connection, write.origin, self._clock.wall(), self._subscriptions)
            )
        except Exception as error:
            write.error = _explained(error, self._path)


def _pass_crash_points(batch: list[QueuedWrite], side: str) -> None:
    if crash_points.ARMED:
        for write in batch:
            crash_points.crash_point(f"commit.{getattr(write.function, '__name__', 'write')}.{side}")


def _explained(error: Exception, database: Path) -> Exception:
    """An error of SQLite's, as a person can act on it. Any other stays as it is."""
    if damage.is_damage(error):
        return damage.report(database, error)
    if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
        return disk_full()
    return error


@contextmanager
def unless_the_disk_is_full() -> Iterator[None]:
    """For a write that a reader can do without."""
    try:
        yield
    except HarnessError as error:
        if error.code != ErrorCode.DISK_FULL:
            raise


def disk_full() -> HarnessError:
    return HarnessError(
        ErrorCode.DISK_FULL, "The disk is full, so nothing was recorded.", "Free some space, then try again."
    )
