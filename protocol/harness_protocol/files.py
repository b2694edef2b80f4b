"""Writes files that belong to the user."""

import os
import secrets
import shutil
import time
from pathlib import Path

from harness_protocol.paths import make_private_folder, open_private


def replace(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write a file atomically, through any symlink. It keeps its mode; `mode` is for a new file."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with open(partial, "xb", opener=open_private) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.chmod(target.stat().st_mode if target.exists() else mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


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
