"""Records where `hctl capture` has turned the hooks on or off.

The choices are kept in a file, since a hook must know them while the daemon is not running. In doubt, capture is
off. "Off" holds for whatever resembles the folder that was chosen: its path, its inode, its repository's mark or
its remote. "On" holds only for that very project. An unreadable file means "off" everywhere.
"""

import json
import os
from typing import Any, NamedTuple

from harness_protocol.errors import HarnessError
from harness_protocol.repositories import FolderLocation, locate, upwards

# The path under which the choice for all other projects is kept.
DEFAULT = ""


class Choice(NamedTuple):
    """A person's choice for one folder and all below it, with what identifies that folder after a move."""

    is_on: bool
    mark: str = ""
    remote: str = ""
    inode: str = ""


def choices_file(state: str) -> str:
    return os.path.join(state, "capture.json")


def load(state: str) -> dict[str, Choice]:
    """Read the choices, by path. In the file each is an object, or a boolean if only its path is known."""
    try:
        with open(choices_file(state), "rb") as file:
            stored = json.load(file)
        return {path: _decode_choice(value) for path, value in stored.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, AttributeError):
        return {DEFAULT: Choice(is_on=False)}


def _decode_choice(value: bool | dict[str, Any]) -> Choice:
    if isinstance(value, bool):
        return Choice(value)
    return Choice(**value)


def choice_for(location: FolderLocation, *, is_on: bool) -> Choice:
    """Make the choice to store for a project. Only a folder without a mark is identified by its inode."""
    if location.mark:
        return Choice(is_on, location.mark, location.remote)
    return Choice(is_on, remote=location.remote, inode=_read_inode(location.home))


def is_captured(state: str, location: FolderLocation) -> bool:
    """Return whether hooks are on at this location, by its own choice or by the default."""
    choices = load(state)
    is_on = _find_nearest_choice(choices, location)
    if is_on is None:
        return choices.get(DEFAULT, Choice(is_on=True)).is_on
    return is_on


def chosen(state: str, location: FolderLocation) -> bool | None:
    """Return what a person chose for this project or a folder above it, or None if the default applies."""
    return _find_nearest_choice(load(state), location)


def _find_nearest_choice(all_choices: dict[str, Choice], location: FolderLocation) -> bool | None:
    """Return the project's own choice, or else the one that it inherits. Where several apply, "off" wins."""
    choices = {path: choice for path, choice in all_choices.items() if path != DEFAULT}
    if not choices:
        return None
    if _has_lost_its_repository(location) and not all(choice.is_on for choice in choices.values()):
        return False
    own = _find_own_choice(location.home, location, choices)
    if own is not None:
        return own
    # A linked worktree lies elsewhere than its repository, and either may be below a folder that was chosen.
    inherited = {_find_inherited_choice(folder, choices) for folder in (location.home, location.root)} - {
        None
    }
    return all(inherited) if inherited else None


def _read_inode(folder: str) -> str:
    try:
        facts = os.stat(folder)
    except OSError:
        return ""
    return f"{facts.st_dev}:{facts.st_ino}"


def _find_inherited_choice(start: str, choices: dict[str, Choice]) -> bool | None:
    """Return the choice for the nearest folder, from `start` upwards, that has one."""
    for folder in upwards(start):
        location = FolderLocation(folder, folder, folder)
        if os.path.lexists(f"{folder}/.git"):
            try:
                location = locate(folder)
            except HarnessError:
                return False
        is_on = _find_own_choice(folder, location, choices)
        if is_on is not None:
            return is_on
    return None


def _find_own_choice(folder: str, location: FolderLocation, choices: dict[str, Choice]) -> bool | None:
    """Return the choice for this very folder, or None if there is none."""
    own = [choice.is_on for choice in choices.values() if choice.mark and choice.mark == location.mark]
    if own:
        return all(own)
    inode = _read_inode(folder)
    found = []
    for path, choice in choices.items():
        is_clone = bool(choice.remote) and choice.remote == location.remote
        if choice.is_on:
            applies = is_clone or (path == folder and not choice.mark)
        else:
            applies = is_clone or path == folder or (bool(inode) and choice.inode == inode)
        if applies:
            found.append(choice.is_on)
    return all(found) if found else None


def _has_lost_its_repository(location: FolderLocation) -> bool:
    """Return whether this is a worktree whose repository has moved, so that its project is unknown."""
    for folder in upwards(location.cwd):
        if location.git_dir and folder == location.root:
            return False
        if os.path.isfile(f"{folder}/.git") or os.path.islink(f"{folder}/.git"):
            return True
    return False
