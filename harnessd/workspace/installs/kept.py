"""The kept installs on disk. It all does blocking I/O.

A repository has one folder for them, among the caches:

    KEY-ID/install.json      the `Manifest`
    KEY-ID/files/            the original, which no child ever sees: `checkout/` and `home/`
    KEY-ID/ready-ID/         a spare copy: `files/`, and their `stamps`
    KEY-ID/used-ID/          a copy that must be restored before it is used again
    downloads/               the package managers' caches, from installs of the user's own commits
    busy-ID/                 an install that is being made, or what remains of a copy that a checkout has
    trash-ID/                to be deleted

Each change of state is one rename, so a crash leaves nothing half-made under a name that is trusted. Anything may be
discarded at any time: whoever was using it gets an OSError.
"""

import os
import secrets
import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from harnessd.git import checkouts
from harnessd.workspace.folders import Folders, read_file
from harnessd.workspace.installs import trees

MANIFEST = "install.json"
# One for a run's worktree, and one for the checks of its base, which start together.
SPARES = 2
_MAX_FOR_A_REPOSITORY = 6
_UNUSED_FOR_S = 7 * 24 * 3600
# Spare copies are not made into the last of a disk's room.
_LEFT_FREE_BYTES = 2 * 10**9


class Manifest(Struct, kw_only=True):
    """What a kept install was made from, and what it holds."""

    commit: str
    read: list[str]  # the tracked files that the command read
    sources: list[str] = []  # those of them that it may have found by listing a folder
    problem: str | None = None  # why its files could not be kept, so that it is not tried again
    added: list[str] = []  # the outermost paths that it added to the checkout
    added_to_home: list[str] = []
    checkout: str = ""  # where it was made
    home: str = ""
    to_relocate: list[str] = []  # the files that name those two, from `files/`
    outside: dict[str, str] = {}  # the identity of each thing elsewhere that it links to, such as a Python
    size_bytes: int = 0
    too_large_bytes: int = 0  # its size, if that is the problem
    downloads_bytes: int = 0


@dataclass(frozen=True)
class KeptInstall:
    """One kept install, and its copies."""

    folder: Path
    manifest: Manifest

    @property
    def key(self) -> str:
        return self.folder.name.partition("-")[0]

    def copies(self, state: str) -> list[Path]:
        return sorted(self.folder.glob(f"{state}-*"))

    def claim(self, state: str) -> Path | None:
        """Take a copy that is `ready` or `used`, if there is one."""
        for copy in self.copies(state):
            with suppress(FileNotFoundError):
                return copy.rename(new_name(self.folder.parent, "busy"))
        return None

    def make_copy(self) -> Path:
        """Return a pristine copy that nobody else has. A used one is restored, if there is one."""
        copy = self.claim("used") or new_name(self.folder.parent, "busy")
        try:
            copy.mkdir(exist_ok=True)
            (copy / "files").mkdir(exist_ok=True)
            if (
                trees.mirror(self.folder / "files", copy / "files", copy / "stamps")
                != self.manifest.size_bytes
            ):
                discard(self.folder)
                raise OSError(f"{self.folder} has been damaged, as by a loss of power")
        except BaseException:
            discard(copy)
            raise
        return copy

    def put(self, copy: Path, state: str) -> None:
        """Give back a copy, as `ready` or `used`."""
        try:
            copy.rename(new_name(self.folder, state))
        except OSError:
            discard(copy)

    def mark_used(self) -> None:
        for folder in (self.folder / MANIFEST, self.folder.parent):
            os.utime(folder)


def new_name(folder: Path, state: str) -> Path:
    return folder / f"{state}-{secrets.token_hex(6)}"


def find(folders: Folders, git_dir: Path, key: str) -> list[KeptInstall]:
    """List a repository's installs that have a key, the last used first."""
    return _load(list(folders.installs(git_dir).glob(f"{key}-*/{MANIFEST}")))


