"""Masks texts in the daemon's own files: logs, the spool, and agents' conversations. Does blocking I/O.

The mask is as long as the text, and is written in place. So a log that is open goes on, its readers' cursors hold,
and JSON stays valid.
"""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness_protocol.redaction import REDACTED
from harnessd.workspace.folders import Folders

_CHUNK_BYTES = 1024 * 1024
_OUTPUT = ("runs/*/logs", "runs/*/agents", "runs/*/home", "verify", "documents", "evals", "logs", "spool")


def output_files(folders: Folders) -> Iterator[Path]:
    """Yield the files that can quote what a person, an agent or a check said. Links are not followed."""
    for root in {folders.state, folders.work}:
        for pattern in _OUTPUT:
            for folder in root.glob(pattern):
                yield from _files_under(folder)


def copies_of_host_files(folders: Folders) -> Iterator[Path]:
    """Yield the copies that `hctl setup` and `sync` made of files before they changed them.

    Databases in that folder are left to `backup_erasure`.
    """
    for path in _files_under(folders.state / "backups"):
        with open(path, "rb") as file:
            is_database = file.read(15) == b"SQLite format 3" or path.name.endswith(("-wal", "-shm"))
        if not is_database:
            yield path


def mask_file(path: Path, forms: Sequence[str]) -> bool:
    """Mask each of these texts in a file, and return whether it held any."""
    needles = sorted((form.encode(errors="replace") for form in forms), key=len, reverse=True)
    is_changed = False
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for offset in range(0, os.fstat(file.fileno()).st_size, _CHUNK_BYTES):
            # With an overlap, so that a text which crosses into the next chunk is seen whole.
            chunk = os.pread(file.fileno(), _CHUNK_BYTES + len(needles[0]), offset)
            masked = chunk
            for needle in needles:
                masked = masked.replace(needle, _mask(len(needle)))
            if masked != chunk:
                _overwrite(path, offset, masked)
                is_changed = True
    return is_changed


def matches_in(path: Path, pattern: re.Pattern[bytes]) -> dict[int, bytes]:
    """Search a file, and return the last group of each match by its offset."""
    matches = {}
    with suppress(FileNotFoundError), open(path, "rb") as file:
        # An empty file cannot be mapped.
        if os.fstat(file.fileno()).st_size:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                for found in pattern.finditer(content):
                    group = found.lastindex or 0
                    matches[found.start(group)] = found[group]
    return matches


def mask_matches(path: Path, pattern: re.Pattern[bytes]) -> None:
    """Mask the last group of each match."""
    with suppress(FileNotFoundError):
        for offset, text in matches_in(path, pattern).items():
            _overwrite(path, offset, _mask(len(text)))


def _mask(size: int) -> bytes:
    word = REDACTED.encode() if size >= len(REDACTED) else b""
    return word.ljust(size, b"*")


def _overwrite(path: Path, offset: int, data: bytes) -> None:
    mode = path.stat().st_mode
    # Some tools make their files read-only.
    path.chmod(mode | 0o200)
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    path.chmod(mode)


def _files_under(folder: Path) -> Iterator[Path]:
    if folder.is_symlink():
        return
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if path.is_file() and not path.is_symlink():
                yield path
