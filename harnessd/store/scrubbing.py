"""Overwrites what deleted rows have left in the database's file, in steps between which other writes go on.

Each step folds the WAL in, and then zeroes the unused bytes of the next pages. Writes may meanwhile move a page that
has not had its turn to a place that has. So nothing else empties the WAL during a scrub, and each step also does the
pages that it finds there. Only unused bytes are written, so a crash at any moment harms nothing.
"""

import os
import sqlite3
import struct
import time
from functools import partial
from pathlib import Path

from harnessd.store import wal
from harnessd.store.page_leftovers import PageReader

_STEP_S = 0.05
_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


class Scrubber:
    """One scrub at a time, of one database. Only the writer's thread may use it, outside a transaction."""

    def __init__(self, connection: sqlite3.Connection, database: Path) -> None:
        self._connection = connection
        self._database = database
        self._file: int | None = None
        self._usual_checkpoint_pages: int | None = None
        self._next_page = 1
        self._written_since: set[int] = set()

    @property
    def is_under_way(self) -> bool:
        return self._usual_checkpoint_pages is not None

    def begin(self) -> None:
        # A file that was rebuilt by hand, as with `.recover`, has no pointer map until it is rewritten once.
        if not self._connection.execute("PRAGMA auto_vacuum").fetchone()[0]:
            self._connection.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY"
            )
        if self._file is None:
            self._file = os.open(self._database, os.O_RDWR | os.O_CLOEXEC)
        if not self.is_under_way:
            [self._usual_checkpoint_pages] = self._connection.execute("PRAGMA wal_autocheckpoint").fetchone()
        self._connection.execute("PRAGMA wal_autocheckpoint = 0")
        self._next_page = 1
        self._written_since.clear()

    def step(self) -> bool | None:
        """Do some pages. Return whether that was the last, or None if a reader keeps the WAL in use."""
        self._written_since.update(number for number in self._pages_in_the_wal() if number < self._next_page)
        if not wal.empty(self._connection):
            return None
        # The lock keeps out any other program's writes, such as those of the sqlite3 shell.
        self._connection.execute("BEGIN IMMEDIATE")
        try:
            if os.stat(f"{self._database}-wal").st_size:
                return None
            is_done = self._zero_some()
        finally:
            self._connection.rollback()
        # Its cache still has the old bytes, and would write them back.
        self._connection.execute("PRAGMA shrink_memory")
        return is_done

    def end(self) -> None:
        if self.is_under_way:
            self._connection.execute(f"PRAGMA wal_autocheckpoint = {self._usual_checkpoint_pages}")
            self._usual_checkpoint_pages = None

    def close(self) -> None:
        """Call this only after the last connection is closed: closing any of a file's descriptors drops its locks."""
        if self._file is not None:
            os.close(self._file)

    def _zero_some(self) -> bool:
        assert self._file is not None
        pages = PageReader(partial(os.pread, self._file))
        # All of these, since the next write may move any of them again.
        for number in sorted(self._written_since):
            self._zero(pages, number)
        self._written_since.clear()
        deadline = time.monotonic() + _STEP_S
        while self._next_page <= pages.page_count:
            self._zero(pages, self._next_page)
            self._next_page += 1
            if time.monotonic() > deadline:
                break
        os.fsync(self._file)
        return self._next_page > pages.page_count

    def _zero(self, pages: PageReader, number: int) -> None:
        assert self._file is not None
        for offset, length in pages.leftovers(number):
            os.pwrite(self._file, bytes(length), offset)

    def _pages_in_the_wal(self) -> list[int]:
        """List the pages that have been written since the last step. SQLite takes no lock on this file."""
        if self._next_page == 1:
            return []
        with open(f"{self._database}-wal", "rb", buffering=0) as file:
            header = file.read(_WAL_HEADER_BYTES)
            if len(header) < _WAL_HEADER_BYTES:
                return []
            [page_bytes] = struct.unpack_from(">I", header, 8)
            frames = range(
                _WAL_HEADER_BYTES, os.fstat(file.fileno()).st_size, _FRAME_HEADER_BYTES + page_bytes
            )
            numbers = [int.from_bytes(os.pread(file.fileno(), 4, offset)) for offset in frames]
        return list(filter(None, numbers))
