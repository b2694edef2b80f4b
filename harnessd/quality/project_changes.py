"""Has evals and proposals follow their repository when it is moved or forgotten."""

from harnessd.projects.changes import GIT_DIRS_OF_KEY, ProjectForgotten, RepositoryMoved
from harnessd.projects.project_records import storable
from harnessd.runs.state.project_changes import run_ids_of_project
from harnessd.store.transaction import Reader, Transaction

_EVALS = f"SELECT id FROM evals WHERE git_dir IN {GIT_DIRS_OF_KEY}"


def find_running_eval(db: Reader, project_key: str) -> str | None:
    eval_id: str | None = db.value(f"{_EVALS} AND state = 'running'", storable(project_key))
    return eval_id


def on_repository_moved(db: Transaction, move: RepositoryMoved) -> None:
    """Rewrite the paths that proposals and the plans of evals hold."""
    for proposal_id, path in db.rows("SELECT id, path FROM proposals WHERE git_dir = ?", move.old_git_dir):
        db.update("proposals", proposal_id, path=move.moved(path), git_dir=move.new_git_dir)
    roots = db.rows("SELECT id, json_extract(plan, '$.root') FROM evals WHERE git_dir = ?", move.old_git_dir)
    for eval_id, root in roots:
        sql = "UPDATE evals SET git_dir = ?1, plan = json_set(plan, '$.project', ?1, '$.root', ?2) WHERE id = ?3"
        db.execute(sql, move.new_git_dir, move.moved(root), eval_id)


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    """Delete the project's trials, evals and proposals."""
    db.execute(f"DELETE FROM trials WHERE eval IN ({_EVALS})", forgotten.key)
    for run_id in run_ids_of_project(db, forgotten.key):
        db.execute("DELETE FROM trials WHERE run = ?", run_id)
    for table in ("evals", "proposals"):
        db.execute(f"DELETE FROM {table} WHERE git_dir IN {GIT_DIRS_OF_KEY}", forgotten.key)
