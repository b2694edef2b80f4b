"""Copies the untracked files that `copy` names, such as .env, from the user's checkout into one of the daemon's."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from harnessd.git import checkouts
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


def put_in(root: Path, checkout: Path, paths: Sequence[str]) -> None:
    """Copy the paths in place of whatever the checkout has there. Does blocking I/O."""
    for path in paths:
        make_room(checkout, checkout / path)
        if (root / path).is_dir():
            shutil.copytree(root / path, checkout / path, symlinks=True)
        elif (root / path).is_file():
            shutil.copy2(root / path, checkout / path)


def take_out(checkout: Path, paths: Sequence[str]) -> None:
    """Remove what `put_in` has copied. Does blocking I/O."""
    for path in paths:
        make_room(checkout, checkout / path)


def make_room(checkout: Path, destination: Path) -> None:
    """Clear a place in a checkout, and make the folders above it. It follows no link of the tree under test."""
    for part in reversed(
        [destination.relative_to(checkout), *destination.relative_to(checkout).parents[:-1]]
    ):
        if (checkout / part).is_symlink() or (checkout / part).is_file():
            (checkout / part).unlink()
    checkouts.delete(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
