"""Reports a database that is damaged or emptied, and names the backup to go back to. Does blocking I/O."""

import shlex
import sqlite3
from contextlib import suppress
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.store import backups

# Empty files beside the database, by which one start of the daemon tells the next.
_CREATED = "store-created"  # the database has existed
_SUSPECTED = "store-suspected"  # all of it must be checked before it is used
_OVERWRITTEN = "store-overwritten"  # another program wrote over it


def is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def report(database: Path, fault: object) -> HarnessError:
    """Make the error for damage that has just been met, and have the next start check the whole file."""
    with suppress(OSError):
        database.with_name(_SUSPECTED).touch(0o600)
    return damaged(database, fault)


def damaged(database: Path, fault: object) -> HarnessError:
    fault = " ".join(str(fault).split())
    return HarnessError(
        ErrorCode.UNUSABLE_STATE, f"{database} is damaged: {fault}.", restore_advice(database)
    )


def record_overwrite(database: Path) -> None:
    """Have the next start check the whole file, and tell of the overwrite."""
    with suppress(OSError):
        database.with_name(_SUSPECTED).touch(0o600)
        database.with_name(_OVERWRITTEN).touch(0o600)


def take_overwrite_warnings(database: Path) -> list[str]:
    """Return what the status should say of an overwrite that the last daemon met, only once."""
    marker = database.with_name(_OVERWRITTEN)
    if not marker.exists():
        return []
    marker.unlink()
    return [
        f"Another program wrote over {database} while the last daemon ran. If that was an older copy, what was "
        f"recorded since is not in it. The automatic backups are in {database.parent / 'backups'}."
    ]


def is_suspected(database: Path) -> bool:
    return database.with_name(_SUSPECTED).exists()


def record_as_sound(database: Path) -> None:
    database.with_name(_CREATED).touch(0o600)
    database.with_name(_SUSPECTED).unlink(missing_ok=True)


def require_not_emptied(database: Path) -> None:
    """Refuse to take the loss of a database for a first start."""
    marker = database.with_name(_CREATED)
    if not marker.exists() or (database.exists() and database.stat().st_size):
        return
    what = "has been emptied" if database.exists() else "is missing"
    raise HarnessError(
        ErrorCode.UNUSABLE_STATE,
        f"{database} {what}, though this state folder has had a database.",
        f"{restore_advice(database)} To start afresh instead, move {marker} aside.",
    )


def restore_advice(database: Path) -> str:
    """Say how to go back to the latest backup."""
    copies = backups.daily(database.parent) or backups.automatic(database.parent)
    if copies:
        return f"Go back to the latest backup: `hctl restore {shlex.quote(str(copies[-1]))}`."
    return f"{database.parent / 'backups'} has no automatic backup. If you have one: `hctl restore FILE`."
