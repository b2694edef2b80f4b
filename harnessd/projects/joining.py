"""Makes two projects one. Nothing that either remembers is lost."""

from harnessd.projects import project_records
from harnessd.projects.changes import ProjectsJoined
from harnessd.projects.project_records import storable
from harnessd.store.transaction import Transaction


def join(db: Transaction, absorbed_key: str, kept_key: str) -> None:
    """Give one project's folders, and all that features keep for it, to another, and delete it."""
    absorbed_id = project_records.find_id(db, absorbed_key)
    kept_id = project_records.find_id(db, kept_key)
    if absorbed_id in (0, kept_id):
        return
    joined = ProjectsJoined(absorbed_id, storable(absorbed_key), kept_id, storable(kept_key))
    db.publish(joined)
    for table in ("project_folders", "former_paths"):
        db.execute(f"UPDATE {table} SET project = ? WHERE project = ?", joined.kept_key, joined.absorbed_key)
    db.execute("DELETE FROM projects WHERE id = ?", absorbed_id)
