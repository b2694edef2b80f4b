"""Projects and their folders, as the database holds them. `tracker` keeps them in step with the disk.

A project has an id, which most tables refer to, and a key, which is a text and never changes. Requests carry the
key.
"""

import os
import secrets
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from harness_protocol import repositories
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import FolderLocation
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, Verbatim

# The key under which personal memories are kept.
PERSONAL = ""
# The key for a folder in which nothing has been stored yet. It owns nothing.
UNKNOWN = "unknown"
_LOCATION_CACHE_S = 0.01


class Place(NamedTuple):
    """Where a request comes from."""

    project: str  # the project's key
    root: str  # the work tree that holds `cwd`
    cwd: str


class FolderRecord(Struct, kw_only=True, frozen=True):
    """A repository, or a plain folder, as it was last seen. The fields are those of `project_folders`."""

    id: int
    project: str  # the project's key
    path: str
    git_dir: str  # git's common directory; empty for a plain folder
    mark: str  # a random name that is kept in the git directory, and so moves with it
    remote: str
    is_clone: bool = False  # whether it is in its project only because it has the same remote
    replaced_at: str | None = None  # when another repository was found at its path

    @property
    def location(self) -> FolderLocation:
        return FolderLocation(self.path, self.path, self.path, self.git_dir, self.mark, self.remote)

    @property
    def last_path(self) -> str:
        """Where it last really was. The `path` of one that has been replaced leads nowhere."""
        if self.replaced_at:
            return self.path.rpartition(" (gone ")[0]
        return self.path


@dataclass(frozen=True)
class _FoldersChanged:
    """The notice that `project_folders` has changed, with its new rows."""

    folders: list[FolderRecord]


class KnownFolders:
    """A copy of `project_folders` in memory, so that a request finds its project without a query."""

    def __init__(self, store: Store) -> None:
        self.all: list[FolderRecord] = []
        self._by_address: dict[str, FolderRecord] = {}
        store.listen(_FoldersChanged, lambda changed: self._replace(changed.folders))

    def load(self, db: Reader) -> None:
        self._replace(list_folders(db))

    def matching(self, location: FolderLocation) -> FolderRecord | None:
        """Return the folder at this location, unless it is new or has changed since it was recorded."""
        folder = self._by_address.get(storable(location.git_dir or location.home))
        if folder is None:
            return None
        if folder.mark and folder.mark != location.mark:
            return None
        if folder.git_dir != storable(location.git_dir) or folder.remote != location.remote:
            return None
        return folder

    def is_up_to_date(self, location: FolderLocation) -> bool:
        """Whether there is nothing to record about a location."""
        folder = self.matching(location)
        if folder is None or (folder.git_dir and not folder.mark):
            return False
        is_linked_worktree = location.root != location.home
        return is_linked_worktree or folder.path == location.home

    def place(self, location: FolderLocation) -> Place:
        """Return a location with its project, which is UNKNOWN if the folder is not recorded."""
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


def locate_cached(cwd: str) -> FolderLocation:
    """Locate a folder, reading its files at most once in 10 ms. This is for floods of requests."""
    return _locate_in_period(cwd, time.monotonic() // _LOCATION_CACHE_S)


@lru_cache(maxsize=256)
def _locate_in_period(cwd: str, _period: float) -> FolderLocation:
    return repositories.locate(cwd)


def list_folders(db: Reader, key: str | None = None) -> list[FolderRecord]:
    """List the folders of one project, or of all: oldest first, with those that were replaced last."""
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
    """Refresh `KnownFolders` after the commit. It is the last step of any write to `project_folders`."""
    db.announce(_FoldersChanged(list_folders(db)))


def key_of_repository(db: Reader, git_dir: str) -> str:
    """The key of the project that a run belongs to."""
    key = db.value("SELECT project FROM project_folders WHERE git_dir = ?", storable(git_dir))
    return str(key or UNKNOWN)


def find_id(db: Reader, key: str) -> int:
    """Return a project's id. It is 0, which owns nothing, for a project that is not known."""
    return int(db.value("SELECT id FROM projects WHERE key = ?", storable(key)) or 0)


def ensure_id(db: Transaction, key: str) -> int:
    """The id of a project in which something is about to be stored."""
    project_id = find_id(db, key)
    if project_id:
        return project_id
    if key == PERSONAL:
        return db.insert("projects", id=new_id(), key=PERSONAL)
    message = "The project was moved, linked or forgotten while this request was under way."
    raise HarnessError(ErrorCode.CONFLICT, message, "Try again.")


def create(db: Transaction) -> str:
    """Make a project, and return its key."""
    project_id = new_id()
    db.insert("projects", id=project_id, key=f"{project_id:x}")
    return f"{project_id:x}"


def new_id() -> int:
    """Make a random id for a project or a source. In hexadecimal it always has 12 digits."""
    return secrets.randbits(47) | 1 << 47


def keys_by_id(db: Reader) -> dict[int, str]:
    """Each project's key, by its id."""
    return dict(map(tuple, db.rows("SELECT id, key FROM projects ORDER BY key")))


def storable(path: str) -> Verbatim:
    """Return a path as the database can hold it, even if it is not UTF-8."""
    if path.isascii():
        return Verbatim(path)
    return Verbatim(os.fsencode(path).decode(errors="backslashreplace"))


def is_inside(path: str, folder: str) -> bool:
    """Whether a path is the folder itself, or lies below it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
