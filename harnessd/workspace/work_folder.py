"""Sets up the folder that holds worktrees, checkouts and caches, where that cannot be the state folder."""

import shutil
from contextlib import suppress
from pathlib import Path

from harness_protocol.paths import make_private_folder


def establish(state: Path, proposed: Path) -> Path:
    """Make the folder for work, and return it.

    The first choice is kept as the link `work` in the state folder, so that no later HOME moves it.
    """
    link = state / "work"
    if link.is_symlink():
        proposed = link.readlink()
    if proposed.resolve() == state:
        return state
    for folder in (proposed.parent, proposed):
        make_private_folder(folder)
    if not link.is_symlink():
        link.symlink_to(proposed)
    # Caches in the state folder hold absolute paths, so they are of no use in the new one.
    with suppress(OSError):
        shutil.rmtree(state / "caches")
    return proposed.resolve()
