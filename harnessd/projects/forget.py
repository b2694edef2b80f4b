"""`hctl project forget`: erases all that the daemon keeps of a project. Its folders and branches are not touched."""

from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harness_protocol.projects import Project
from harnessd.git import checkouts
from harnessd.memory import erasure, sources
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.projects import moving, project_records, selection, tracker
from harnessd.projects.project_records import FolderRecord, storable
from harnessd.runs.engine import cleanup
from harnessd.runs.services import Services
from harnessd.runs.state import records
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.work import outbox
from harnessd.workflow import states

_GIT_DIRS = "SELECT git_dir FROM project_folders WHERE project = ?1"
_RUNS = f"SELECT id FROM runs WHERE project IN ({_GIT_DIRS})"
_EVALS = f"SELECT id FROM evals WHERE project IN ({_GIT_DIRS})"
# In an order that the foreign keys allow.
_OF_A_RUN = ("phases", "evidence", "inspections", "approvals", "artifacts", "deliveries", "trials")
_OF_A_REPOSITORY = ("runs", "evals", "proposals", "rules", "trusted_checks")
_OF_A_KEY = ("skill_uses", "former_paths", "project_folders")
_OF_AN_ID = ("messages", "threads", "memories", "conversations", "builds", "forgotten_revisions")


async def forget(services: Services, commit: Commit, key: str) -> Project:
    """Return the project as it was."""
    store = services.store
    async with services.locks.hold(tracker.LOCK):
        folders = services.memory_service.folders.of_project(key)
        described = await services.memory_service.look(lambda db: selection.describe(db, key))
        run_ids = await store.read(lambda db: _ended_runs(db, key))
        # Worktrees go first, which saves what they hold to their branches, or refuses.
        for run_id in run_ids:
            if removal := await cleanup.remove_worktree(services, run_id):
                await store.write(removal.record)
        for run_id in run_ids:
            await to_thread.run_sync(checkouts.delete, services.folders.logs(run_id).parent)
            await to_thread.run_sync(checkouts.delete, services.folders.rescued(run_id))
            services.folders.forget_client_env(run_id)
        for folder in folders:
            await tracker.drop_caches(services, folder)

        def forget_project(db: Transaction) -> Project:
            if _ended_runs(db, key) != run_ids:
                raise HarnessError(ErrorCode.CONFLICT, "The project has got a new run.", "Try again.")
            paths = [digest(folder.path) for folder in folders]
            erasure.request_for_backups(
                db, erasure.Forgotten(project_records.find_id(db, key), folders=paths)
            )
            delete_records(db, key, folders)
            project_records.announce_folders(db)
            return described

        await commit(forget_project)
    await erasure.finish(services.memory_service)
    return described


def _ended_runs(db: Reader, key: str) -> list[str]:
    """All of a project's runs. It refuses if one of them, or an eval, has not ended."""
    runs = [records.get(db, run_id) for (run_id,) in db.rows(_RUNS, storable(key))]
    for run in runs:
        if run.state not in states.FINAL:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"The project's run {run.id} is {run.state}, so nothing was forgotten.",
                f"Merge it, or end it with `hctl cancel {run.id}`.",
            )
    if eval_id := db.value(f"{_EVALS} AND state = 'running'", storable(key)):
        message = f"The project's eval {eval_id} is running, so nothing was forgotten."
        raise HarnessError(ErrorCode.CONFLICT, message, "Wait for it, or stop it with `hctl eval stop`.")
    return [run.id for run in runs]


def delete_records(db: Transaction, key: str, folders: list[FolderRecord]) -> None:
    project, name = project_records.find_id(db, key), storable(key)
    for document in (path for folder in folders for path in moving.documents_of(db, folder)):
        for table in ("cycles", "responses", "panes", "documents"):
            db.execute(f"DELETE FROM {table} WHERE path = ?", Path(document))
    _delete_runs(db, key)
    for shard in sources.shards(db, project):
        sources.remove(db, shard.owner)
    thread_ids = [row[0] for row in db.rows("SELECT id FROM threads WHERE project = ?", project)]
    numbers = [row[0] for row in db.rows("SELECT number FROM memories WHERE project = ?", project)]
    for table in _OF_AN_ID:
        db.execute(f"DELETE FROM {table} WHERE project = ?", project)
    for table in _OF_A_KEY:
        db.execute(f"DELETE FROM {table} WHERE project = ?", name)
    db.execute("DELETE FROM injections WHERE project = ?", project)
    db.execute("DELETE FROM projects WHERE id = ?", project)
    jobs.request_erasure(db, ShardId("message", project), thread_ids)
    jobs.request_erasure(db, ShardId("memory", project), numbers)


def _delete_runs(db: Transaction, key: str) -> None:
    name = storable(key)
    # Events stay, without their payloads, so that cursors and hash chains hold.
    db.execute(
        f"UPDATE events SET payload = NULL WHERE project IN ({_GIT_DIRS}) AND payload IS NOT NULL", name
    )
    db.execute(f"UPDATE events SET project = NULL WHERE project IN ({_GIT_DIRS})", name)
    db.execute(f"DELETE FROM consumers WHERE json_extract(spec, '$.project') IN ({_GIT_DIRS})", name)
    for (run_id,) in db.rows(_RUNS, name):
        # What a keyed request answered can quote the run's task.
        db.execute("DELETE FROM idempotency_keys WHERE instr(outcome, ?)", run_id)
        outbox.delete_partitions_of(db, run_id)
    db.execute(f"DELETE FROM trials WHERE eval IN ({_EVALS})", name)
    for table in _OF_A_RUN:
        db.execute(f"DELETE FROM {table} WHERE run IN ({_RUNS})", name)
    for table in _OF_A_REPOSITORY:
        db.execute(f"DELETE FROM {table} WHERE project IN ({_GIT_DIRS})", name)
    db.execute(
        """DELETE FROM contracts WHERE hash NOT IN (
            SELECT contract_hash FROM runs UNION SELECT contract_hash FROM phases
            UNION SELECT contract_hash FROM evidence UNION SELECT contract_hash FROM inspections
        )"""
    )
    # They quote the output of checks, and are only a cache.
    db.execute("DELETE FROM baselines")
