"""Remembers what a look at a worktree found, until anything that it rests on changes. It does blocking I/O.

To find a worktree's tree, git looks at every file. Lists of runs ask for it again and again, so they come here.
Whatever proves, approves or lands work does not, and looks for itself.

Linux reports no write through a hard link in another folder, so an old look that is used is also taken again, behind
the client's back.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from harness_protocol.errors import HarnessError
from harnessd.git import ignored, worktree_links
from harnessd.git.repository import Git
from harnessd.runs.worktrees.folder_watches import FolderWatches, WatchedFolders
from harnessd.runs.worktrees.worktree import Worktree

T = TypeVar("T")
_TRUSTED_FOR_S = 60


@dataclass(frozen=True)
class _Look(Generic[T]):
    """What was found, and what it rests on. `folders` is None if they cannot be watched."""

    found: T
    circumstances: object
    folders: WatchedFolders | None
    at_s: float = field(default_factory=time.monotonic)


class LastLooks(Generic[T]):
    """The last look at each worktree. Any thread may use it."""

    def __init__(self) -> None:
        self._watches = FolderWatches()
        self._looks: dict[Path, _Look[T]] = {}
        self._renewing = threading.Lock()
        self._due: set[Path] = set()
        self._background = ThreadPoolExecutor(1, "worktree-looks")

    def recall(self, worktree: Worktree, look: Callable[[], T]) -> T:
        """Return what `look` finds now. It is called only if that may differ from the last time."""
        circumstances = _circumstances_of(worktree)
        if circumstances is None:
            return look()
        last = self._looks.get(worktree.path)
        if last and last.circumstances == circumstances:
            if last.folders is None:
                return look()
            if self._watches.is_unchanged(last.folders):
                if time.monotonic() - last.at_s > _TRUSTED_FOR_S:
                    self._renew_later(worktree, look, circumstances)
                return last.found
        # No client waits for another's look.
        if not self._renewing.acquire(blocking=False):
            return look()
        try:
            return self._renew(worktree, look, circumstances)
        finally:
            self._renewing.release()

    def forget_unless(self, worktree: Worktree, found: T) -> None:
        """Drop the last look, if another has just found otherwise."""
        last = self._looks.get(worktree.path)
        if last and last.folders and last.found != found:
            self._watches.end(last.folders)

    def _renew_later(self, worktree: Worktree, look: Callable[[], T], circumstances: object) -> None:
        def renew() -> None:
            # The next list meets the same failure, and reports it.
            with self._renewing, suppress(OSError, HarnessError):
                self._renew(worktree, look, circumstances)
            self._due.discard(worktree.path)

        if worktree.path not in self._due:
            self._due.add(worktree.path)
            self._background.submit(renew)

    def _renew(self, worktree: Worktree, look: Callable[[], T], circumstances: object) -> T:
        self._watches.catch_up()
        for path in [path for path in self._looks if path == worktree.path or not path.exists()]:
            outdated = self._looks.pop(path)
            if outdated.folders:
                self._watches.end(outdated.folders)
        folders = WatchedFolders()
        is_kept = False
        try:
            # The watches come first, so that a change during the look is not missed.
            is_watched = False
            with suppress(OSError, HarnessError):
                self._watch(folders, worktree.git)
                is_watched = True
            found = look()
            if _circumstances_of(worktree) == circumstances:
                self._looks[worktree.path] = _Look(found, circumstances, folders if is_watched else None)
                is_kept = is_watched
            return found
        finally:
            if not is_kept:
                self._watches.end(folders)

    def _watch(self, group: WatchedFolders, git: Git) -> None:
        """Watch the worktree's git directory, and each folder of it that holds work or could. Raises OSError.

        Each folder is watched before it is read, so what is made in it meanwhile is either found or reported.
        """
        git_dir = git.git_dir()
        level = [git_dir]
        while level:
            level = [inner for folder in level for inner in self._enter(group, folder)]
        parents = {path.rpartition("/")[0] for path in git.entries("ls-files", "-z")}
        tracked = {git.cwd / folder for parent in parents for folder in (Path(parent), *Path(parent).parents)}
        level = [git.cwd]
        while level:
            inner = [inner for folder in level for inner in self._enter(group, folder)]
            for folder in inner:
                link = worktree_links.linked_git_dir(folder)
                if os.path.lexists(folder / ".git") and not (link and link.is_relative_to(git_dir)):
                    raise OSError(f"{folder} is a repository whose git directory is not watched")
            left_out = ignored.matching_folders(git, [folder for folder in inner if folder not in tracked])
            level = [folder for folder in inner if folder not in left_out]

    def _enter(self, group: WatchedFolders, folder: Path) -> list[Path]:
        """Watch a folder, and list those in it."""
        self._watches.add(group, folder)
        with os.scandir(folder) as entries:
            return [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]


def _circumstances_of(worktree: Worktree) -> object | None:
    """What a look rests on besides the watched folders. None if it must not be remembered."""
    if sys.platform == "linux" and worktree.can_be_written():
        # The look itself will say what is wrong.
        with suppress(OSError, HarnessError):
            return worktree.circumstances()
    return None
