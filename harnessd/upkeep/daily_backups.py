"""Makes a verified backup once a day, if anything has changed, and keeps the latest few."""

import logging
import time
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.runs.services import Services
from harnessd.store import backups, damage, schema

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

    def __init__(self, services: Services, warnings: list[str]) -> None:
        self._services = services
        self._warnings = warnings
        self._warning: str | None = None
        self._commits_seen = -1
        now = services.clock.wall()
        # One with a date in the future was made under a wrong clock.
        times = [made for made in map(backups.time_of, backups.daily(services.folders.state)) if made <= now]
        self._due_at = max(times, default=0) + _DAY_S

    async def make_if_due(self) -> None:
        services = self._services
        now, commits = services.clock.wall(), services.store.commits
        if now < self._due_at or commits == self._commits_seen:
            return
        try:
            if await services.store.read(lambda db: db.value(_HOLDS_ANYTHING)):
                async with services.locks.hold(LOCK):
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
        store, disk = self._services.store, self._services.memory_service.disk
        if disk.free_bytes < 2 * store.path.stat().st_size or disk.is_full:
            raise HarnessError(ErrorCode.DISK_FULL, "The disk has too little room for it.", "See `hctl gc`.")
        make_private_folder(folder := store.path.parent / "backups")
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
        if self._warning:
            self._warnings.remove(self._warning)
        if warning:
            self._warnings.append(warning)
        self._warning = warning


def _look_for_damage(database: Path) -> None:
    if fault := schema.first_fault(database):
        raise damage.report(database, fault)
