"""Has a source read again when something in its folders changes.

On macOS each source gets one recursive watch, since FSEvents starts its stream afresh for every path that is added.
Linux has no recursive watch: inotify needs one for each folder, and allows a user only so many. So there only the
folders that were indexed are watched, and `node_modules` costs nothing.
"""

import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import anyio
from anyio import from_thread, to_thread

from harness_protocol.errors import HarnessError
from harnessd.memory.index.layout import ShardId
from harnessd.work.waiting import Signal

# How long the folders must be quiet, and how long a stream of changes is gathered at most.
_QUIET_MS = 250
_GATHER_MS = 2000
_log = logging.getLogger(__name__)


class SourceWatcher:
    """Watches the folders of all sources, on one thread, and calls `request` with the sources that have changed."""

    def __init__(self, request: Callable[[Collection[ShardId]], Awaitable[None]]) -> None:
        self.problem: str | None = None
        self.is_recursive = sys.platform != "linux"
        self._request = request
        self._folders: dict[ShardId, frozenset[str]] = {}
        self._changed = Signal()

    def watch(self, shard: ShardId, folders: Collection[str]) -> None:
        """Set the folders of a source that were indexed."""
        before = self._paths_to_watch(self._folders.get(shard, frozenset()))
        self._folders[shard] = frozenset(folders)
        if self._paths_to_watch(self._folders[shard]) != before:
            self._changed.fire()

    def watched_paths(self) -> set[str]:
        return {path for folders in self._folders.values() for path in self._paths_to_watch(folders)}

    def _paths_to_watch(self, folders: frozenset[str]) -> frozenset[str]:
        if self.is_recursive and folders:
            root = min(folders, key=len)
            return frozenset([root])
        return folders

    async def run(self) -> None:
        """Watch until cancelled, and start afresh whenever the set of folders changes."""
        while True:
            changed = self._changed.upcoming()
            stop = threading.Event()
            paths = self.watched_paths()
            async with anyio.create_task_group() as tasks:
                if paths:
                    tasks.start_soon(self._follow, paths, stop)
                try:
                    await changed.wait()
                finally:
                    # Cancellation does not reach the thread that watches.
                    stop.set()

    async def _follow(self, paths: set[str], stop: threading.Event) -> None:
        self.problem = None
        try:
            await to_thread.run_sync(self._watch_until, paths, stop, limiter=anyio.CapacityLimiter(1))
        except (OSError, RuntimeError) as error:
            self.problem = f"changes are read only by `hctl source add`, since watching failed: {error}"
            _log.warning("cannot_watch_sources", extra={"problem": self.problem})

    def _watch_until(self, paths: set[str], stop: threading.Event) -> None:
        """Watch these folders on the calling thread, until `stop` is set."""
        import watchfiles

        present = [path for path in paths if os.path.isdir(path)]
        if not present:
            return
        batches = watchfiles.watch(
            *present,
            watch_filter=None,
            recursive=self.is_recursive,
            ignore_permission_denied=True,
            step=_QUIET_MS,
            debounce=_GATHER_MS,
            stop_event=stop,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
        )
        for number, batch in enumerate(batches):
            if number == 0:
                # A file may have changed after its source was read, and before its folder was watched.
                from_thread.run(self._request_touched, paths)
            elif batch:
                changed = {path for _, path in batch}
                from_thread.run(self._request_touched, changed | set(map(os.path.dirname, changed)))

    async def _request_touched(self, touched: set[str]) -> None:
        shards = [shard for shard, folders in self._folders.items() if not folders.isdisjoint(touched)]
        with suppress(HarnessError):
            await self._request(shards)
