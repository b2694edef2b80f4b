"""Removes what was forgotten or erased from the automatic backups, and leaves the rest of each as it was."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec
from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harnessd.memory import memories, threads
from harnessd.memory.erasure import Forgotten
from harnessd.projects import forgetting, project_records
from harnessd.store import backups, schema
from harnessd.store.database import Store
from harnessd.store.transaction import Origin, Subscriptions, Transaction
from harnessd.upkeep import daily_backups
from harnessd.work.outbox import Lease
from harnessd.work.waiting import KeyedLocks

# A function that changes a copy of a backup, and says whether there was anything to change.
Edit = Callable[[Transaction], bool]
_log = logging.getLogger(__name__)


class BackupEditor:
    """Applies a change to each of the automatic backups."""

    def __init__(self, store: Store, state: Path, locks: KeyedLocks, subscriptions: Subscriptions) -> None:
        self._store = store
        self._state = state
        self._locks = locks
        self._subscriptions = subscriptions

    async def forget(self, job: Lease) -> None:
        """Do the outbox job that removes a forgotten memory, thread or project from the backups."""
        forgotten = msgspec.json.decode(job.payload, type=Forgotten)
        # A backup may have the item under a project that has since been joined to this one.
        others = set(await self._store.read(project_records.keys_by_id)) - {forgotten.project}

        def forget_in_backup(db: Transaction) -> bool:
            if forgotten.memory:
                return _forget_memory(db, forgotten.memory, others)
            if forgotten.threads:
                return _forget_threads(db, forgotten.threads, others)
            return _forget_project(db, forgotten, others)

        await self.edit_all(forget_in_backup, needs_present_schema=True)

    async def edit_all(self, edit: Edit, *, needs_present_schema: bool = False) -> int:
        """Apply `edit` to each backup, and return how many it changed.

        With `needs_present_schema`, an older backup is migrated first, and stays migrated if it is changed.
        """

        def edit_each() -> int:
            backups.remove_unfinished(self._state / "backups")
            paths = backups.automatic(self._state)
            return len([path for path in paths if self._edit(path, edit, needs_present_schema)])

        async with self._locks.hold(daily_backups.LOCK):
            return await to_thread.run_sync(edit_each)

    def _edit(self, path: Path, edit: Edit, needs_present_schema: bool) -> bool:
        """Edit one backup. It is replaced only by a verified copy, so a crash or a full disk leaves it as it was."""
        try:
            version = backups.verify(path).schema
        except HarnessError:
            # It cannot be restored, nor edited, and it may hold the text.
            _log.warning("damaged_backup_removed", extra={"path": str(path)})
            _remove(path, "-wal", "-shm", "")
            return True
        draft = self._state / "backups/.draft"
        migrations = schema.shipped_migrations()
        if not needs_present_schema:
            migrations = [""] * version
        try:
            with closing(backups.open_copy(path)) as source:
                backups.write(source, draft)
            with closing(schema.open_for_writing(draft, migrations, back_up=False)) as connection:
                connection.execute("BEGIN")
                db = Transaction(connection, Origin(provenance="erase"), time.time(), self._subscriptions)
                is_changed = edit(db)
                connection.execute("COMMIT")
                if is_changed:
                    _replace(path, connection)
        finally:
            _remove(draft, "-wal", "-shm", "")
        return is_changed


def _replace(path: Path, edited: sqlite3.Connection) -> None:
    # Rewriting the file drops the free pages, which still have the text.
    edited.executescript("PRAGMA temp_store = FILE; VACUUM")
    if Path(f"{path}-wal").exists():
        # Folded in first, since the edited copy must not be read with this WAL.
        with closing(sqlite3.connect(path)) as replaced:
            replaced.execute("PRAGMA journal_mode = DELETE")
    backups.write(edited, path)
    _remove(path, "-wal", "-shm")


def _remove(path: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _forget_memory(db: Transaction, memory_id: str, other_projects: set[int]) -> bool:
    rows = db.rows("SELECT number, project FROM memories WHERE id = ?", memory_id)
    numbers = [number for number, project in rows if project not in other_projects]
    for number in numbers:
        memories.forget(db, number)
    return bool(numbers)


def _forget_threads(db: Transaction, names: list[str], other_projects: set[int]) -> bool:
    # Forks come after their parents, and go before them.
    rows = db.rows("SELECT project, name FROM threads ORDER BY id DESC")
    found = [
        (project, name) for project, name in rows if digest(name) in names and project not in other_projects
    ]
    for project, name in found:
        threads.forget(db, project, name, with_forks=True)
    return bool(found)


def _forget_project(db: Transaction, forgotten: Forgotten, other_projects: set[int]) -> bool:
    is_changed = False
    for project, key in project_records.keys_by_id(db).items():
        folders = project_records.list_folders(db, key)
        was_there = any(digest(folder.path) in forgotten.folders for folder in folders)
        if project == forgotten.project or (was_there and project not in other_projects):
            forgetting.delete_project(db, key)
            is_changed = True
    return is_changed
