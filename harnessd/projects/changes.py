"""The events that are published when a project or one of its folders changes.

A feature that stores a project's id, key or paths subscribes to these in app/features.py, by convention from a
module called `project_changes`. Each event is published before the project's own rows change, so a subscriber
still sees the old folders.
"""

from dataclasses import dataclass

from harnessd.projects.project_records import FolderRecord, is_inside, storable
from harnessd.store.transaction import Verbatim

# A subquery for the git directories of the project whose key is the statement's only parameter.
GIT_DIRS_OF_KEY = "(SELECT git_dir FROM project_folders WHERE project = ?1)"


@dataclass(frozen=True)
class _Move:
    """A folder's change of path. `folder` is its record from before."""

    folder: FolderRecord
    new_path: str

    def moved(self, path: str) -> Verbatim:
        """Return where a path is now. One outside the folder, such as a linked worktree's, has not moved."""
        if is_inside(path, self.folder.path):
            return storable(self.new_path + path[len(self.folder.path) :])
        return storable(path)


@dataclass(frozen=True)
class RepositoryMoved(_Move):
    """A repository has a new path or git directory. Records that name it by its git directory must follow."""

    new_git_dir: Verbatim

    @property
    def old_git_dir(self) -> Verbatim:
        return storable(self.folder.git_dir)


@dataclass(frozen=True)
class FilesMoved(_Move):
    """The files in a project's folder have a new path. Records of single files and subfolders must follow."""


@dataclass(frozen=True)
class FolderLeftProject:
    """A clone got another remote, and so belongs to another project from now on."""

    path: str
    old_project_id: int
    new_project_id: int


@dataclass(frozen=True)
class ProjectsJoined:
    """Two projects become one. All that the absorbed one holds must go to the kept one."""

    absorbed_id: int
    absorbed_key: Verbatim
    kept_id: int
    kept_key: Verbatim


@dataclass(frozen=True)
class ProjectForgotten:
    """A project is being erased, from the live database or from a backup. Nothing of it may stay."""

    id: int
    key: Verbatim
    folders: list[FolderRecord]

    @property
    def git_dirs(self) -> list[Verbatim]:
        return [storable(folder.git_dir) for folder in self.folders if folder.git_dir]


@dataclass(frozen=True)
class CaptureSwitched:
    """A person turned the capture of conversations on or off for a folder."""

    path: Verbatim
    is_on: bool
