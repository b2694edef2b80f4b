"""Keeps the files of `copy`, which are often secrets, out of git. Everything here does blocking I/O."""

import filecmp
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from harnessd.git.repository import Git
from harnessd.git.worktree_links import replace_file

# A folder of a worktree that ignores itself. See `Copies.hide`.
_HIDING_PLACE = ".harness-copied"
# A larger folder is an environment or a data set. Its own path stays out of git, but its files are not compared.
_MAX_FOLDER_ENTRIES = 200
# A file of the work may equal a shorter one by chance, as with `{}` or a version number.
_MIN_SECRET_BYTES = 8


def is_within(path: str, paths: Collection[str]) -> bool:
    """Return whether a path is one of these, or lies under one. None of them ends in a slash."""
    while path and path not in paths:
        path = path.rpartition("/")[0]
    return bool(path)


def _files_at(place: Path) -> list[Path]:
    """List this file, or those of this folder, less any that is unreadable or too short to be a secret."""
    entries = [place]
    if place.is_dir():
        entries = list(islice(place.rglob("*"), _MAX_FOLDER_ENTRIES + 1))
    if len(entries) > _MAX_FOLDER_ENTRIES:
        return []
    files = (file for file in entries if os.access(file, os.R_OK) and file.is_file())
    return [file for file in files if file.stat().st_size >= _MIN_SECRET_BYTES]


@dataclass(frozen=True)
class Copies:
    """The copied files and folders of one checkout. `git` works in that checkout.

    `origin` is the checkout that they came from. It still has what a copy held before it was moved or edited.
    """

    git: Git
    paths: Sequence[str] = ()
    origin: Path | None = None

    @cached_property
    def _path_set(self) -> frozenset[str]:
        return frozenset(self.paths)

    def covers(self, path: str) -> bool:
        """Return whether a path is a copied one, or lies under one."""
        return is_within(path, self._path_set)

    @cached_property
    def secrets(self) -> dict[str, Path]:
        """The copied files whose content the repository does not have, by the id that it would get."""
        files: dict[str, Path] = {}
        for path in self.paths:
            hidden = self._hidden_path(path)
            places = [hidden if hidden.exists() else self.git.cwd / path]
            if self.origin:
                places.append(self.origin / path)
            found = [file for place in places for file in _files_at(place)]
            if found:
                blobs = self.git("hash-object", "--no-filters", "--", *map(str, found)).split()
                files.update(zip(blobs, found, strict=True))
        if not files:
            return {}
        stored = self.git.object_types(files)
        return {blob: file for blob, file in files.items() if blob not in stored}

    def duplicates(self, paths: Iterable[str]) -> list[str]:
        """Pick those of these files that are a copied file under another name."""
        sizes = {secret: secret.stat().st_size for secret in self.secrets.values()}
        found = []
        for path in paths:
            file = self.git.cwd / path
            if file.is_symlink() or not file.is_file():
                continue
            alike = [secret for secret, size in sizes.items() if size == file.stat().st_size]
            if any(filecmp.cmp(secret, file, shallow=False) for secret in alike):
                found.append(path)
        return found

    def ignore_rules(self) -> bytes:
        """Return lines for an exclude file. A line break in a name can be matched only by a wildcard."""
        escaped = (re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") for path in self.paths)
        return b"".join(os.fsencode(f"\n/{path}\n") for path in escaped)

    def hide(self) -> None:
        """Swap each copy that git does not ignore for a link, so that a person's `git add -A` cannot store it.

        A linked worktree has no exclude file of its own, and the shared one is the user's.
        """
        if not self.paths:
            return
        untracked = self.git.entries("ls-files", "-z", "--others", "--exclude-standard")
        exposed = [path.removesuffix("/") for path in untracked if self.covers(path)]
        place = self.git.cwd / _HIDING_PLACE
        for path in self.paths:
            file = self.git.cwd / path
            hidden = self._hidden_path(path)
            if file.is_symlink() or not file.exists():
                continue
            if not any(is_within(exposed_path, [path]) for exposed_path in exposed):
                continue
            if place.is_symlink():
                place.unlink()
            replace_file(place / ".gitignore", b"*\n")
            file.replace(hidden)
            file.symlink_to(os.path.relpath(hidden, file.parent))

    def reveal(self) -> None:
        """Undo `hide`, for children, which have an exclude file."""
        place = self.git.cwd / _HIDING_PLACE
        if place.is_symlink() or not place.is_dir():
            return
        for path in self.paths:
            file = self.git.cwd / path
            hidden = self._hidden_path(path)
            if not file.parent.resolve().is_relative_to(self.git.cwd.resolve()):
                continue
            if file.is_symlink() and Path(os.readlink(file)).name == hidden.name:
                file.unlink()
            if os.path.lexists(hidden) and not os.path.lexists(file):
                file.parent.mkdir(parents=True, exist_ok=True)
                hidden.rename(file)
        if os.listdir(place) == [".gitignore"]:
            (place / ".gitignore").unlink()
            place.rmdir()

    def _hidden_path(self, path: str) -> Path:
        name = f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}-{Path(path).name}"
        return self.git.cwd / _HIDING_PLACE / name
