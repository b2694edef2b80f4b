"""Opens the database and brings it up to date, one atomic migration at a time."""

import os
import sqlite3
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.store import backups, damage, wal

_MIGRATIONS = Path(__file__).with_name("migrations")
_OLDEST_SQLITE = (3, 37)  # STRICT tables
# A commit writes a page for each thread that it touches, so smaller pages make it cheaper.
_PAGE_BYTES = 2048
# Each checkpoint costs two syncs, so it waits until the WAL is nearly full.
_CHECKPOINT_PAGES = wal.LIMIT_BYTES // _PAGE_BYTES * 9 // 10


def shipped_migrations() -> list[str]:
    """Read the migration scripts. Script N takes a database from version N-1 to N."""
    return [script.read_text(encoding="utf-8") for script in sorted(_MIGRATIONS.glob("*.sql"))]


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Open a read-only connection, which any one thread at a time may use."""
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
    )
    connection.row_factory = sqlite3.Row
    return connection


def open_for_writing(path: Path, migrations: Sequence[str], *, back_up: bool = True) -> sqlite3.Connection:
    """Open a database, and apply the migrations that it lacks. One that is too new is left untouched."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise HarnessError(
            ErrorCode.UNUSABLE_STATE,
            f"This Python has SQLite {sqlite3.sqlite_version}; harnessd needs 3.37 or later.",
            "Install harnessd with a Python that has a newer SQLite.",
        )
    try:
        version = _stored_version(path)
        if version > len(migrations):
            raise HarnessError(
                ErrorCode.UNUSABLE_STATE,
                f"{path} was written by a newer harnessd (schema {version}; this one knows "
                f"{len(migrations)}). It has not been touched.",
                "Upgrade harnessd, or set HARNESSD_HOME to another folder.",
            )
        if back_up and 0 < version < len(migrations):
            _back_up(path, version)
        return _open_and_migrate(path, version, migrations)
    except sqlite3.Error as error:
        raise unusable(path, error) from error


def open_live(path: Path) -> sqlite3.Connection:
    """Open the daemon's own database, unless it has been emptied or is known to be damaged."""
    damage.require_not_emptied(path)
    if damage.is_suspected(path) and path.exists():
        require_sound(path)
    connection = open_for_writing(path, shipped_migrations())
    damage.record_as_sound(path)
    return connection


def unusable(path: Path, error: Exception) -> HarnessError:
    """Make the error for a database that SQLite cannot open or read."""
    if damage.is_damage(error):
        return damage.damaged(path, error)
    fix = f"Check the disk's free space. If the file is damaged, see `hctl restore --help` and {path.parent}/backups."
    return HarnessError(ErrorCode.UNUSABLE_STATE, f"Cannot use {path}: {error}.", fix)


def require_sound(path: Path) -> None:
    fault = first_fault(path)
    if fault:
        raise damage.damaged(path, fault)


def first_fault(path: Path) -> str | None:
    """Check a whole database, and return the first damage that is found."""
    try:
        with closing(backups.open_copy(path)) as connection:
            fault: str = connection.execute("PRAGMA integrity_check(1)").fetchone()[0]
    except sqlite3.Error as error:
        if not damage.is_damage(error):
            raise unusable(path, error) from error
        return str(error)
    return None if fault == "ok" else fault


def _stored_version(path: Path) -> int:
    """Read a database's schema version. A missing file is created, private and empty."""
    if not path.exists():
        # SQLite gives the WAL the mode of the database.
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        return 0
    with closing(backups.open_copy(path)) as connection:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _back_up(path: Path, version: int) -> None:
    """Copy a database before it is migrated. A migration that keeps failing makes only one copy a day."""
    folder = path.parent / "backups"
    make_private_folder(folder)
    copy = folder / f"{time.strftime('%Y%m%d')}-schema-{version}.db"
    try:
        with closing(backups.open_copy(path)) as source:
            backups.write(source, copy)
    except HarnessError as error:
        message = f"{path} must be upgraded, and is backed up first. {error.message} It has not been touched."
        raise HarnessError(
            ErrorCode.UNUSABLE_STATE, message, "Free some space, or see `hctl restore --help`."
        ) from None


def _open_and_migrate(path: Path, version: int, migrations: Sequence[str]) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    try:
        connection.executescript(
            f"""
            PRAGMA page_size = {_PAGE_BYTES};
            PRAGMA auto_vacuum = INCREMENTAL;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = {int(sys.platform == "darwin")};
            PRAGMA journal_size_limit = {wal.LIMIT_BYTES};
            PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES};
            PRAGMA temp_store = MEMORY;
            PRAGMA foreign_keys = ON;
            """
        )
        for number, script in enumerate(migrations[version:], start=version + 1):
            connection.executescript(f"BEGIN IMMEDIATE;\n{script}\nPRAGMA user_version = {number};\nCOMMIT;")
    except BaseException:
        connection.close()
        raise
    return connection
