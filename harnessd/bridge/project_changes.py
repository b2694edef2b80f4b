"""Has the consumers of one project's events follow that project when it is moved or forgotten."""

from harnessd.projects.changes import GIT_DIRS_OF_KEY, ProjectForgotten, RepositoryMoved
from harnessd.store.transaction import Transaction, Verbatim


def on_repository_moved(db: Transaction, move: RepositoryMoved) -> None:
    """Rewrite the repository and the working folder of the project's consumers."""
    query = (
        "SELECT name, json_extract(spec, '$.cwd') FROM consumers WHERE json_extract(spec, '$.project') = ?"
    )
    update = "UPDATE consumers SET spec = json_set(spec, '$.project', ?, '$.cwd', ?) WHERE name = ?"
    for name, cwd in db.rows(query, move.old_git_dir):
        db.execute(update, move.new_git_dir, move.moved(cwd), Verbatim(name))


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    db.execute(
        f"DELETE FROM consumers WHERE json_extract(spec, '$.project') IN {GIT_DIRS_OF_KEY}", forgotten.key
    )
