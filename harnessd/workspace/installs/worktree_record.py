"""The record of what was last installed in a worktree. It all does blocking I/O.

It lies in the worktree's entry in the repository, so that it goes with the worktree.
"""

import json
import os
from contextlib import suppress

import msgspec
from msgspec import Struct

from harnessd.git import worktree_links
from harnessd.git.repository import Git
from harnessd.workspace.folders import read_file

_FILE_NAME = "harnessd-install.json"


class WorktreeRecord(Struct):
    """An install's key, the tree that it was for, and the outermost paths that it added."""

    key: str
    tree: str
    added: list[str]


def load(worktree: Git) -> WorktreeRecord | None:
    """Return the record, unless some of what the install added has been removed."""
    with suppress(ValueError, msgspec.ValidationError):
        record = read_file(worktree.git_dir() / _FILE_NAME, WorktreeRecord)
        if record and all(os.path.lexists(worktree.cwd / path) for path in record.added):
            return record
    return None


def save(worktree: Git, record: WorktreeRecord) -> None:
    content = json.dumps(msgspec.to_builtins(record)).encode()
    worktree_links.replace_file(worktree.git_dir() / _FILE_NAME, content)


def forget(worktree: Git) -> None:
    """Have the next turn install again. Call this before changing or deleting an install."""
    (worktree.git_dir() / _FILE_NAME).unlink(missing_ok=True)
