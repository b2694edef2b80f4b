"""Which project a path belongs to. Every append asks, so this reads git's own links and starts no process."""

import os
import secrets
import time
from functools import lru_cache
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config.project import FILE_NAME
from harnessd.store.transaction import Snapshot, Transaction, Verbatim

# The path under which personal memories are kept.
PERSONAL = ""
_TRUSTED_FOR_S = 0.01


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
    root = next((folder for folder in folders if os.access(f"{folder}/{FILE_NAME}", os.F_OK)), cwd)
    return Place(root, root, cwd)


def project_at(cwd: str) -> str:
    """For a stream of requests: the folder is looked at again only every so many milliseconds."""
    return _project_at(cwd, time.monotonic() // _TRUSTED_FOR_S)


@lru_cache(maxsize=256)
def _project_at(cwd: str, _period: float) -> str:
    return locate(cwd).project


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


def find(db: Snapshot, path: str) -> int:
    """0, which owns nothing, for a project that has stored nothing."""
    return int(db.value("SELECT id FROM projects WHERE path = ?", stored(path)) or 0)


def ensure(db: Transaction, path: str) -> int:
    return find(db, path) or db.insert("projects", id=new_id(), path=stored(path))


def new_id() -> int:
    return secrets.randbits(47) | 1 << 47


def known(db: Snapshot) -> dict[int, str]:
    return dict(map(tuple, db.rows("SELECT id, path FROM projects ORDER BY path")))


def stored(path: str) -> Verbatim:
    return Verbatim(path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace"))
