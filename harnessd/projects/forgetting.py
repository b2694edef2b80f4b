"""Deletes a project's records. `hctl project forget` as a whole is in upkeep/project_erasure.py."""

from harnessd.projects import project_records
from harnessd.projects.changes import ProjectForgotten
from harnessd.projects.project_records import storable
from harnessd.store import events
from harnessd.store.transaction import Transaction


def delete_project(db: Transaction, key: str) -> None:
    """Have every feature delete what it keeps of a project, and then delete the project."""
    forgotten = ProjectForgotten(
        project_records.find_id(db, key), storable(key), project_records.list_folders(db, key)
    )
    db.publish(forgotten)
    for git_dir in forgotten.git_dirs:
        events.erase_project(db, git_dir)
    for table in ("former_paths", "project_folders"):
        db.execute(f"DELETE FROM {table} WHERE project = ?", forgotten.key)
    db.execute("DELETE FROM projects WHERE id = ?", forgotten.id)
