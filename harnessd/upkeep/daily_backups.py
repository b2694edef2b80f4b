"""Makes a verified backup once a day, if anything has changed, and keeps the latest few."""

import logging
import time
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.clock import Clock
from harnessd.store import backups, damage, schema
from harnessd.store.database import Store
from harnessd.work.disk import Disk
from harnessd.work.waiting import KeyedLocks

KEPT = 7
# Held while an automatic backup is made or changed.
LOCK = "automatic backups"
_DAY_S = 24 * 3600
_RETRY_S = 3600
_HOLDS_ANYTHING = """SELECT EXISTS (SELECT 1 FROM events) OR EXISTS (SELECT 1 FROM memories)
    OR EXISTS (SELECT 1 FROM messages) OR EXISTS (SELECT 1 FROM documents) OR EXISTS (SELECT 1 FROM rules)"""
_log = logging.getLogger(__name__)


class DailyBackups:
    """The schedule of backups. `warnings` is what the status shows, and gets the reason why one is overdue."""

    def __init__(
        self, store: Store, clock: Clock, disk: Disk, locks: KeyedLocks, warnings: list[str]
    ) -> None:
        self._store = store
        self._clock = clock
        self._disk = disk
        self._locks = locks
        self._warnings = warnings
        self._warning: str | None = None
        self._commits_seen = -1
        now = clock.wall()
        times = map(backups.time_of, backups.daily(store.path.parent))
        # One with a date in the future was made under a wrong clock.
        self._due_at = max((made_at for made_at in times if made_at <= now), default=0) + _DAY_S

    async def make_if_due(self) -> None:
        """Make a backup if the last one is a day old, and something has been written since the last look."""
        now = self._clock.wall()
        commits = self._store.commits
        if now < self._due_at or commits == self._commits_seen:
            return
        try:
            if await self._store.read(lambda db: db.value(_HOLDS_ANYTHING)):
                async with self._locks.hold(LOCK):
                    await to_thread.run_sync(self._make, now)
                self._due_at = now + _DAY_S
        except (HarnessError, OSError) as error:
            _log.warning("backup_failed", extra={"problem": str(error)})
            self._due_at = now + _RETRY_S
            self._warn(f"The daily backup failed, and is tried again within the hour. {error}")
        else:
            self._commits_seen = commits
            self._warn(None)

    def _make(self, now: float) -> None:
        """Write a backup, and delete the oldest ones. Does blocking I/O."""
        store = self._store
        if self._disk.free_bytes < 2 * store.path.stat().st_size or self._disk.is_full:
            raise HarnessError(ErrorCode.DISK_FULL, "The disk has too little room for it.", "See `hctl gc`.")
        folder = store.path.parent / "backups"
        make_private_folder(folder)
        backups.remove_unfinished(folder)
        made = folder / time.strftime(backups.DAILY_NAME, time.gmtime(now))
        try:
            store.back_up(made)
        except HarnessError:
            _look_for_damage(store.path)
            raise
        # Only now, so that a damaged database never pushes out the sound copies.
        others = [path for path in backups.daily(folder.parent) if path != made]
        for old in others[: -(KEPT - 1)]:
            old.unlink()
        _log.info("backed_up", extra={"path": str(made)})

    def _warn(self, warning: str | None) -> None:
        """Replace this schedule's warning in the status. None withdraws it."""
        if self._warning:
            self._warnings.remove(self._warning)
        if warning:
            self._warnings.append(warning)
        self._warning = warning


def _look_for_damage(database: Path) -> None:
    """Raise if the live database is damaged, which may be why it could not be backed up."""
    fault = schema.first_fault(database)
    if fault:
        raise damage.report(database, fault)
