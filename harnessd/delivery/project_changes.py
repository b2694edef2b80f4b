"""Deletes what is known of a project's pull requests and issues when the project is forgotten."""

from harnessd.projects.changes import GIT_DIRS_OF_KEY, ProjectForgotten
from harnessd.store.transaction import Transaction


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    runs = f"SELECT id FROM runs WHERE project IN {GIT_DIRS_OF_KEY}"
    db.execute(f"DELETE FROM deliveries WHERE run IN ({runs})", forgotten.key)
