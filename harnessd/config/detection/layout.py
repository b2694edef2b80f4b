"""The files of a project, listed once for all of detection."""

import os
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from harnessd.config.patterns import matcher

_MAX_FILES = 500_000
_INSTALLED = frozenset(["node_modules", "site-packages", "__pycache__", "vendor", "third_party"])
_BUILT = frozenset(["target", "dist", "build"])
# A manifest in one of these belongs to a sample or to a test's data, and is no part of the product.
_SIDE_FOLDERS = frozenset(
    [
        *("test", "tests", "__tests__", "testdata", "fixture", "fixtures", "__fixtures__", "fuzz"),
        *("example", "examples", "sample", "samples", "template", "templates", "doc", "docs"),
    ]
)


def is_side_folder(name: str) -> bool:
    """Whether a folder's name shows that it holds tests, samples, templates or docs."""
    return name.lower() in _SIDE_FOLDERS or name.startswith("_") or "{{" in name


class Layout:
    """The list of a project's files, as paths relative to `root`. Making one does blocking I/O.

    If `committed` is given, the list is those files, and any others directly in the root or in its tests folder.
    """

    def __init__(self, root: Path, committed: Collection[str] | None = None) -> None:
        self.root = root
        if committed:
            uncommitted = [*_walk(root, root / "tests"), *_walk(root, root / "test")]
            uncommitted += [path.name for path in root.iterdir() if path.is_file()]
            paths = {*committed, *uncommitted}
        else:
            paths = set(islice(_walk(root, root), _MAX_FILES))
        self._files = sorted(path for path in paths if _is_source(path))

    def files(self, *patterns: str, under: str = ".") -> list[str]:
        """Return the files under a folder that match any of the patterns, which are written as in .gitignore."""
        matches = matcher(patterns)
        start = "" if under == "." else f"{under}/"
        return [path for path in self._files if path.startswith(start) and matches(path.removeprefix(start))]

    def projects(self, *manifests: str) -> list[str]:
        """The folders that hold one of these files, outer ones first. The root is "."."""
        found = {PurePosixPath(path).parent for path in self._files if path.rpartition("/")[2] in manifests}
        return [
            str(folder)
            for folder in sorted(found)
            if not any(map(is_side_folder, folder.parts))
            and any((self.root / folder / name).is_file() for name in manifests)
        ]


def _is_source(path: str) -> bool:
    folders = path.split("/")[:-1]
    return path.isprintable() and not any(name in _INSTALLED or name.startswith(".") for name in folders)


def _walk(root: Path, start: Path) -> Iterator[str]:
    """Yield the files under `start`, leaving out other repositories, and all that is installed, built or hidden."""
    for parent, folders, names in os.walk(start):
        if parent != str(root) and (".git" in (*folders, *names) or "pyvenv.cfg" in names):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in _INSTALLED | _BUILT and name[0] != "."]
        relative = Path(parent).relative_to(root)
        yield from (str(relative / name) for name in names)
