"""Decides whether an install of one tree is also right for another. Pure."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath

from harnessd.config.patterns import matcher

# Installers look for these, so a new one matters though nothing could read it before.
_LOOKED_FOR = (
    *(".python-version", ".node-version", ".nvmrc", ".ruby-version", ".tool-versions", "*mise.toml"),
    *("uv.toml", "poetry.toml", "setup.py", "setup.cfg", "MANIFEST.in", "__init__.py"),
    *(".npmrc", ".yarnrc*", ".pnpmfile.*", "bunfig.toml", "binding.gyp", "npm-shrinkwrap.json"),
    *("rust-toolchain*", ".cargo/", "go.work"),
)
_READ_BY_NAME = tuple(
    f"{name}{suffix}"
    for name in ("readme", "license", "licence", "copying")
    for suffix in ("", ".md", ".rst", ".txt")
)


@dataclass(frozen=True)
class Footprint:
    """The paths that an install has used."""

    read: Sequence[str]  # tracked files
    sources: Sequence[str]  # see `sources_among`
    added: Sequence[str]  # the outermost files and folders that it made


def sources_among(
    read: Collection[str], tracked: Collection[str], inputs: Sequence[str], copied: Collection[str] = ()
) -> list[str]:
    """List the files that an install may have found by listing their folder, and so would have found a new one too.

    A build back end reads a readme and a licence by name, and the `__init__.py` of a package for its version.
    A package.json that was `copied` into the install came with its whole folder, as a `file:` dependency does.
    """
    is_named = matcher([*inputs, *_READ_BY_NAME])
    with_unread_modules = {
        posixpath.dirname(path) for path in tracked if path.endswith(".py") and path not in read
    }
    named = {f"{folder}/__init__.py" for folder in with_unread_modules}
    sources = {path for path in read if not is_named(path) and path not in named}
    return sorted(sources | {path for path in copied if path.endswith("/package.json")})


def fits(footprint: Footprint, inputs: Sequence[str], changed: Sequence[str], new: Sequence[str]) -> bool:
    """Return whether none of the `changed` paths, of which some are `new`, can alter what an install makes."""
    is_input = matcher(inputs)
    used = {*footprint.read, *footprint.added}
    used |= _folders_of(used)
    if any(is_input(path) or path in used for path in changed):
        return False
    if not _folders_of(changed).isdisjoint(footprint.added):
        return False

    # Beside a manifest, only a file of the same kind as a source counts. Elsewhere any does, at any depth.
    package_roots = {".", *(posixpath.dirname(path) for path in footprint.read if is_input(path))}
    source_kinds = set(map(_folder_and_suffix, footprint.sources))
    source_folders = {posixpath.dirname(path) for path in footprint.sources if path.endswith("/package.json")}
    for path in footprint.sources:
        # The listing may have begun at any folder between the source and its manifest.
        above = map(str, PurePosixPath(path).parents)
        source_folders.update(takewhile(lambda folder: folder not in package_roots, above))
    is_looked_for = matcher(_LOOKED_FOR)
    if any(is_looked_for(path) or _folder_and_suffix(path) in source_kinds for path in new):
        return False
    return source_folders.isdisjoint(_folders_of(new))


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {str(folder) for path in paths for folder in PurePosixPath(path).parents}


def _folder_and_suffix(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1]
