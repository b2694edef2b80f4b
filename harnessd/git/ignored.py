"""Asks git which files of a folder are ignored. It does blocking I/O.

The indexer's process runs this, so it and what it imports must need nothing beyond the standard library.
"""

import os
import tempfile
from pathlib import Path

from harness_protocol.errors import HarnessError
from harnessd.git.program import GitCommand
from harnessd.git.repository import Git

_TIMEOUT_S = 120
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_paths(folder: str) -> set[str] | None:
    """Return the absolute paths of the ignored files and folders under a folder, or None if git cannot tell.

    Outside a repository, and in a folder that is itself ignored, a scratch repository stands in, so that the
    folder's own .gitignore files still count.
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = Git(GitCommand(timeout_s=_TIMEOUT_S), Path(folder), env)
    try:
        listing = git.maybe(*_LIST_IGNORED)
        if listing is None or "./" in listing.split("\0"):
            with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
                git.at(Path(scratch))("init", "--quiet", "--bare", "--template=")
                listing = git(f"--git-dir={scratch}", "--work-tree=.", *_LIST_IGNORED)
    except (HarnessError, OSError):
        return None
    return {os.path.join(folder, entry.removesuffix("/")) for entry in listing.split("\0")[:-1]}
