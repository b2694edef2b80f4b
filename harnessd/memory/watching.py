"""Has a source read again when something in its folders changes, unless git ignores it.

On macOS each source gets one recursive watch, since FSEvents starts its stream afresh for every path that is added.
Linux has no recursive watch: inotify needs one for each folder, and allows a user only so many. So there only the
folders that were indexed are watched, and `node_modules` costs nothing.

A watch cannot be given more folders, so a new one takes over when they change. The old one goes on until the new one
is in place. So no change falls between them, and only the sources with new folders need to be read again.
"""

import logging
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
from anyio import from_thread, to_thread

from harness_protocol.errors import HarnessError
from harnessd.config.project import FILE_NAME
from harnessd.git.ignored import are_still_ignored
from harnessd.memory.index.layout import ShardId
from harnessd.work.waiting import Signal

# How long the folders must be quiet, and how long a stream of changes is gathered at most.
_QUIET_MS = 250
_GATHER_MS = 2000
# These decide what is indexed, even if git ignores them.
_RULE_FILES = (".gitignore", ".git", FILE_NAME)
# Asking git takes a process for each folder. Past this many, a scan is cheaper.
_MAX_FOLDERS_TO_ASK_ABOUT = 8
_log = logging.getLogger(__name__)


@dataclass
class _Source:
    """What the last scan of a source found."""

    folders: frozenset[str]
    ignored: frozenset[str]
    # The ignored paths whose changes have been let pass since that scan.
    passed_over: set[str] = field(default_factory=set)


@dataclass
class _Watch:
    """One watch of a fixed set of paths, which has a thread of its own."""

    paths: set[str]
    has_begun: anyio.Event = field(default_factory=anyio.Event)  # it is in place, or has ended
    has_ended: anyio.Event = field(default_factory=anyio.Event)
    # The first has it report what it has seen, and then end. The second ends it at once.
    retire: threading.Event = field(default_factory=threading.Event)
    stop: threading.Event = field(default_factory=threading.Event)


