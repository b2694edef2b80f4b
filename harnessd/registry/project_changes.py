"""Has the record of the skills that a project used follow it when it is joined or forgotten."""

from harnessd.projects.changes import ProjectForgotten, ProjectsJoined
from harnessd.store.transaction import Transaction


def on_joined(db: Transaction, joined: ProjectsJoined) -> None:
    db.execute("UPDATE skill_uses SET project = ? WHERE project = ?", joined.kept_key, joined.absorbed_key)


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    db.execute("DELETE FROM skill_uses WHERE project = ?", forgotten.key)
