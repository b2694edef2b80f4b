"""Build caches: folders that are moved into a new checkout, and out of it again before it is removed.

Everything here does blocking I/O.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness_protocol.events import digest
from harnessd.git import checkouts
from harnessd.git.repository import Git

KEPT_FOR_S = 30 * 24 * 3600


class BuildCache:
    """Moves cached folders between `cache`, where they are kept, and one checkout."""

    def __init__(self, cache: Path, checkout: Path, patterns: Sequence[str] = ()) -> None:
        self._cache = cache
        self._checkout = checkout
        # Those of the project's `caches` that are in use for this checkout.
        self.patterns = list(patterns)

    def drop_if_outdated(self, git: Git, commit: str) -> None:
        """Drop what is cached if it was built from other vendored crates than a commit's. `git` is in the checkout.

        Cargo builds again whatever is newer than its output, as all of a new checkout is. But it takes a vendored
        crate for unchanged as long as its version is.
        """
        marks = git.entries("ls-files", "-z", "--", ":(glob)**/.cargo-checksum.json")
        if not marks:
            return
        folders = sorted({os.path.dirname(os.path.dirname(mark)) or "." for mark in marks})
        listing = git("--literal-pathspecs", "ls-tree", commit, "--", *(f"{each}/" for each in folders))
        edition = self._cache / f".vendored-{digest(ascii(listing))[:16]}"
        if not edition.exists():
            checkouts.delete(self._cache)
            edition.mkdir(parents=True)

    def bring_in(self, declared: Sequence[str]) -> None:
        """Move what is cached into a new checkout. A pattern that matches a tracked file is no cache."""
        self.patterns = [pattern for pattern in declared if not any(self._checkout.glob(pattern))]
        for path in matching_folders(self._cache, self.patterns):
            _move(self._cache / path, self._checkout / path)

    def put_away(self) -> None:
        """Move the cached folders out of the checkout, in place of those that are kept."""
        for path in matching_folders(self._checkout, self.patterns):
            # It may have gone with a folder above it.
            if (self._checkout / path).exists():
                with suppress(OSError):
                    checkouts.delete(self._cache / path)
                    _move(self._checkout / path, self._cache / path)
                    os.utime(self._cache)


def matching_folders(root: Path, patterns: Sequence[str]) -> list[str]:
    """Return the relative paths of the folders that the patterns match."""
    # The tree under test may hold a link that leads out of the checkout.
    found = (path for pattern in patterns for path in root.glob(pattern))
    return [str(path.relative_to(root)) for path in found if path.is_dir() and path.resolve() == path]


def unused(caches: Path) -> list[Path]:
    """Return the caches that nothing has used for `KEPT_FOR_S`."""
    return [cache for cache in caches.iterdir() if cache.stat().st_mtime < time.time() - KEPT_FOR_S]


def _move(source: Path, destination: Path) -> None:
    # Another run may have taken it. A missing cache costs only time.
    with suppress(OSError):
        if destination.resolve() == destination:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
