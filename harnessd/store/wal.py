"""Keeps the WAL within its size, which SQLite alone does not while readers overlap without a gap."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

LIMIT_BYTES = 16 * 1024 * 1024
# A long reader, such as a backup, cannot be waited for. It delays writes by a tenth of the time at most.
_WAIT_MS = 500
_PAUSE_S = 5
_SHORT_WAIT_MS = 100


class WalTrimmer:
    """Empties the WAL when it has grown past its limit, waiting a little for readers to finish."""

    def __init__(self, connection: sqlite3.Connection, database: Path) -> None:
        self._connection = connection
        self._path = f"{database}-wal"
        self._paused_until = 0.0

    def trim(self) -> bool:
        """Empty the WAL if it is too large, and return whether that was tried.

        The writer calls this between commits. While there is no new commit, new readers leave the WAL alone, so
        only the readers that have begun must be waited for.
        """
        is_tried = False
        # As with SQLite's own checkpoints, a failure loses nothing, and the next write meets its cause.
        with suppress(OSError, sqlite3.Error):
            if os.stat(self._path).st_size > LIMIT_BYTES and time.monotonic() >= self._paused_until:
                is_tried = True
                self._paused_until = time.monotonic() + _PAUSE_S
                if empty(self._connection, _WAIT_MS):
                    self._paused_until = 0
        return is_tried


def empty(connection: sqlite3.Connection, wait_ms: int = _SHORT_WAIT_MS) -> bool:
    """Fold the WAL into the database and truncate it. False if readers still use it after a short wait."""
    [usual_ms] = connection.execute("PRAGMA busy_timeout").fetchone()
    connection.execute(f"PRAGMA busy_timeout = {wait_ms}")
    try:
        is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        connection.execute(f"PRAGMA busy_timeout = {usual_ms}")
    return not is_busy
