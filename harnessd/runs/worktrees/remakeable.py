"""Finds the folders of a worktree that an install or a build makes again. It does blocking I/O."""

import os
from pathlib import Path

from harnessd.git.repository import Git

# Tools write these as they run, so a change in one is nobody's edit.
_SCRATCH = frozenset({"__pycache__", ".cache", ".vite", ".vite-temp"})


def find(git: Git, untouched_since: float) -> list[Path]:
    """List the ignored environments and caches. One that somebody may have edited since that time is left out."""
    ignored = git.entries("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    folders = [git.cwd / path for path in ignored if path.endswith("/")]
    found = []
    for folder in folders:
        if folder.name == "node_modules" or (folder / "pyvenv.cfg").is_file():
            if not _has_an_edit(folder, untouched_since):
                found.append(folder)
        elif (folder / "CACHEDIR.TAG").is_file():
            found.append(folder)
    return found


def _has_an_edit(folder: Path, since: float) -> bool:
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if name not in _SCRATCH]
        if any(os.lstat(os.path.join(parent, name)).st_mtime > since for name in names):
            return True
    return False
