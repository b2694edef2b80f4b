"""Asks git which files of a folder are ignored. It does blocking I/O.

The indexer's process runs this, so it and what it imports must need nothing beyond the standard library.
"""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from harness_protocol.errors import HarnessError
from harnessd.git.program import GitCommand
from harnessd.git.repository import Git, nul_separated

_TIMEOUT_S = 120
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_paths(folder: str, *, trusts_git: bool = True) -> set[str] | None:
    """Return the absolute paths of the ignored files and folders under a folder, or None if git cannot tell.

    Outside a repository, and in a folder that is itself ignored, a scratch repository stands in, so that the
    folder's own .gitignore files still count. It also stands in without `trusts_git`, which is for a folder whose git
    config an agent may have written.
    """
    git = _git_in(folder)
    try:
        listing = git.maybe(*_LIST_IGNORED) if trusts_git else None
        if listing is None or "./" in listing.split("\0"):
            with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
                git.at(Path(scratch))("init", "--quiet", "--bare", "--template=")
                listing = git(f"--git-dir={scratch}", "--work-tree=.", *_LIST_IGNORED)
    except (HarnessError, OSError):
        return None
    return {os.path.join(folder, entry.removesuffix("/")) for entry in listing.split("\0")[:-1]}


def are_still_ignored(folder: str, names: Collection[str]) -> bool:
    """Return whether these entries of a folder, which `ignored_paths` gave earlier, are all ignored now.

    It is for what changes outside the folder, as with `git add --force`. Without a repository nothing there counts.
    """
    paths = nul_separated(f"./{name}" for name in names)
    try:
        result = _git_in(folder).attempt("check-ignore", "-z", "--stdin", stdin=paths)
    except (HarnessError, OSError):
        return False
    return result.output == paths or "not a git repository" in result.errors


def _git_in(folder: str) -> Git:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return Git(GitCommand(timeout_s=_TIMEOUT_S), Path(folder), env)
