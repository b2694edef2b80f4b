"""Deletes what is known of a project's pull requests and issues when the project is forgotten."""

from harnessd.projects.changes import ProjectForgotten
from harnessd.runs.state.project_changes import run_ids_of_project
from harnessd.store.transaction import Transaction


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    for run_id in run_ids_of_project(db, forgotten.key):
        db.execute("DELETE FROM deliveries WHERE run = ?", run_id)
