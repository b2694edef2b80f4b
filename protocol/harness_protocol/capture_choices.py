"""Where `hctl capture` has turned the hooks on or off. It is a file, since a hook must know while the daemon is away.

It fails closed. "Off" holds for whatever resembles the folder that was chosen: its path, its inode, its
repository's mark or its remote. "On" holds only for that very project. An unreadable file means "off" everywhere.
"""

import json
import os
from typing import NamedTuple

from harness_protocol.errors import HarnessError
from harness_protocol.repositories import Location, locate, upwards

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
    """The choices, by path. In the file each is an object, or a boolean if only its path is known."""
    try:
        with open(choices_file(state), "rb") as file:
            stored = json.load(file)
        return {
            path: Choice(value) if isinstance(value, bool) else Choice(**value)
            for path, value in stored.items()
        }
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, AttributeError):
        return {DEFAULT: Choice(is_on=False)}


def choice_for(location: Location, *, is_on: bool) -> Choice:
    return Choice(is_on, location.mark, location.remote, "" if location.mark else inode_of(location.home))


def is_captured(state: str, location: Location) -> bool:
    choices = load(state)
    is_on = _nearest(choices, location)
    return choices.get(DEFAULT, Choice(is_on=True)).is_on if is_on is None else is_on


def chosen(state: str, location: Location) -> bool | None:
    """What a person chose for this project or a folder above it. None if the default applies."""
    return _nearest(load(state), location)


def _nearest(every: dict[str, Choice], location: Location) -> bool | None:
    choices = {path: choice for path, choice in every.items() if path != DEFAULT}
    if not choices:
        return None
    if _has_lost_its_repository(location) and not all(choice.is_on for choice in choices.values()):
        return False
    if (own := _chosen_for(location.home, location, choices)) is not None:
        return own
    # A linked worktree lies elsewhere than its repository, and either may be below a folder that was chosen.
    inherited = {_chosen_above(folder, choices) for folder in (location.home, location.root)} - {None}
    return all(inherited) if inherited else None


def inode_of(folder: str) -> str:
    try:
        facts = os.stat(folder)
    except OSError:
        return ""
    return f"{facts.st_dev}:{facts.st_ino}"


def _chosen_above(start: str, choices: dict[str, Choice]) -> bool | None:
    for folder in upwards(start):
        location = Location(folder, folder, folder)
        if os.path.lexists(f"{folder}/.git"):
            try:
                location = locate(folder)
            except HarnessError:
                return False
        if (is_on := _chosen_for(folder, location, choices)) is not None:
            return is_on
    return None


def _chosen_for(folder: str, location: Location, choices: dict[str, Choice]) -> bool | None:
    """None if no choice is for this very folder."""
    own = [choice.is_on for choice in choices.values() if choice.mark and choice.mark == location.mark]
    if own:
        return all(own)
    inode, found = inode_of(folder), []
    for path, choice in choices.items():
        is_clone = bool(choice.remote) and choice.remote == location.remote
        if choice.is_on:
            applies = is_clone or (path == folder and not choice.mark)
        else:
            applies = is_clone or path == folder or (bool(inode) and choice.inode == inode)
        if applies:
            found.append(choice.is_on)
    return all(found) if found else None


def _has_lost_its_repository(location: Location) -> bool:
    """As a worktree has, after its repository has moved. Nobody can tell whose it is."""
    for folder in upwards(location.cwd):
        if location.git_dir and folder == location.root:
            return False
        if os.path.isfile(f"{folder}/.git") or os.path.islink(f"{folder}/.git"):
            return True
    return False
