"""Copies the untracked files that `copy` names, such as .env, from the user's checkout into one of the daemon's."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from harnessd.workspace import copied_secrets


def copy_in(root: Path, checkout: Path, paths: Sequence[str]) -> None:
    """Copy those of the paths that the checkout lacks, and learn the secrets in all. Does blocking I/O."""
    copied_secrets.learn(root / path for path in paths)
    for path in paths:
        source = root / path
        destination = checkout / path
        # The tree under test may hold a link that leads out of the checkout.
        if os.path.lexists(destination) or not destination.resolve().is_relative_to(checkout.resolve()):
            continue
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, destination, symlinks=True)
        elif source.is_file():
            shutil.copy2(source, destination)
