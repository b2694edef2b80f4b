"""Lists the files near the top of a checkout, among which are its manifests and lock files. It does blocking I/O."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_SKIPPED_FOLDERS = frozenset(["node_modules", "target", "vendor", "venv", "testdata", "__pycache__"])
_MAX_DEPTH = 3
_MAX_FOLDERS = 300
_MAX_ENTRIES_IN_A_FOLDER = 1000


def walk(checkout: Path, names: tuple[str, ...]) -> Iterator[Path]:
    """Yield the plain files whose names end in one of `names`, outer ones first. No link is followed."""
    waiting = deque([(str(checkout), 0)])
    for _ in range(_MAX_FOLDERS):
        if not waiting:
            return
        folder, depth = waiting.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in sorted(islice(entries, _MAX_ENTRIES_IN_A_FOLDER), key=lambda entry: entry.name):
                if entry.name.endswith(names) and entry.is_file(follow_symlinks=False):
                    yield Path(entry.path)
                elif depth < _MAX_DEPTH and _is_searched(entry):
                    waiting.append((entry.path, depth + 1))


def _is_searched(entry: os.DirEntry[str]) -> bool:
    is_skipped = entry.name.startswith(".") or entry.name in _SKIPPED_FOLDERS
    return not is_skipped and entry.is_dir(follow_symlinks=False)
