"""Keeps what one tree's checks write in their private home from the next tree's. It all does blocking I/O.

Each clean checkout starts with the home that the checks last left on a commit of the user's own. So downloads and
build caches last, and nothing of an agent's does.
"""

import os
from pathlib import Path

from harness_protocol.paths import make_private_folder
from harnessd.git import checkouts
from harnessd.workspace.folders import Folders
from harnessd.workspace.installs import trees

# It is there only while the kept home is complete.
_WHOLE = "whole"


def restore(kept: Path, home: Path) -> None:
    """Make a lane's home the same as the kept one. If there is none, or it cannot be copied, the home is empty."""
    if (kept / _WHOLE).exists():
        os.utime(kept)
        make_private_folder(home)
        try:
            trees.mirror(kept / "files", home, kept / f"stamps-{home.name}")
            return
        except trees.FAILURES:
            checkouts.delete(kept)
    checkouts.delete(home)


def keep(home: Path, kept: Path) -> None:
    """Keep a lane's home, in which only a commit of the user's own has run since `restore`."""
    try:
        make_private_folder(kept / "files")
        (kept / _WHOLE).unlink(missing_ok=True)
        trees.mirror(home, kept / "files", kept / "stamps")
        (kept / _WHOLE).touch()
    except trees.FAILURES:
        checkouts.delete(kept)


def discard_all(folders: Folders) -> None:
    """Delete the kept homes, and those of the lanes that are not in use."""
    for home in folders.caches.glob("*-home"):
        if not (folders.work / "checkouts" / home.name.removesuffix("-home")).exists():
            checkouts.delete(home)
