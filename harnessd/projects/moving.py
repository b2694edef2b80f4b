"""Records that a project's folder has moved or has been replaced, and has features follow it."""

import secrets

from harnessd.projects.changes import FilesMoved, RepositoryMoved
from harnessd.projects.project_records import FolderRecord, storable
from harnessd.store import events
from harnessd.store.transaction import Transaction


def move(db: Transaction, folder: FolderRecord, path: str, git_dir: str) -> None:
    """Give a folder its new paths, and have all that belongs to it follow."""
    _move_repository(db, folder, path, git_dir)
    if folder.path != path:
        db.publish(FilesMoved(folder, path))
    db.update("project_folders", folder.id, path=storable(path), git_dir=storable(git_dir), replaced_at=None)


def set_aside(db: Transaction, folder: FolderRecord, *, keep_contents: bool = False) -> None:
    """Give a folder that has been replaced paths that lead nowhere, so that its successor inherits nothing.

    It is not deleted: it may only have moved, and then it is known by its mark when it turns up.
    With `keep_contents`, its sources and documents stay at the path, for a fresh clone of the same project.
    """
    path = f"{folder.path} (gone {secrets.token_hex(4)})"
    git_dir = f"{path}/.git"
    _move_repository(db, folder, path, git_dir)
    if not keep_contents:
        db.publish(FilesMoved(folder, path))
    db.update(
        "project_folders", folder.id, path=storable(path), git_dir=storable(git_dir), replaced_at=db.now
    )


def record_former_path(db: Transaction, folder: FolderRecord, until: str) -> None:
    """Record until when a folder was at its path, so that older transcripts are imported into the right project."""
    db.insert("former_paths", project=storable(folder.project), path=storable(folder.path), until=until)


def _move_repository(db: Transaction, folder: FolderRecord, path: str, git_dir: str) -> None:
    if not folder.git_dir or (folder.path, folder.git_dir) == (path, git_dir):
        return
    moved = RepositoryMoved(folder, path, storable(git_dir))
    db.publish(moved)
    events.move_project(db, moved.old_git_dir, moved.new_git_dir)
