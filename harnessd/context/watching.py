"""Has a source read again when something in its folders changes."""

import logging
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import anyio

from harness_protocol.errors import HarnessError
from harnessd.context.index.layout import ShardId
from harnessd.work.waiting import Signal

# How long the folders must be quiet, and how long a stream of changes is gathered at most.
_QUIET_MS = 250
_GATHER_MS = 2000
_log = logging.getLogger(__name__)


class Watcher:
    """It watches only the folders that were indexed, each by itself, so `node_modules` costs nothing."""

    def __init__(self, request: Callable[[Collection[ShardId]], Awaitable[None]]) -> None:
        self.problem: str | None = None
        self._request = request
        self._folders: dict[ShardId, frozenset[str]] = {}
        self._changed = Signal()

    def watch(self, shard: ShardId, folders: Collection[str]) -> None:
        if frozenset(folders) != self._folders.get(shard, frozenset()):
            self._folders[shard] = frozenset(folders)
            self._changed.fire()

    async def run(self) -> None:
        while True:
            changed = self._changed.upcoming()
            async with anyio.create_task_group() as tasks:
                if any(self._folders.values()):
                    tasks.start_soon(self._follow, changed)
                try:
                    await changed.wait()
                finally:
                    # Cancellation alone does not reach the thread that watches.
                    changed.set()

    async def _follow(self, until: anyio.Event) -> None:
        from watchfiles import awatch

        folders = await anyio.to_thread.run_sync(self._present, list(self._folders.values()))
        if not folders:
            return
        changes = awatch(
            *folders,
            watch_filter=None,
            recursive=False,
            ignore_permission_denied=True,
            step=_QUIET_MS,
            debounce=_GATHER_MS,
            stop_event=until,
            rust_timeout=0,
        )
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._catch_up)
                self.problem = None
                async for batch in changes:
                    touched = {folder for _, path in batch for folder in (path, os.path.dirname(path))}
                    await self._tell(
                        [shard for shard, own in self._folders.items() if not own.isdisjoint(touched)]
                    )
        except* (OSError, RuntimeError) as errors:
            self.problem = (
                f"changes are read only by `hctl source add`, since watching failed: {errors.exceptions[0]}"
            )
            _log.warning("cannot_watch_sources", extra={"problem": self.problem})

    async def _catch_up(self) -> None:
        """A file may have changed after its source was read, and before its folder was watched."""
        await anyio.sleep(_QUIET_MS / 1000)
        await self._tell([shard for shard, folders in self._folders.items() if folders])

    async def _tell(self, shards: Collection[ShardId]) -> None:
        with suppress(HarnessError):
            await self._request(shards)

    @staticmethod
    def _present(groups: Collection[frozenset[str]]) -> list[str]:
        return list(filter(os.path.isdir, frozenset().union(*groups)))
