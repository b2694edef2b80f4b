"""Writes and verifies copies of the database, and finds those that the daemon made by itself. Does blocking I/O."""

import calendar
import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from harness_protocol import files
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.upkeep import Backup

# "hrns", in the header of a backup and of nothing else.
_MARK = 0x68726E73
_MARK_AT = slice(68, 72)
DAILY_NAME = "daily-%Y%m%d-%H%M%S.db"
# Glob patterns for the parts of a backup's name.
_DATE = "[0-9]" * 8
_TIME = "[0-9]" * 6


def daily(state: Path) -> list[Path]:
    """List the daily backups, oldest first."""
    return sorted(state.glob(f"backups/daily-{_DATE}-{_TIME}.db"))


def time_of(daily_backup: Path) -> float:
    """Return when a daily backup was made. Its name tells, since erasing from it changes the file's own time."""
    return calendar.timegm(time.strptime(daily_backup.name, DAILY_NAME))


def automatic(state: Path) -> list[Path]:
    """List the databases that a restore replaced, the copies made before migrations, and the daily backups."""
    replaced = state.glob(f"backups/{_DATE}-*-replaced/harness.db")
    return [*sorted(replaced), *sorted(state.glob(f"backups/{_DATE}-schema-*.db")), *daily(state)]


def remove_unfinished(folder: Path) -> None:
    """Remove what a crash left of automatic backups. None may be in the making."""
    for pattern in (".daily-*", f".{_DATE}-schema-*", "*-replaced/.harness.db.*", ".draft*", "..draft*"):
        for path in folder.glob(pattern):
            path.unlink(missing_ok=True)


def write(source: sqlite3.Connection, path: Path, *, is_marked: bool = True) -> Backup:
    """Copy a database. `path` appears only once the copy is whole, checked and synced.

    Only a marked copy counts as a backup, which a later one may replace.
    """
    try:
        with files.draft_file(files.draft_beside(path), b"", durable=False) as draft:
            with closing(sqlite3.connect(draft, isolation_level=None)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                # In one step, since a stepped backup starts over whenever anything is written.
                source.backup(copy)
                mark = _MARK if is_marked else 0
                copy.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA application_id = {mark}")
            found = verify(draft)
            files.sync(draft)
            files.put_in_place(draft, path)
    except (OSError, sqlite3.Error) as error:
        if "full" in str(error) or "space" in str(error):
            code = ErrorCode.DISK_FULL
        else:
            code = ErrorCode.CONFLICT
        message = f"No backup could be written to {path}: {getattr(error, 'strerror', None) or error}."
        raise HarnessError(code, message, "Check that its folder exists, is yours and has room.") from None
    found.path = str(path)
    return found


def require_replaceable(path: Path, database: Path) -> None:
    """Raise unless a backup may be written to `path`: it must be free, or hold an earlier backup."""
    state = database.parent.resolve()
    if path.is_relative_to(state) and not path.is_relative_to(state / "backups"):
        message = f"{path} is among the daemon's own files."
        raise HarnessError(ErrorCode.CONFLICT, message, f"Put it in {state / 'backups'}, or on another disk.")
    if os.path.lexists(path) and not _is_backup(path, database):
        raise HarnessError(
            ErrorCode.CONFLICT, f"{path} exists, and is not an earlier backup.", "Name another file."
        )


def _is_backup(path: Path, database: Path) -> bool:
    # Opening one of the database's own files, only to close it, would drop SQLite's locks.
    own_files = [Path(f"{database}{suffix}") for suffix in ("", "-wal", "-shm")]
    with suppress(FileNotFoundError):
        if path.is_file() and not any(own.exists() and path.samefile(own) for own in own_files):
            with open(path, "rb") as file:
                return file.read(100)[_MARK_AT] == _MARK.to_bytes(4)
    return False


def open_copy(path: Path) -> sqlite3.Connection:
    """Open a database for reading, without leaving files beside it.

    Even a read-only connection creates WAL files, unless it is told that nothing can change.
    """
    options = "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1"
    return sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)


def verify(path: Path) -> Backup:
    """Check a backup from end to end, and describe it. Raise CHECKS_FAILED if it is not sound."""
    try:
        with closing(open_copy(path)) as copy:
            tables = {name for (name,) in copy.execute("SELECT name FROM sqlite_schema")}
            if not {"epochs", "events", "runs"} <= tables:
                raise sqlite3.DatabaseError("it is not a database of harnessd's")
            [(fault,)] = copy.execute("PRAGMA integrity_check(1)")
            if fault != "ok":
                raise sqlite3.DatabaseError(fault)
            orphan = copy.execute("PRAGMA foreign_key_check").fetchone()
            if orphan:
                raise sqlite3.DatabaseError(f"a row of {orphan[0]} refers to nothing")
            counts = dict.fromkeys(("runs", "messages", "memories"), 0)
            for name in tables & counts.keys():
                [(counts[name],)] = copy.execute(f"SELECT count(*) FROM {name}")
            [(schema,)] = copy.execute("PRAGMA user_version")
            [(latest,)] = copy.execute("SELECT (SELECT time FROM events ORDER BY id DESC LIMIT 1)")
    except sqlite3.Error as error:
        message = f"{path} is not a sound backup: {error}."
        raise HarnessError(
            ErrorCode.CHECKS_FAILED, message, "Use another, which `hctl backup` wrote."
        ) from None
    return Backup(path=str(path), bytes=path.stat().st_size, schema=schema, latest_event_at=latest, **counts)
