"""Finds the paths inside a variable's value, and points those into one work tree at another.

A path may be the whole value, an entry of a list, the argument of a flag, or part of a URL or of JSON.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

_SEPARATORS = r"""\s:;,='"`()\[\]{}<>|&?#@"""
# What may stand before a path: a separator, or a short flag such as -I. A URL adds slashes.
_BEFORE = rf"(?:^|[{_SEPARATORS}])(?:-[A-Za-z]*+|!)?/*?"
_PATH_START = re.compile(rf"{_BEFORE}(?P<start>/(?!/)|~/)")
_PATH_END = re.compile(rf"[/{_SEPARATORS}]|\Z")
_MAX_PATH_CHARS = 1024
_MAX_PATHS = 1000


def with_real_paths(value: str, work_trees: Sequence[str], home: str) -> str:
    """Put the real path of a work tree wherever a link, `..` or `~` in a value leads into one.

    Afterwards `moved` can find those paths from their text alone. Does blocking I/O.
    """
    identities = {_identity(Path(folder)): folder for folder in work_trees if os.path.isdir(folder)}
    starts = [found.start("start") for found in _PATH_START.finditer(value)][:_MAX_PATHS]
    for start in reversed(starts):
        text = value[start : start + _MAX_PATH_CHARS]
        entry = _entry_into(text, identities, home)
        if entry:
            written, real = entry
            value = value[:start] + real + value[start + len(written) :]
    return value


def moved(value: str, work_trees: Sequence[str], checkout: str) -> str:
    """Return a value with each path into one of `work_trees` leading to the same place in `checkout`. Pure."""
    # The checkout may lie inside a work tree, and so is listed too. The longest match wins.
    places = {quote(os.fsencode(folder)): quote(os.fsencode(checkout)) for folder in (*work_trees, checkout)}
    places |= dict.fromkeys((*work_trees, checkout), checkout)
    present = sorted((folder for folder in places if folder in value), key=len, reverse=True)
    if not present:
        return value
    pattern = rf"({_BEFORE})({'|'.join(map(re.escape, present))})(?=[/{_SEPARATORS}]|\Z)"
    return re.sub(pattern, lambda found: found[1] + places[found[2]], value)


def _entry_into(text: str, identities: dict[object, str], home: str) -> tuple[str, str] | None:
    """Find the shortest start of `text` that is a path into a work tree. Returns it, and its real path.

    A name may hold a space or a colon, so every place where the path could end is tried.
    """
    for end in _PATH_END.finditer(text, 1):
        written = text[: end.start()]
        path = home + written[1:] if written.startswith("~") else written
        if not os.path.exists(path):
            if end[0] == "/":
                return None
            continue
        ups = re.match(r"(?:/\.\.)+(?![^/])", text[end.start() :])
        if ups:
            written += ups[0]
            path += ups[0]
        real = Path(os.path.realpath(path))
        for folder in (real, *real.parents):
            work_tree = identities.get(_identity(folder))
            if work_tree:
                return written, str(work_tree / real.relative_to(folder))
        if ups and any(path.startswith(f"{work_tree}/") for work_tree in identities.values()):
            # It leaves the work tree again, as ../sibling does, and must not move with it.
            return written, str(real)
    return None


def _identity(path: Path) -> object:
    """Return what is the same for a folder however its path is spelled: through a mount, or in another letter case."""
    with suppress(OSError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return path
