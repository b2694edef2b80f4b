"""Tells whether anything in some folders has changed, without looking at them. It does blocking I/O.

Linux queues an inotify event within the call that makes the change, and the queue is read when the question is asked.
So there is no moment in which a change has been made and is not known. A library's watcher, which hears on a thread
of its own, cannot promise that, and nor can macOS. There, nothing can be watched.
"""

import os
import struct
import sys
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# From inotify(7): MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF and MOVE_SELF.
_ANY_CHANGE = 0xFCE
_ONLYDIR = 0x01000000
_DONT_FOLLOW = 0x02000000
_ONESHOT = 0x80000000
# An event's watch, kind and cookie, and the length of the name that follows it.
_EVENT = struct.Struct("iIII")
_OVERFLOW = -1
# The user's editor, and our sources, need watches too.
_SHARE_OF_WATCHES = 4


@dataclass(eq=False)
class WatchedFolders:
    """Folders that are watched as one. After the first change in any, none is."""

    is_intact: bool = True
    watches: list[int] = field(default_factory=list)


class FolderWatches:
    """All the watches, on one inotify instance, which is opened at the first use. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inotify: _Inotify | None = None
        self._groups: dict[int, WatchedFolders] = {}

    def add(self, group: WatchedFolders, folder: Path) -> None:
        """Watch a folder and its entries, but not what is in its subfolders. Raises OSError if it cannot."""
        with self._lock:
            self._inotify = self._inotify or _Inotify()
            if len(self._groups) >= self._inotify.max_watches:
                raise OSError("no watch is left")
            watch = self._inotify.add(folder)
            if watch in self._groups:
                raise OSError(f"{folder} is watched already")
            self._groups[watch] = group
            group.watches.append(watch)

    def is_unchanged(self, group: WatchedFolders) -> bool:
        """Whether nothing has changed in any folder of the group since it was added."""
        self.catch_up()
        return group.is_intact

    def catch_up(self) -> None:
        """End the watches of every group in which something has changed."""
        with self._lock:
            for watch in self._inotify.fired() if self._inotify else []:
                if watch == _OVERFLOW:
                    for group in set(self._groups.values()):
                        self._end(group)
                elif watch in self._groups:
                    self._end(self._groups[watch])

    def end(self, group: WatchedFolders) -> None:
        with self._lock:
            self._end(group)

    def _end(self, group: WatchedFolders) -> None:
        group.is_intact = False
        while self._inotify and group.watches:
            watch = group.watches.pop()
            del self._groups[watch]
            self._inotify.remove(watch)
            # Each removal is an event too, and enough of them would overflow the queue.
            self._inotify.read_ahead()


class _Inotify:
    """One inotify instance, whose watches each fire once. Making it raises OSError where there is none."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("only Linux has inotify")
        import ctypes

        allowed = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        self.max_watches: int = allowed // _SHARE_OF_WATCHES
        self._libc: ctypes.CDLL = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError("no inotify instance is left")
        weakref.finalize(self, os.close, self._descriptor)
        self._fired: list[int] = []

    def add(self, folder: Path) -> int:
        mask = _ANY_CHANGE | _ONLYDIR | _DONT_FOLLOW | _ONESHOT
        watch: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask)
        if watch < 0:
            raise OSError(f"{folder} cannot be watched")
        return watch

    def remove(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self._descriptor, watch)

    def read_ahead(self) -> None:
        """Empty the system's queue, and keep its events for `fired`."""
        with suppress(BlockingIOError):
            while events := os.read(self._descriptor, 65536):
                offset = 0
                while offset < len(events):
                    watch, _, _, name_bytes = _EVENT.unpack_from(events, offset)
                    self._fired.append(watch)
                    offset += _EVENT.size + name_bytes

    def fired(self) -> list[int]:
        """List the watches that have fired or ended since the last call."""
        self.read_ahead()
        fired, self._fired = self._fired, []
        return fired
