"""Projects and their folders, as the database holds them. `harnessd.projects` keeps them in step with the disk."""

import os
import secrets
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from harness_protocol import repositories
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import Location
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, Verbatim

# The key under which personal memories are kept.
PERSONAL = ""
# The key for a folder in which nothing has been stored yet. It owns nothing.
UNKNOWN = "unknown"
_TRUSTED_FOR_S = 0.01


class Place(NamedTuple):
    """Where a request comes from. `project` is the project's key, and `root` the work tree that holds `cwd`."""

    project: str
    root: str
    cwd: str


class FolderRecord(Struct, kw_only=True, frozen=True):
    """A repository, or a plain folder, as it was last seen. The fields are those of `project_folders`."""

    id: int
    project: str
    path: str
    git_dir: str
    mark: str
    remote: str
    is_clone: bool = False
    replaced_at: str | None = None

    @property
    def location(self) -> Location:
        return Location(self.path, self.path, self.path, self.git_dir, self.mark, self.remote)


@dataclass(frozen=True)
class _FoldersChanged:
    folders: list[FolderRecord]


class KnownFolders:
    """A copy of `project_folders` in memory, so that a request finds its project without a query."""

    def __init__(self, store: Store) -> None:
        self.all: list[FolderRecord] = []
        self._by_address: dict[str, FolderRecord] = {}
        store.listen(_FoldersChanged, lambda changed: self._replace(changed.folders))

    def load(self, db: Reader) -> None:
        self._replace(list_folders(db))

    def matching(self, location: Location) -> FolderRecord | None:
        """The folder at this location, unless it is new or has changed since it was recorded."""
        folder = self._by_address.get(storable(location.git_dir or location.home))
        if folder is None:
            return None
        if folder.mark and folder.mark != location.mark:
            return None
        return (
            folder
            if (folder.git_dir, folder.remote) == (storable(location.git_dir), location.remote)
            else None
        )

    def is_up_to_date(self, location: Location) -> bool:
        """Whether there is nothing to record about a location."""
        folder = self.matching(location)
        if folder is None or (folder.git_dir and not folder.mark):
            return False
        is_linked_worktree = location.root != location.home
        return is_linked_worktree or folder.path == location.home

    def place(self, location: Location) -> Place:
        folder = self.matching(location)
        return Place(folder.project if folder else UNKNOWN, location.root, location.cwd)

    def of_project(self, key: str) -> list[FolderRecord]:
        return [folder for folder in self.all if folder.project == key]

    def path_of(self, key: str) -> str:
        """The path by which people know a project. Empty for the personal memories."""
        return next((folder.path for folder in self.of_project(key)), "")

    def _replace(self, new: list[FolderRecord]) -> None:
        self.all = new
        self._by_address = {folder.git_dir or folder.path: folder for folder in new}


def locate_lately(cwd: str) -> Location:
    """For a flood of requests: the folder is looked at again only every so many milliseconds."""
    return _locate_in_period(cwd, time.monotonic() // _TRUSTED_FOR_S)


@lru_cache(maxsize=256)
def _locate_in_period(cwd: str, _period: float) -> Location:
    return repositories.locate(cwd)


def list_folders(db: Reader, key: str | None = None) -> list[FolderRecord]:
    """Those of one project or of all: oldest first, with those that were replaced last."""
    sql = "SELECT * FROM project_folders WHERE project = coalesce(?, project) ORDER BY replaced_at IS NOT NULL, id"
    return db.records(FolderRecord, sql, key and storable(key))


def former_owner(db: Reader, cwd: str, at: str, present_root: str) -> str | None:
    """The key of the project that `cwd` belonged to at a past time, if it has left that path since.

    `present_root` is the work tree that holds `cwd` now, if any. What has happened above that does not concern it.
    """
    sql = """SELECT project FROM former_paths
        WHERE instr(?1 || '/', rtrim(path, '/') || '/') = 1 AND until > ?2 AND length(path) >= length(?3)
        ORDER BY length(path) DESC, until LIMIT 1"""
    key: str | None = db.value(sql, storable(cwd), at, storable(present_root))
    return key


def announce_folders(db: Transaction) -> None:
    """The last step of any write that changes `project_folders`."""
    db.announce(_FoldersChanged(list_folders(db)))


def key_of_repository(db: Reader, git_dir: str) -> str:
    """The key of the project that a run belongs to."""
    key = db.value("SELECT project FROM project_folders WHERE git_dir = ?", storable(git_dir))
    return str(key or UNKNOWN)


def find_id(db: Reader, key: str) -> int:
    """0, which owns nothing, for a project that is not known."""
    return int(db.value("SELECT id FROM projects WHERE key = ?", storable(key)) or 0)


def ensure_id(db: Transaction, key: str) -> int:
    """The id of a project in which something is about to be stored."""
    if project := find_id(db, key):
        return project
    if key == PERSONAL:
        return db.insert("projects", id=new_id(), key=PERSONAL)
    message = "The project was moved, linked or forgotten while this request was under way."
    raise HarnessError(ErrorCode.CONFLICT, message, "Try again.")


def create(db: Transaction) -> str:
    """Make a project, and return its key."""
    project = new_id()
    db.insert("projects", id=project, key=f"{project:x}")
    return f"{project:x}"


def new_id() -> int:
    return secrets.randbits(47) | 1 << 47


def keys_by_id(db: Reader) -> dict[int, str]:
    """Each project's key, by its id."""
    return dict(map(tuple, db.rows("SELECT id, key FROM projects ORDER BY key")))


def storable(path: str) -> Verbatim:
    """A path as the database can hold it, even if it is not UTF-8."""
    return Verbatim(path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace"))