class SourceWatcher:
    """Watches the folders of all sources, and calls `request` with the sources that have changed."""

    def __init__(self, request: Callable[[Collection[ShardId]], Awaitable[None]]) -> None:
        self.problem: str | None = None
        self.is_recursive = sys.platform != "linux"
        self._request = request
        self._sources: dict[ShardId, _Source] = {}
        # The sources that may have changed unseen. They are read again once the next watch is in place.
        self._unseen: set[ShardId] = set()
        self._is_outdated = False
        self._changed = Signal()

    def watch(self, shard: ShardId, folders: Collection[str], ignored: Collection[str] = ()) -> None:
        """Set the folders of a source that were indexed, and those of their entries that git ignores."""
        before = self._sources.pop(shard, _Source(frozenset(), frozenset()))
        now = _Source(frozenset(folders), frozenset(ignored))
        if folders:
            self._sources[shard] = now
        old_paths = self._paths_to_watch(before.folders)
        new_paths = self._paths_to_watch(now.folders)
        # A file may have changed after it was read: before its folder was watched, or while it passed for ignored.
        if new_paths - old_paths or before.passed_over - now.ignored:
            self._renew([shard])
        elif new_paths != old_paths:
            self._renew([])

    def watched_paths(self) -> set[str]:
        return {path for source in self._sources.values() for path in self._paths_to_watch(source.folders)}

    def _paths_to_watch(self, folders: frozenset[str]) -> frozenset[str]:
        if self.is_recursive and folders:
            root = min(folders, key=len)
            return frozenset([root])
        return folders

    def _renew(self, unseen: Collection[ShardId]) -> None:
        self._unseen.update(unseen)
        self._is_outdated = True
        self._changed.fire()

    async def run(self) -> None:
        """Watch until cancelled, with a new watch whenever the set of folders changes."""
        old = new = _Watch(set())
        old.has_ended.set()
        async with anyio.create_task_group() as tasks:
            try:
                while True:
                    if not self._is_outdated:
                        await self._changed.upcoming().wait()
                    self._is_outdated = False
                    unseen, self._unseen = self._unseen, set()
                    new = _Watch(self.watched_paths())
                    tasks.start_soon(self._follow, new)
                    await new.has_begun.wait()
                    await self._hand_over(old, new, unseen)
                    old = new
            finally:
                # Cancellation does not reach the threads that watch.
                old.stop.set()
                new.stop.set()

    async def _hand_over(self, old: _Watch, new: _Watch, unseen: set[ShardId]) -> None:
        """End the old watch, and have the sources read that neither has followed throughout."""
        was_watching = not old.has_ended.is_set()
        old.retire.set()
        await old.has_ended.wait()
        if new.has_ended.is_set():
            if was_watching:
                # The system may have room for one watch, and not for two.
                self._renew(unseen)
            return
        self.problem = None
        with suppress(HarnessError):
            await self._request([shard for shard in self._sources if shard in unseen or not was_watching])

    async def _follow(self, watch: _Watch) -> None:
        try:
            await to_thread.run_sync(self._watch_until_ended, watch, limiter=anyio.CapacityLimiter(1))
        except (OSError, RuntimeError) as error:
            self.problem = f"changes are read only by `hctl source add`, since watching failed: {error}"
            _log.warning("cannot_watch_sources", extra={"problem": self.problem})
        watch.has_ended.set()
        watch.has_begun.set()

    def _watch_until_ended(self, watch: _Watch) -> None:
        """Watch on the calling thread."""
        import watchfiles

        present = [path for path in watch.paths if os.path.isdir(path)]
        if not present:
            return
        batches = watchfiles.watch(
            *present,
            watch_filter=None,
            recursive=self.is_recursive,
            ignore_permission_denied=True,
            step=_QUIET_MS,
            debounce=_GATHER_MS,
            stop_event=watch.stop,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
        )
        is_last = False
        for number, batch in enumerate(batches):
            if number == 0:
                from_thread.run_sync(watch.has_begun.set)
            if batch:
                replaced = {path for change, path in batch if change != watchfiles.Change.modified}
                from_thread.run(self._on_changes, {path for _, path in batch}, replaced & watch.paths)
            if is_last:
                return
            is_last = watch.retire.is_set()

    async def _on_changes(self, changed: set[str], replaced_folders: set[str]) -> None:
        """Have the sources read that these paths belong to."""
        shards = []
        for shard, source in list(self._sources.items()):
            if not source.folders.isdisjoint(replaced_folders):
                # A watch does not pass to a new folder of the same name.
                self._renew([shard])
            own = [
                path for path in changed if path in source.folders or os.path.dirname(path) in source.folders
            ]
            if not own:
                continue
            ignored = await to_thread.run_sync(_if_all_ignored, own, source.ignored)
            if ignored is None or self._sources.get(shard) is not source:
                shards.append(shard)
            else:
                source.passed_over |= ignored
        with suppress(HarnessError):
            await self._request(shards)


def _if_all_ignored(paths: Collection[str], ignored: frozenset[str]) -> set[str] | None:
    """Return the entries of `ignored` that have changed and still exist, or None if anything else has changed.

    Does blocking I/O.
    """
    entries = set()
    names_by_folder = defaultdict(list)
    for path in paths:
        folder, name = os.path.split(path)
        if name in _RULE_FILES:
            return None
        if os.path.lexists(path):
            entries.add(path + "/" * os.path.isdir(path))
            names_by_folder[folder].append(name)
        elif ignored.isdisjoint([path, f"{path}/"]):
            return None
    if not entries <= ignored or len(names_by_folder) > _MAX_FOLDERS_TO_ASK_ABOUT:
        return None
    if not all(are_still_ignored(folder, names) for folder, names in names_by_folder.items()):
        return None
    return entries
