"""Copies and moves trees of files, and never follows a link in one. It does blocking I/O.

Paths are strings here, since an install may have 100,000 files.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from anyio import from_thread

from harnessd.git import checkouts

# A child can leave folders that are nested too deeply to delete.
FAILURES = (OSError, RecursionError)
# A file's inode, size and time of last change. No program can write a file, or link it, and leave these as they were.
_Stamp = tuple[int, int, int]


def walk(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """Yield all that is under a folder, each folder before what it holds."""
    waiting = [str(folder)]
    while waiting:
        from_thread.check_cancelled()
        for entry in list(os.scandir(waiting.pop())):
            yield entry
            if entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)


def paths_in(folder: Path) -> set[str]:
    """List all that is under a folder, by relative paths."""
    return {entry.path.removeprefix(f"{folder}/") for entry in walk(folder)}


def added_to(folder: Path, before: Collection[str], inside: str = "") -> list[str]:
    """List the outermost files and folders that have appeared since `paths_in`."""
    added = []
    for entry in list(os.scandir(folder / inside)):
        path = inside + entry.name
        if path not in before:
            added.append(path)
        elif entry.is_dir(follow_symlinks=False):
            added += added_to(folder, before, f"{path}/")
    return sorted(added)


def mirror(source: Path, copy: Path, stamps_file: Path) -> int:
    """Make the folder `copy` the same as `source`, and return the size of its files.

    A file that still has the stamp which an earlier call wrote to `stamps_file` is left as it is. So a used copy is
    restored for little more than the cost of listing it.
    """
    copy.chmod(0o700)
    stamps: dict[bytes, _Stamp] = {}
    with suppress(OSError, msgspec.DecodeError):
        stamps = msgspec.msgpack.decode(stamps_file.read_bytes(), type=dict[bytes, _Stamp])
    new_stamps = {}
    waiting = [""]
    while waiting:
        from_thread.check_cancelled()
        inside = waiting.pop()
        present = {entry.name: entry for entry in os.scandir(f"{copy}/{inside}")}
        for entry in list(os.scandir(f"{source}/{inside}")):
            # A socket or a pipe cannot be copied.
            if not (entry.is_file() or entry.is_dir() or entry.is_symlink()):
                continue
            path = inside + entry.name
            destination = f"{copy}/{path}"
            key = os.fsencode(path)
            old = present.pop(entry.name, None)
            if entry.is_dir(follow_symlinks=False):
                if not old or not old.is_dir(follow_symlinks=False):
                    if old:
                        remove(destination)
                    os.mkdir(destination)
                os.chmod(destination, stat.S_IMODE(entry.stat().st_mode) | stat.S_IRWXU)
                waiting.append(f"{path}/")
            elif old and _is_untouched(old, stamps.get(key), entry):
                new_stamps[key] = stamps[key]
            else:
                if old:
                    remove(destination)
                _copy(entry, destination)
                new_stamps[key] = _stamp(os.lstat(destination))
        for extra in present.values():
            remove(extra.path)
    stamps_file.write_bytes(msgspec.msgpack.encode(new_stamps))
    return sum(size_bytes for _, size_bytes, _ in new_stamps.values())


def move_into(source: Path, destination: Path) -> None:
    """Move all that a folder holds into another. Folders that both have are joined, and anything else is replaced."""
    for entry in list(os.scandir(source)):
        target = destination / entry.name
        if entry.is_dir(follow_symlinks=False) and is_real_folder(target):
            move_into(Path(entry.path), target)
        else:
            remove(target)
            os.rename(entry.path, target)


def move_out(root: Path, paths: Collection[str], destination: Path) -> None:
    """Move those of some paths that exist under `root`, and that no link leads to, to their places in a new folder."""
    destination.mkdir(exist_ok=True)
    for path in paths:
        source = root / path
        if os.path.lexists(source) and source.parent.resolve() == source.parent:
            (destination / path).parent.mkdir(parents=True, exist_ok=True)
            if is_real_folder(source):
                # Only a folder that can be written can be moved to another.
                source.chmod(source.stat().st_mode | stat.S_IRWXU)
            source.rename(destination / path)


def unshare(entry: os.DirEntry[str]) -> None:
    """Give a file content of its own if it is a hard link, as into the store of uv, pnpm or bun."""
    if entry.is_file(follow_symlinks=False) and entry.stat().st_nlink > 1:
        draft = f"{os.path.dirname(entry.path)}/.{secrets.token_hex(8)}"
        _copy(entry, draft)
        os.replace(draft, entry.path)


def is_real_folder(path: str | Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str | Path) -> None:
    """Remove whatever is at a path."""
    if is_real_folder(path):
        checkouts.delete(Path(path))
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)


def _stamp(facts: os.stat_result) -> _Stamp:
    return facts.st_ino, facts.st_size, facts.st_ctime_ns


def _is_untouched(copy: os.DirEntry[str], stamp: _Stamp | None, original: os.DirEntry[str]) -> bool:
    facts, wanted = copy.stat(follow_symlinks=False), original.stat(follow_symlinks=False)
    if (facts.st_size, facts.st_mtime_ns) != (wanted.st_size, wanted.st_mtime_ns):
        return False
    # A disk that counts whole seconds would hide a change made soon after the copy.
    return _stamp(facts) == stamp and facts.st_ctime_ns % 10**9 != 0


def _copy(entry: os.DirEntry[str], destination: str) -> None:
    """Copy a file or a link, with its mode and its time, which bytecode and build tools go by."""
    facts = entry.stat(follow_symlinks=False)
    if entry.is_symlink():
        os.symlink(os.readlink(entry.path), destination)
        os.utime(destination, ns=(facts.st_atime_ns, facts.st_mtime_ns), follow_symlinks=False)
        return
    with open(entry.path, "rb", buffering=0) as source, open(destination, "xb", buffering=0) as copy:
        copied_bytes = 0
        # Linux makes this a reflink where the disk has them.
        with suppress(AttributeError, OSError):
            copied_bytes = os.copy_file_range(source.fileno(), copy.fileno(), facts.st_size)
        if copied_bytes < facts.st_size:
            with open(copy.fileno(), "wb", closefd=False) as buffered:
                shutil.copyfileobj(source, buffered)
        os.fchmod(copy.fileno(), stat.S_IMODE(facts.st_mode))
        os.utime(copy.fileno(), ns=(facts.st_atime_ns, facts.st_mtime_ns))
