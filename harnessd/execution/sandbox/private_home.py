"""Furnishes the folder that a confined child has for a home. It all does blocking I/O.

Earlier children could write there, and one may be running now. So no link in it is ever followed.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from harness_protocol.paths import make_private_folder

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def furnish(private_home: Path, links: Mapping[PurePath, Path], files: Mapping[PurePath, bytes]) -> None:
    """Give a private home links and files, by their relative paths, in place of whatever is there."""
    make_private_folder(private_home)
    # So that `gc` sees it as in use.
    os.utime(private_home)
    for relative, target in links.items():
        # Another child of the same home may be starting too, and making the same link.
        with suppress(FileExistsError), _folder_of(private_home, relative) as folder:
            if _link_target(folder, relative.name) != str(target):
                _remove(folder, relative.name)
                os.symlink(target, relative.name, dir_fd=folder)
    for relative, content in files.items():
        with suppress(FileExistsError), _folder_of(private_home, relative) as folder:
            _remove(folder, relative.name)
            descriptor = os.open(relative.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(descriptor, "wb") as file:
                file.write(content)


def links_for(paths: Iterable[Path], home: Path) -> dict[PurePath, Path]:
    """Return the links by which `~` leads to those of the paths that are in the user's home. Pure."""
    inside = {path for path in paths if home in path.parents}
    return {path.relative_to(home): path for path in sorted(inside) if inside.isdisjoint(path.parents)}


@contextmanager
def _folder_of(private_home: Path, relative: PurePath) -> Iterator[int]:
    """Open the folder that is to hold a path, and make it of real folders all the way."""
    folder = os.open(private_home, _OPEN_FOLDER)
    try:
        os.fchmod(folder, 0o700)
        for name in relative.parts[:-1]:
            if not _is_folder(folder, name):
                _remove(folder, name)
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            inner = os.open(name, _OPEN_FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def _is_folder(folder: int, name: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _link_target(folder: int, name: str) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError:
        return None


def _remove(folder: int, name: str) -> None:
    if _is_folder(folder, name):
        shutil.rmtree(name, dir_fd=folder, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
