"""Build caches: folders that are moved into a new checkout, and out of it again before it is removed."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harnessd.git import checkouts

KEPT_FOR_S = 30 * 24 * 3600


def untracked(new_checkout: Path, patterns: Sequence[str]) -> list[str]:
    """What git has checked out is no cache."""
    return [pattern for pattern in patterns if not any(new_checkout.glob(pattern))]


def present(folder: Path, patterns: Sequence[str]) -> list[str]:
    # The tree under test may hold a link that leads out of the checkout.
    found = (path for pattern in patterns for path in folder.glob(pattern))
    return [str(path.relative_to(folder)) for path in found if path.is_dir() and path.resolve() == path]


def bring_in(cache: Path, checkout: Path, patterns: Sequence[str]) -> None:
    for path in present(cache, patterns):
        _move(cache / path, checkout / path)


def put_away(checkout: Path, cache: Path, patterns: Sequence[str]) -> None:
    for path in present(checkout, patterns):
        if (checkout / path).exists():
            with suppress(OSError):
                checkouts.delete(cache / path)
                _move(checkout / path, cache / path)
                os.utime(cache)


def unused(caches: Path) -> list[Path]:
    return [cache for cache in caches.iterdir() if cache.stat().st_mtime < time.time() - KEPT_FOR_S]


def _move(source: Path, destination: Path) -> None:
    # Another run may have taken it. A missing cache costs only time.
    with suppress(OSError):
        if destination.resolve() == destination:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
