"""Erases all that the daemon keeps of a project, for `hctl project forget`. Its folders and branches are not
touched.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harness_protocol.projects import Project
from harnessd.git import checkouts
from harnessd.memory import erasure
from harnessd.projects import forgetting, project_records
from harnessd.projects.tracker import ProjectTracker
from harnessd.quality.project_changes import find_running_eval
from harnessd.runs.engine.cleanup import Removal
from harnessd.runs.state import records
from harnessd.runs.state.project_changes import run_ids_of_repository
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.upkeep import project_listing
from harnessd.workflow import states
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders


async def forget(
    store: Store,
    folders: Folders,
    env_store: ClientEnvStore,
    tracker: ProjectTracker,
    remove_worktree: Callable[[str], Awaitable[Removal | None]],
    commit: Commit,
    key: str,
) -> Project:
    """Delete a project's files and records, and return the project as it was.

    Its index and its part of the backups are erased by outbox jobs, which `IndexEraser.finish` waits for.
    """
    async with tracker.lock:
        project_folders = tracker.known_folders.of_project(key)
        described = await store.read(partial(project_listing.describe, key=key))
        run_ids = await store.read(partial(_require_ended_runs, key=key))
        # Worktrees go first, which saves what they hold to their branches, or refuses.
        for run_id in run_ids:
            removal = await remove_worktree(run_id)
            if removal:
                await store.write(removal.record)
        for run_id in run_ids:
            await to_thread.run_sync(_delete_files_of_run, folders, env_store, run_id)
        for folder in project_folders:
            await tracker.drop_caches(folder)

        def forget_project(db: Transaction) -> Project:
            if _require_ended_runs(db, key) != run_ids:
                raise HarnessError(ErrorCode.CONFLICT, "The project has got a new run.", "Try again.")
            paths = [digest(folder.path) for folder in project_folders]
            erasure.request_for_backups(
                db, erasure.Forgotten(project_records.find_id(db, key), folders=paths)
            )
            forgetting.delete_project(db, key)
            project_records.announce_folders(db)
            return described

        return await commit(forget_project)


def _delete_files_of_run(folders: Folders, env_store: ClientEnvStore, run_id: str) -> None:
    checkouts.delete(folders.logs(run_id).parent)
    checkouts.delete(folders.rescued(run_id))
    env_store.delete(run_id)


def _require_ended_runs(db: Reader, key: str) -> list[str]:
    """Return the ids of all of a project's runs. Raise if one of them, or an eval, has not ended."""
    git_dirs = {folder.git_dir for folder in project_records.list_folders(db, key)}
    run_ids = [run_id for git_dir in sorted(git_dirs) for run_id in run_ids_of_repository(db, git_dir)]
    for run_id in run_ids:
        run = records.get(db, run_id)
        if run.state not in states.FINAL:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"The project's run {run.id} is {run.state}, so nothing was forgotten.",
                f"Merge it, or end it with `hctl cancel {run.id}`.",
            )
    eval_id = find_running_eval(db, key)
    if eval_id:
        message = f"The project's eval {eval_id} is running, so nothing was forgotten."
        raise HarnessError(ErrorCode.CONFLICT, message, "Wait for it, or stop it with `hctl eval stop`.")
    return run_ids
