"""Which project a path belongs to. It reads git's own links, starts no process, and needs only the standard library."""

import os
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError


class Place(NamedTuple):
    """`project` is the same for all worktrees of a repository. `root` is the work tree that holds `cwd`."""

    project: str
    root: str
    cwd: str


def locate(cwd: str) -> Place:
    """Outside git, the project is the nearest folder with a harness.toml, or else `cwd` itself."""
    cwd = os.path.realpath(cwd)
    cwd = os.path.dirname(cwd) if os.path.isfile(cwd) else cwd
    folders = [cwd]
    while folders[-1] != "/":
        folders.append(folders[-1].rpartition("/")[0] or "/")
    for folder in folders:
        if os.access(f"{folder}/.git", os.F_OK) and (common := _common_directory(f"{folder}/.git")):
            return Place(of_repository(common), folder, cwd)
    if not os.path.isdir(cwd):
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no folder {cwd}.", "Name one inside the project.")
    root = next((folder for folder in folders if os.access(f"{folder}/harness.toml", os.F_OK)), cwd)
    return Place(root, root, cwd)


def branch_of(root: str) -> str:
    """Empty outside git, and for a detached HEAD."""
    try:
        link = f"{root}/.git"
        with open(
            f"{link if os.path.isdir(link) else _follow(link, 'gitdir: ')}/HEAD", errors="replace"
        ) as head:
            return head.readline(256).strip().partition("ref: refs/heads/")[2]
    except (OSError, ValueError):
        return ""


def of_repository(common_directory: str) -> str:
    """Without `.git`, so that a folder keeps its memory when it becomes a repository."""
    return common_directory.removesuffix("/.git") or "/"


def _common_directory(link: str) -> str | None:
    if os.access(f"{link}/HEAD", os.F_OK):
        return link
    try:
        own = _follow(link, "gitdir: ")
        return _follow(f"{own}/commondir") if os.path.exists(f"{own}/commondir") else own
    except (OSError, ValueError):
        return None


def _follow(file: str, prefix: str = "") -> str:
    with open(file, "rb") as link:
        target = os.fsdecode(link.readline(8192)).rstrip("\r\n").removeprefix(prefix)
    return os.path.realpath(os.path.join(os.path.dirname(file), target))
