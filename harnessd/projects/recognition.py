"""Decides which known folder a location is, and what has become of the others. It does blocking I/O.

| Found | Means |
|---|---|
| A known mark, which is no longer at its old path | The repository has moved |
| A known mark, which is still at its old path too | This is a copy, and so a new repository |
| No mark, or another, where a marked repository was | That one has been replaced, and shares nothing with this |
| A path that was recorded without a mark | The same folder, which may have become a repository since |
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from harness_protocol.errors import HarnessError
from harness_protocol.repositories import FolderLocation, locate, mark_of, remote_of
from harnessd.projects.project_records import FolderRecord, storable


class Recognition(NamedTuple):
    """What a location turns out to be."""

    same: list[FolderRecord]  # records of this very folder, the best first; several are to be made one
    moved: list[FolderRecord]  # those of them whose path no longer leads to it
    replaced: list[FolderRecord]  # other repositories that used to be here
    path: str  # the folder's path from now on
    is_copy: bool  # it carries another repository's mark
    related: list[str]  # the projects that have its remote, if that remote is new for it
    leaves: bool  # it was in its project only as a clone, and now has another remote

    @property
    def is_unknown(self) -> bool:
        """Whether the location has nothing to do with any recorded folder."""
        return not (self.same or self.replaced or self.related or self.is_copy)


def recognize(here: FolderLocation, known: Sequence[FolderRecord]) -> Recognition:
    """Compare a location with the known folders, by the table above."""
    same = []
    replaced = []
    marked = next((folder for folder in known if folder.mark and folder.mark == here.mark), None)
    is_copy = marked is not None and _is_still_elsewhere(marked, here)
    if marked and not is_copy:
        same.append(marked)
    for folder in known:
        if folder in same or not _was_at(folder, here):
            continue
        if folder.mark:
            replaced.append(folder)
        else:
            same.append(folder)

    staying = [folder for folder in same if _is_work_tree_of(folder.path, here)]
    path = staying[0].path if staying else storable(here.home)
    moved = [folder for folder in same if folder not in staying and folder.path != path]

    own = same[0] if same else None
    others = [folder for folder in known if folder not in same]
    related = []
    if here.remote and (own is None or own.remote != here.remote):
        related = [folder.project for folder in others if _has_remote(folder, here.remote)]
    leaves = False
    if own and own.is_clone and own.remote != here.remote and own.project not in related:
        # With no other folder left, it is the remote that was renamed.
        leaves = any(folder.project == own.project and is_present(folder) for folder in others)
    return Recognition(same, moved, replaced, path, is_copy, list(dict.fromkeys(related)), leaves)


def is_present(folder: FolderRecord) -> bool:
    """Whether a folder is still where it was last seen."""
    if folder.mark:
        return mark_of(folder.git_dir) == folder.mark
    return os.path.isdir(folder.path)


def _was_at(folder: FolderRecord, here: FolderLocation) -> bool:
    if folder.git_dir and folder.git_dir == storable(here.git_dir):
        return True
    return folder.path in (storable(here.home), storable(here.git_dir))


def _is_still_elsewhere(folder: FolderRecord, here: FolderLocation) -> bool:
    # One folder can have two paths: through a bind mount, or in another letter case.
    return is_present(folder) and not os.path.samefile(folder.git_dir, here.git_dir)


def _is_work_tree_of(path: str, here: FolderLocation) -> bool:
    if not here.git_dir or path == here.git_dir:
        return False
    try:
        found = locate(path)
    except HarnessError:
        return False
    return (found.root, found.git_dir) == (path, here.git_dir)


def _has_remote(folder: FolderRecord, remote: str) -> bool:
    """Whether a folder has this remote, both by its record and, if it is still there, by its config."""
    return folder.remote == remote and (not is_present(folder) or remote_of(folder.git_dir) == remote)
