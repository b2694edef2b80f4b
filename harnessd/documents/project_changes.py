"""Has the records of session documents follow their project's folder when it is moved or forgotten."""

import json

from harnessd.projects import project_records
from harnessd.projects.changes import FilesMoved, ProjectForgotten, RepositoryMoved
from harnessd.projects.project_records import FolderRecord, is_inside
from harnessd.runs.state.project_changes import run_ids_of_repository
from harnessd.store.transaction import Reader, Transaction, Verbatim

# Tables with a document's path, in an order in which the foreign keys let them be emptied.
_TABLES = ("cycles", "responses", "panes", "documents")


def on_files_moved(db: Transaction, move: FilesMoved) -> None:
    for path in _documents_in(db, move.folder):
        for table in _TABLES:
            db.execute(
                f"UPDATE OR IGNORE {table} SET path = ? WHERE path = ?", move.moved(path), Verbatim(path)
            )


def on_repository_moved(db: Transaction, move: RepositoryMoved) -> None:
    """Rewrite the document's path for each run that does a backlog item."""
    run_ids = set(run_ids_of_repository(db, move.old_git_dir))
    for run_id, item in db.rows("SELECT run, item FROM item_runs"):
        if run_id not in run_ids:
            continue
        document, item_id = json.loads(item)
        db.execute(
            "UPDATE item_runs SET item = ? WHERE run = ?", json.dumps([move.moved(document), item_id]), run_id
        )


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    """Delete the records of the project's documents. The files themselves are the user's, and stay."""
    for folder in forgotten.folders:
        for path in _documents_in(db, folder):
            for table in _TABLES:
                db.execute(f"DELETE FROM {table} WHERE path = ?", Verbatim(path))


def _documents_in(db: Reader, folder: FolderRecord) -> list[str]:
    """List the documents in a folder, less those of other projects' folders inside it."""
    nested = [
        other.path
        for other in project_records.list_folders(db)
        if other.path != folder.path and is_inside(other.path, folder.path)
    ]
    rows = db.rows(" UNION ".join(f"SELECT path FROM {table}" for table in _TABLES))
    return [
        path
        for (path,) in rows
        if is_inside(path, folder.path) and not any(is_inside(path, inner) for inner in nested)
    ]
