"""Decides whether an install of one tree is also right for another. Pure."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath

from harnessd.config.patterns import matcher

# Installers look for these, so a new one matters though nothing could read it before.
_LOOKED_FOR = (
    *(".python-version", ".node-version", ".nvmrc", ".ruby-version", ".tool-versions", "*mise.toml"),
    *("uv.toml", "poetry.toml", "setup.py", "setup.cfg", "MANIFEST.in", "__init__.py"),
    *(".npmrc", ".yarnrc*", ".pnpmfile.*", "bunfig.toml", "binding.gyp", "npm-shrinkwrap.json"),
    *("rust-toolchain*", ".cargo/", "go.work"),
)


def fits(
    changed: Sequence[str],
    new: Sequence[str],
    inputs: Sequence[str],
    read: Collection[str],
    added: Collection[str],
) -> bool:
    """Return whether none of the `changed` paths, of which some are `new`, can alter what an install makes.

    `read` are the tracked files that it read, and `added` the files and folders that it made.
    """
    is_input = matcher(inputs)
    used = {*read, *added, *_folders_of([*read, *added])}
    if any(is_input(path) or path in used for path in changed):
        return False
    if not set(added).isdisjoint(_folders_of(changed)):
        return False

    # A build that read a folder's files would have read a new one too. Beside a manifest, most files are no source.
    sources = [posixpath.split(path) for path in read if not is_input(path)]
    package_roots = {"", *(posixpath.dirname(path) for path in read if is_input(path))}
    source_folders = {folder for folder, _ in sources} - package_roots
    source_kinds = {(folder, _suffix(name)) for folder, name in sources}
    is_looked_for = matcher(_LOOKED_FOR)
    if any(is_looked_for(path) or (posixpath.dirname(path), _suffix(path)) in source_kinds for path in new):
        return False
    return source_folders.isdisjoint(_folders_of(new))


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {str(folder) for path in paths for folder in PurePosixPath(path).parents}


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1]
