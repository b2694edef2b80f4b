"""What an install leaves in a sandbox's private home. It all does blocking I/O.

Some of it is needed afterwards, as crates, Go modules and browsers are, and so is kept with the install. The rest is
*downloads*, which only make the next install faster.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness_protocol.events import digest
from harness_protocol.paths import make_private_folder
from harnessd.execution.sandbox import private_home
from harnessd.workspace import caches
from harnessd.workspace.installs import trees

DOWNLOADS = (
    *(f"{folder}/{tool}" for folder in (".cache", "Library/Caches") for tool in ("uv", "pip", "pypoetry")),
    *(
        ".npm",
        ".cache/pnpm",
        ".local/share/pnpm/store",
        ".cache/yarn",
        ".bun/install/cache",
        ".cache/node-gyp",
    ),
    *("Library/Caches/pnpm", "Library/pnpm/store", "Library/Caches/Yarn"),
)
# Go makes these at any command. A checkout's own hold what it has compiled, and must not be replaced.
_NEVER_KEPT = (".cache/go-build", "Library/Caches/go-build")
# Folders that many tools share.
_SHARED = (".cache", ".config", ".local", ".local/share", ".local/state", "Library", "Library/Caches")


def written_by_child(home: Path) -> list[str]:
    """List the tools' folders in which a child has written, other than those that hold only the user's configs."""
    furnished_at_ns = private_home.furnished_at_ns(home)
    return [path for path in _tools_folders(home) if _has_file_since(home / path, furnished_at_ns)]


def copy_downloads(installs: Path, home: Path) -> None:
    """Give a home the downloads of the user's own installs, in place of those that earlier children left there."""
    downloads = installs / "downloads"
    available = caches.matching_folders(downloads, DOWNLOADS)
    for path in DOWNLOADS:
        folder = home / path
        if folder.parent.resolve() != folder.parent:
            trees.remove(next(each for each in reversed(folder.parents) if each.is_symlink()))
        if path not in available or not trees.is_real_folder(folder):
            trees.remove(folder)
        if path in available:
            make_private_folder(home)
            folder.mkdir(parents=True, exist_ok=True)
            # A lane's home lasts, and is then only restored. No child can write these stamps.
            stamps = downloads / f"stamps-{digest([home.name, path])[:12]}"
            try:
                trees.mirror(downloads / path, folder, stamps)
            except BaseException:
                # Half of a package would pass for the whole.
                trees.remove(folder)
                raise


def _tools_folders(home: Path, inside: str = "") -> Iterator[str]:
    for name in sorted(os.listdir(home / inside)):
        path = inside + name
        if path in _SHARED and trees.is_real_folder(home / path):
            yield from _tools_folders(home, f"{path}/")
        elif path not in _NEVER_KEPT and path not in DOWNLOADS:
            yield path


def _has_file_since(path: Path, time_ns: int) -> bool:
    with suppress(OSError):
        facts = [path.lstat()]
        if stat.S_ISDIR(facts[0].st_mode):
            facts = [entry.stat(follow_symlinks=False) for entry in trees.walk(path)]
        return any(stat.S_ISREG(each.st_mode) and each.st_ctime_ns > time_ns for each in facts)
    return False
