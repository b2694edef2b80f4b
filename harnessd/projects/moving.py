"""Rewrites the records that name a folder by its path, when the folder has moved or has been replaced."""

import json
import secrets
from collections.abc import Callable
from functools import partial

from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.projects import project_records
from harnessd.projects.project_records import FolderRecord, storable
from harnessd.store.transaction import Transaction, Verbatim

# Tables whose `project` is git's common directory.
BY_GIT_DIR = ("runs", "rules", "trusted_checks", "evals", "proposals", "events")
BY_DOCUMENT_PATH = ("documents", "responses", "cycles", "panes")


def move(db: Transaction, folder: FolderRecord, path: str, git_dir: str) -> None:
    """Have all that belongs to a folder follow it."""
    _move_repository(db, folder, path, git_dir)
    _move_contents(db, folder, path)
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
        _move_contents(db, folder, path)
    db.update(
        "project_folders", folder.id, path=storable(path), git_dir=storable(git_dir), replaced_at=db.now
    )


def take_sources(db: Transaction, old_key: str, path: str, new_key: str) -> None:
    """A folder that leaves a project takes the sources inside it along."""
    for source, source_path in db.rows(
        "SELECT id, path FROM sources WHERE project = ?", project_records.find_id(db, old_key)
    ):
        if is_inside(source_path, path):
            db.execute(
                "UPDATE OR REPLACE sources SET project = ? WHERE id = ?",
                project_records.find_id(db, new_key),
                source,
            )


def note_departure(db: Transaction, folder: FolderRecord, until: str) -> None:
    db.insert("former_paths", project=storable(folder.project), path=storable(folder.path), until=until)


def last_path(folder: FolderRecord) -> str:
    """Where it really was, for one that has been set aside."""
    return folder.path.rpartition(" (gone ")[0] if folder.replaced_at else folder.path


def is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def documents_of(db: Transaction, folder: FolderRecord) -> list[str]:
    """The session documents in a folder, less those of other projects' folders inside it."""
    nested = [
        other.path
        for other in project_records.list_folders(db)
        if other.path != folder.path and is_inside(other.path, folder.path)
    ]
    every = db.rows(" UNION ".join(f"SELECT path FROM {table}" for table in BY_DOCUMENT_PATH))
    return [
        path
        for (path,) in every
        if is_inside(path, folder.path) and not any(is_inside(path, inner) for inner in nested)
    ]


def _move_repository(db: Transaction, folder: FolderRecord, path: str, git_dir: str) -> None:
    if not folder.git_dir or (folder.path, folder.git_dir) == (path, git_dir):
        return
    old, new = storable(folder.git_dir), storable(git_dir)
    moved: Callable[[str], Verbatim] = partial(_moved, old=folder.path, new=path)
    for run_id, root, item in db.rows(
        "SELECT id, root, item FROM runs LEFT JOIN item_runs ON run = id WHERE project = ?", old
    ):
        db.update("runs", run_id, root=moved(root))
        if item:
            document, item_id = json.loads(item)
            db.execute(
                "UPDATE item_runs SET item = ? WHERE run = ?", json.dumps([moved(document), item_id]), run_id
            )
    for proposal_id, file in db.rows("SELECT id, path FROM proposals WHERE project = ?", old):
        db.update("proposals", proposal_id, path=moved(file))
    for eval_id, root in db.rows("SELECT id, json_extract(plan, '$.root') FROM evals WHERE project = ?", old):
        sql = "UPDATE evals SET plan = json_set(plan, '$.project', ?, '$.root', ?) WHERE id = ?"
        db.execute(sql, new, moved(root), eval_id)
    sql = "SELECT name, json_extract(spec, '$.cwd') FROM consumers WHERE json_extract(spec, '$.project') = ?"
    for name, cwd in db.rows(sql, old):
        sql = "UPDATE consumers SET spec = json_set(spec, '$.project', ?, '$.cwd', ?) WHERE name = ?"
        db.execute(sql, new, moved(cwd), Verbatim(name))
    if old != new:
        for table in BY_GIT_DIR:
            # A rule that both have is kept once.
            db.execute(f"UPDATE OR REPLACE {table} SET project = ? WHERE project = ?", new, old)


def _move_contents(db: Transaction, folder: FolderRecord, path: str) -> None:
    if folder.path == path:
        return
    sql = "SELECT id, path FROM sources WHERE project = ?"
    for source, source_path in db.rows(sql, project_records.find_id(db, folder.project)):
        if is_inside(source_path, folder.path):
            db.update("sources", source, path=_moved(source_path, folder.path, path))
            jobs.request_indexing(db, ShardId("chunk", source))
    for document in documents_of(db, folder):
        new = _moved(document, folder.path, path)
        for table in BY_DOCUMENT_PATH:
            db.execute(f"UPDATE OR IGNORE {table} SET path = ? WHERE path = ?", new, Verbatim(document))


def _moved(path: str, old: str, new: str) -> Verbatim:
    """A path outside the folder, such as a linked worktree's, has not moved."""
    return storable(new + path[len(old) :] if is_inside(path, old) else path)
