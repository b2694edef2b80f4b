"""Frees what stopped runs can make again, and measures what the daemon keeps on the disk."""

import logging
import time
from collections import Counter
from datetime import datetime

import anyio
from anyio import to_thread

from harness_protocol.daemon import DiskUse
from harness_protocol.errors import HarnessError
from harnessd.clock import Clock
from harnessd.git.checkouts import size_bytes
from harnessd.git.repository import listed
from harnessd.runs.state import records
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Reader
from harnessd.workflow import states

# A person may want to try these, so a project's latest stopped runs keep their installs for a day.
_KEPT_RUNS = 3
_KEPT_S = 24 * 3600
_LOOK_EVERY_S = 3600
_SETTLE_S = 2
# It rests so many times as long as it has worked.
_REST = 50
_log = logging.getLogger(__name__)


class DiskKeeper:
    """Looks after the worktrees of stopped runs, a little after any run has changed."""

    def __init__(self, store: Store, worktrees: Worktrees, activity: RunActivity, clock: Clock) -> None:
        self._store = store
        self._worktrees = worktrees
        self._activity = activity
        self._clock = clock
        # When each run had last changed, as its worktree was freed.
        self._freed: dict[str, str] = {}
        self.use: DiskUse | None = None

    async def run(self) -> None:
        rest_s = 0.0
        while True:
            await anyio.sleep(max(_SETTLE_S, rest_s))
            changed = self._activity.changed.upcoming()
            began = time.monotonic()
            await self.free()
            self.use = await to_thread.run_sync(self._measure, abandon_on_cancel=True)
            rest_s = min(_LOOK_EVERY_S, _REST * (time.monotonic() - began))
            with anyio.move_on_after(_LOOK_EVERY_S):
                await changed.wait()

    async def free(self) -> None:
        """Delete the installs and builds in the worktrees that nobody is likely to want soon."""
        unwanted = await self._store.read(lambda db: _unwanted(db, self._clock.wall()))
        self._freed = {
            run.id: run.updated_at for run in unwanted if self._freed.get(run.id) == run.updated_at
        }
        for run in unwanted:
            if run.id not in self._freed and not self._worktrees.locks.is_held(run.id):
                await self._free_one(run)

    async def _free_one(self, run: RunRecord) -> None:
        async with self._worktrees.lock(run.id):
            now, since = await self._store.read(lambda db: (records.get(db, run.id), _last_turn_end(db, run)))
            if now != run:
                return
            try:
                freed = await to_thread.run_sync(lambda: self._worktrees.of(run).free_installs(since))
                if freed:
                    summary = f"Deleted what can be made again: {listed(freed)}"
                    await self._store.write(
                        lambda db: records.record_event(db, run.id, "installs.freed", summary)
                    )
            except (HarnessError, OSError) as error:
                _log.warning("installs_not_freed", extra={"run": run.id, "problem": str(error)})
        self._freed[run.id] = run.updated_at

    def _measure(self) -> DiskUse:
        """Does blocking I/O."""
        folders = self._worktrees.folders
        worktrees = [path for path in folders.worktrees() if path.is_dir()]
        return DiskUse(
            worktrees=len(worktrees),
            worktree_bytes=sum(map(size_bytes, worktrees)),
            cache_bytes=size_bytes(folders.caches) + size_bytes(folders.work / "checkouts"),
            run_bytes=sum(size_bytes(root / "runs") for root in {folders.state, folders.work}),
            index_bytes=size_bytes(folders.state / "index"),
            backup_bytes=size_bytes(folders.state / "backups"),
        )


def _unwanted(db: Reader, now: float) -> list[RunRecord]:
    """List the stopped runs with a worktree, less those that a person has, or may soon want."""
    unwanted = []
    kept: Counter[str] = Counter()
    for run in sorted(records.stopped_with_a_worktree(db), key=lambda run: run.updated_at, reverse=True):
        if run.is_working or (run.takeover_tree and run.state not in states.FINAL):
            continue
        is_recent = now - _seconds(run.updated_at) < _KEPT_S
        if run.state not in states.FINAL and is_recent and kept[run.git_dir] < _KEPT_RUNS:
            kept[run.git_dir] += 1
        else:
            unwanted.append(run)
    return unwanted


def _last_turn_end(db: Reader, run: RunRecord) -> float:
    """Return the time after which only a person can have written to a run's worktree."""
    return records.last_turn_end(db, run.id) or _seconds(run.updated_at)


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
