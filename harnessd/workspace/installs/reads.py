"""Finds out which of a checkout's files a command reads, by their access times. It does blocking I/O.

That is how an install which builds from the project's own source is told from one that only reads its `inputs`,
whatever tools it uses. Where the disk records no access times, every file counts as read.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path


class ReadWatch:
    """Watches some files of a checkout, from when it is made."""

    def __init__(self, checkout: Path, files: Iterable[str]) -> None:
        self._checkout = checkout
        self._before = {path: self._reset(path) for path in files}
        self._by_size: dict[int, list[str]] = defaultdict(list)
        for path, facts in self._before.items():
            if facts.st_size and not (checkout / path).is_symlink():
                self._by_size[facts.st_size].append(path)
        self._reset(".git")
        (checkout / ".git").read_bytes()
        self._is_recorded = (checkout / ".git").stat().st_atime_ns > 0

    def _reset(self, path: str) -> os.stat_result:
        """Put a file's access time before its last change, as `relatime` records only the first read after one."""
        file = self._checkout / path
        os.utime(file, ns=(0, file.lstat().st_mtime_ns), follow_symlinks=False)
        return file.lstat()

    @property
    def files(self) -> Collection[str]:
        return self._before.keys()

    def files_read(self) -> set[str]:
        """List those that have been read, linked, changed or removed. Call it before `originals_of`."""
        read = set(self._before)
        if self._is_recorded:
            for path, before in self._before.items():
                with suppress(OSError):
                    now = (self._checkout / path).lstat()
                    if (now.st_atime_ns, now.st_ctime_ns) == (before.st_atime_ns, before.st_ctime_ns):
                        read.remove(path)
        return read

    def originals_of(self, copy: str, size_bytes: int) -> list[str]:
        """List the watched files that have another file's content. A reflink is made without reading."""
        candidates = self._by_size.get(size_bytes)
        if not candidates:
            return []
        content = Path(copy).read_bytes()
        originals = []
        for path in candidates:
            with suppress(OSError):
                if (self._checkout / path).read_bytes() == content:
                    originals.append(path)
        return originals
