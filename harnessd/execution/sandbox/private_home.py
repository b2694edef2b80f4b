"""Furnishes the folder that a confined child has for a home. It all does blocking I/O.

Earlier children could write there, and one may be running now. So no link in it is ever followed.
"""

import hashlib
import io
import os
import secrets
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO

from harness_protocol.paths import make_private_folder

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# A link, whose text is a digest of the configs that were last written.
_CONFIGS_EDITION = PurePath(".harness-configs")


def furnish(private_home: Path, links: Mapping[PurePath, Path]) -> None:
    """Make a private home, and give it links, by their relative paths, in place of whatever is there."""
    make_private_folder(private_home)
    # So that `gc` sees it as in use.
    os.utime(private_home)
    by_folder = defaultdict(list)
    for relative in links:
        by_folder[relative.parent].append(relative)
    for inside in by_folder.values():
        with _folder_of(private_home, inside[0]) as folder:
            _remove_broken_links(folder)
            for relative in inside:
                _link(folder, relative.name, str(links[relative]))


def write_configs(private_home: Path, files: Mapping[PurePath, bytes | None], checkout: Path) -> None:
    """Give a private home its configs, and remove those whose content is None.

    That is done once for each checkout, and again if they change. So what `setup` sets holds for the checks after it,
    and nothing that one tree's code sets holds for the next tree.
    """
    made = os.lstat(checkout / ".git") if os.path.isfile(checkout / ".git") else None
    facts = (sorted(files.items()), checkout, made and (made.st_ino, made.st_ctime_ns))
    edition = hashlib.sha256(ascii(facts).encode()).hexdigest()
    with _folder_of(private_home, _CONFIGS_EDITION) as top:
        if _link_target(top, _CONFIGS_EDITION.name) == edition:
            return
        for relative, content in files.items():
            if content is not None:
                _write(private_home, relative, io.BytesIO(content))
            elif os.path.lexists(private_home / relative):
                with _folder_of(private_home, relative) as folder:
                    _remove(folder, relative.name)
        _link(top, _CONFIGS_EDITION.name, edition)


def furnished_at_ns(private_home: Path) -> int:
    """Return when a home was last given its configs, by the clock of its files' change times, or 0 if it never was."""
    with suppress(FileNotFoundError):
        return (private_home / _CONFIGS_EDITION).lstat().st_ctime_ns
    return 0


def copy_in(private_home: Path, originals: Mapping[PurePath, Path]) -> None:
    """Copy files into a private home. One that cannot be copied is left out."""
    for relative, original in originals.items():
        with suppress(OSError), open(original, "rb") as source:
            _write(private_home, relative, source)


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


def _link(folder: int, name: str, target: str) -> None:
    # Another child of the same home may be starting too, and making the same link.
    with suppress(FileExistsError):
        if _link_target(folder, name) != target:
            _remove(folder, name)
            os.symlink(target, name, dir_fd=folder)


def _remove_broken_links(folder: int) -> None:
    """Remove the links to what the user has uninstalled, so that a child can install it."""
    for name in os.listdir(folder):
        target = _link_target(folder, name)
        if target and os.path.isabs(target) and not os.path.lexists(target):
            _remove(folder, name)


def _write(private_home: Path, relative: PurePath, source: IO[bytes]) -> None:
    """Replace a file in one step, since another child may be reading it."""
    draft = f".draft-{secrets.token_hex(8)}"
    with _folder_of(private_home, relative) as folder:
        try:
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
            ) as file:
                shutil.copyfileobj(source, file)
            if _is_folder(folder, relative.name):
                _remove(folder, relative.name)
            os.rename(draft, relative.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _remove(folder, draft)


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
