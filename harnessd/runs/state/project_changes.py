"""Has runs, rules and trusted checks follow their repository when it is moved or forgotten."""

from harnessd.projects.changes import GIT_DIRS_OF_KEY, ProjectForgotten, RepositoryMoved
from harnessd.projects.project_records import storable
from harnessd.runs.state import batches
from harnessd.store import events, idempotency
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox

# Tables with a `git_dir`.
_BY_GIT_DIR = ("runs", "rules", "trusted_checks")
# Tables whose `run` is a run's id.
_BY_RUN = ("phases", "evidence", "inspections", "approvals", "artifacts", "updates")


def run_ids_of_repository(db: Reader, git_dir: str) -> list[str]:
    return [run_id for (run_id,) in db.rows("SELECT id FROM runs WHERE git_dir = ?", git_dir)]


def run_ids_of_project(db: Reader, project_key: str) -> list[str]:
    """The runs of all of a project's repositories, trials included."""
    sql = f"SELECT id FROM runs WHERE git_dir IN {GIT_DIRS_OF_KEY}"
    return [run_id for (run_id,) in db.rows(sql, storable(project_key))]


def on_repository_moved(db: Transaction, move: RepositoryMoved) -> None:
    """Rewrite the root of each run, and the git directory that records are kept under."""
    for run_id, root in db.rows("SELECT id, root FROM runs WHERE git_dir = ?", move.old_git_dir):
        db.update("runs", run_id, root=move.moved(root))
    for table in _BY_GIT_DIR:
        # A rule that both repositories have is kept once.
        sql = f"UPDATE OR REPLACE {table} SET git_dir = ? WHERE git_dir = ?"
        db.execute(sql, move.new_git_dir, move.old_git_dir)


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    """Delete the project's runs. Features whose rows refer to runs must have deleted those already."""
    for git_dir in forgotten.git_dirs:
        for run_id in run_ids_of_repository(db, git_dir):
            # What a keyed request answered can quote the run's task.
            idempotency.forget_mentioning(db, run_id)
            outbox.delete_partitions_of(db, run_id)
            events.erase_run(db, run_id)
            db.execute("DELETE FROM merge_queue WHERE id = ?", run_id)
            for table in _BY_RUN:
                db.execute(f"DELETE FROM {table} WHERE run = ?", run_id)
    for table in _BY_GIT_DIR:
        db.execute(f"DELETE FROM {table} WHERE git_dir IN {GIT_DIRS_OF_KEY}", forgotten.key)
    batches.delete_unused(db)
    db.execute(
        """DELETE FROM contracts WHERE hash NOT IN (
            SELECT contract_hash FROM runs UNION SELECT contract_hash FROM phases
            UNION SELECT contract_hash FROM evidence UNION SELECT contract_hash FROM inspections
        )"""
    )