def discard(path: Path) -> None:
    """Put an install, a copy or the downloads out of use at once. `empty_trash` frees the room."""
    top = next(folder for folder in path.parents if folder.name.endswith("-installs"))
    with suppress(FileNotFoundError):
        path.rename(new_name(top, "trash"))


def empty_trash(folders: Folders) -> None:
    for path in _all(folders, "trash-*"):
        with suppress(*trees.FAILURES):
            checkouts.delete(path)


def discard_all(folders: Folders) -> None:
    """Delete every kept install and all downloads. They can be made again."""
    for path in [*(path.parent for path in _all(folders, f"*/{MANIFEST}")), *_all(folders, "downloads")]:
        discard(path)
    empty_trash(folders)


def recover(folders: Folders) -> None:
    """Drop what an earlier daemon was working on. Spares from before a reboot are checked again."""
    for path in _all(folders, "busy-*"):
        discard(path)
    for copy in _all(folders, "*/ready-*"):
        # If the power was lost, they may not have reached the disk.
        if _modified_at(copy / "stamps") < psutil.boot_time():
            copy.rename(new_name(copy.parent, "used"))


def collect(folders: Folders, *, dry_run: bool) -> int:
    """Delete the spare copies and the installs that have not been used lately, and return their size."""
    garbage = []
    for install in _load(_all(folders, f"*/{MANIFEST}")):
        if _modified_at(install.folder / MANIFEST) < time.time() - _UNUSED_FOR_S:
            garbage.append(install.folder)
        else:
            garbage += [*install.copies("ready"), *install.copies("used")]
    size_bytes = sum(map(checkouts.size_bytes, garbage))
    if not dry_run:
        for path in garbage:
            discard(path)
        empty_trash(folders)
    return size_bytes


def trim(folders: Folders, limit_bytes: int) -> dict[Path, int]:
    """Discard what is over the limit, and return how many spare copies there is room for, by each install's folder.

    Installs come first, then downloads, then spares. Within each, the last used come first.
    """
    room_bytes = limit_bytes
    staying = []
    counts: Counter[Path] = Counter()
    for install in _load(_all(folders, f"*/{MANIFEST}")):
        counts[install.folder.parent] += 1
        if install.manifest.size_bytes > room_bytes or counts[install.folder.parent] > _MAX_FOR_A_REPOSITORY:
            discard(install.folder)
        else:
            room_bytes -= install.manifest.size_bytes
            staying.append(install)
    for downloads in _all(folders, "downloads"):
        sizes = [each.manifest.downloads_bytes for each in staying if each.folder.parent == downloads.parent]
        if sizes and max(sizes) <= room_bytes:
            room_bytes -= max(sizes)
        else:
            discard(downloads)
    spares = {}
    has_spares = set()
    for install in staying:
        size_bytes = max(install.manifest.size_bytes, 1)
        count = 0
        # An install that a later one has replaced is seldom wanted again.
        if (install.folder.parent, install.key) not in has_spares:
            count = min(SPARES, room_bytes // size_bytes)
        has_spares.add((install.folder.parent, install.key))
        room_bytes -= count * size_bytes
        spares[install.folder] = count
        for copy in [*install.copies("ready"), *install.copies("used")][count:]:
            discard(copy)
    return spares


def has_room_for_copy(install: KeptInstall) -> bool:
    return shutil.disk_usage(install.folder).free > install.manifest.size_bytes + _LEFT_FREE_BYTES


def _all(folders: Folders, pattern: str) -> list[Path]:
    paths = folders.caches.glob(f"*-installs/{pattern}")
    if "/" not in pattern:
        return list(paths)
    return [path for path in paths if not path.parent.name.startswith(("busy-", "trash-"))]


def _load(manifests: list[Path]) -> list[KeptInstall]:
    installs = []
    for path in sorted(manifests, key=_modified_at, reverse=True):
        try:
            manifest = read_file(path, Manifest)
        except (ValueError, msgspec.ValidationError):
            discard(path.parent)
            continue
        if manifest:
            installs.append(KeptInstall(path.parent, manifest))
    return installs


def _modified_at(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0
