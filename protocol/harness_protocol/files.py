"""Writes files atomically: a reader, or a crash, finds either the old content or the new.

The content goes to a draft on the same file system, which is synced and then renamed over the file.
`write_atomically` does all of that. Use `draft_file` and `put_in_place` where something must happen in between.
"""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness_protocol.paths import make_private_folder, open_private

# Leaves room for the rest of a draft's name within the limit of a file name.
_MAX_DRAFT_STEM_CHARS = 100


def write_atomically(
    path: Path, content: bytes, *, mode: int = 0o600, draft: Path | None = None, durable: bool = True
) -> None:
    """Replace the file at `path`. A symbolic link there is replaced too, and never followed.

    Without `durable` nothing is synced, so the write survives a crash of the process, but not one of the machine.
    """
    with draft_file(draft or draft_beside(path), content, durable=durable) as written:
        written.chmod(mode)
        put_in_place(written, path, durable=durable)


def replace(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write a user's file atomically, through any symbolic link. It keeps its mode; `mode` is for a new file."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        mode = target.stat().st_mode
    write_atomically(target, content, mode=mode)


def draft_beside(path: Path) -> Path:
    """Make up an unused, hidden name in a file's folder."""
    return path.with_name(f".{path.name[:_MAX_DRAFT_STEM_CHARS]}.{secrets.token_hex(4)}")


@contextmanager
def draft_file(draft: Path, content: bytes, *, durable: bool = True) -> Iterator[Path]:
    """Create a private file with this content. It is removed on leaving, unless it has been put in place."""
    try:
        with open(draft, "xb", opener=open_private) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def put_in_place(draft: Path, path: Path, *, durable: bool = True) -> None:
    """Rename a finished draft over a file, and sync the folder so that the new name lasts."""
    draft.replace(path)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def back_up(path: Path, state: Path) -> Path:
    """Copy a file or a folder to `backups` in the state folder, and return the copy's path."""
    for folder in (state, state / "backups"):
        make_private_folder(folder)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}-{path.name.lstrip('.')}"
    copy = state / "backups" / name
    if path.is_dir():
        shutil.copytree(path, copy, symlinks=True)
    else:
        shutil.copyfile(path, copy)
    return copy
