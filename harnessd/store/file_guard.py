"""Notices when the database's files are replaced, removed or overwritten beneath the writer.

SQLite goes on writing to the files that it has open, so each later commit would be acknowledged and then lost.
"""

import os
import sqlite3
from pathlib import Path
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError


class _FileState(NamedTuple):
    """What shows that a file has been replaced or written. All are 0 for a missing file."""

    inode: int
    size: int
    modified_ns: int


class FileGuard:
    """Compares the database's three files with how the writer left them.

    Once it has refused a write, it refuses all. Only the writer's thread may use it, but for `is_displaced`.
    """

    def __init__(self, connection: sqlite3.Connection, database: Path) -> None:
        self.is_overwritten = False
        self.has_refused = False
        self._connection = connection
        self._paths = (str(database), f"{database}-wal", f"{database}-shm")
        # Reading this also makes SQLite create the last two files.
        self._data_version = self._read_data_version()
        self._as_left = self._look()
        self._inodes = [state.inode for state in self._as_left]

    def is_displaced(self) -> bool:
        """Whether the paths now lead to other files, or to none."""
        return [state.inode for state in self._look()] != self._inodes

    def require_untouched(self) -> None:
        """Raise if the files were changed from outside. Call it before a write.

        The caller holds the write lock, so no other connection is in the middle of one.
        """
        found = self._look()
        data_version = self._read_data_version()
        is_displaced = [state.inode for state in found] != self._inodes
        is_main_overwritten = found[0] != self._as_left[0]
        # Another connection's commit, such as that of the sqlite3 shell, changes the WAL and the version.
        # A `cp` over the -shm file changes the version too, but comes with one over the database itself.
        is_wal_overwritten = found[1] != self._as_left[1] and data_version == self._data_version
        if not is_displaced and (is_main_overwritten or is_wal_overwritten):
            self.is_overwritten = True
        self._data_version = data_version
        self._refuse_if(is_displaced or self.is_overwritten)

    def require_in_place(self) -> None:
        """Raise if the files were replaced. Call it after a commit, before acknowledging that."""
        self._refuse_if(self.is_displaced())

    def note_own_changes(self) -> None:
        self._as_left = self._look()

    def _refuse_if(self, is_changed: bool) -> None:
        self.has_refused = self.has_refused or is_changed
        if self.has_refused:
            raise HarnessError(
                ErrorCode.SHUTTING_DOWN,
                f"{self._paths[0]} was replaced or removed while the daemon had it open, so the daemon is stopping.",
                "Try again in a moment. To go back to a copy, use `hctl restore FILE`.",
            )

    def _read_data_version(self) -> int:
        return int(self._connection.execute("PRAGMA data_version").fetchall()[0][0])

    def _look(self) -> list[_FileState]:
        states = []
        for path in self._paths:
            try:
                found = os.stat(path)
                states.append(_FileState(found.st_ino, found.st_size, found.st_mtime_ns))
            except (FileNotFoundError, NotADirectoryError):
                states.append(_FileState(0, 0, 0))
        return states
