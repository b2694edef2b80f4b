"""Works through each eval's trials, one at a time, whether or not a client is following."""

import logging
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import TaskStatus

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.git import checkouts
from harnessd.quality import evals
from harnessd.quality.trials import TrialRunner
from harnessd.store.database import Store
from harnessd.work.waiting import Signal
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.folders import Folders, read_file

MAX_RUNNING = 4
CLIENT_ENV_FILE = "caller.json"
_RETRY_S = 5.0
_log = logging.getLogger(__name__)


def eval_folder(folders: Folders, eval_id: str) -> Path:
    """An eval's own folder. It holds the client's environment, and is deleted when the eval ends."""
    return folders.state / "evals" / eval_id


class Evaluator:
    """Keeps one task working on each eval that the database says is running, so a restart needs no other recovery."""

    def __init__(self, store: Store, folders: Folders, trial_runner: TrialRunner) -> None:
        # Fires for every change of an eval.
        self.progressed = Signal()
        self._store = store
        self._folders = folders
        self._trial_runner = trial_runner
        self._working: dict[str, anyio.CancelScope] = {}
        store.listen(evals.Progressed, self.progressed.fire)

    def is_working(self, eval_id: str) -> bool:
        """Whether an eval is still being worked on or cleared up."""
        return eval_id in self._working

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        leftovers = await to_thread.run_sync(self._list_folders)
        task_status.started()
        async with anyio.create_task_group() as tasks:
            while True:
                progressed = self.progressed.upcoming()
                running = await self._store.read(evals.running_ids)
                for eval_id, scope in self._working.items():
                    if eval_id not in running:
                        scope.cancel()
                for eval_id in {*running, *leftovers} - self._working.keys():
                    self._working[eval_id] = anyio.CancelScope()
                    tasks.start_soon(self._work_and_clear_up, eval_id)
                leftovers = []
                await progressed.wait()

    def _list_folders(self) -> list[str]:
        """List the evals' folders. One whose eval is over, or never began, is what a crash left to clear up."""
        parent = self._folders.state / "evals"
        make_private_folder(parent)
        return [path.name for path in parent.iterdir()]

    async def _work_and_clear_up(self, eval_id: str) -> None:
        problem = None
        try:
            with self._working[eval_id]:
                await self._work(eval_id)
        except HarnessError as error:
            problem = f"{error.message} {error.hint}".strip()
        except OSError as error:
            problem = str(error)
        except Exception as error:
            _log.exception("eval_failed", extra={"eval": eval_id})
            problem = f"The daemon hit a fault of its own: {error!r}."
        try:
            if problem:
                await self._store.write(lambda db: evals.stop(db, eval_id, problem))
            for trial in await self._store.read(lambda db: evals.trials_of(db, eval_id)):
                if trial.run and not trial.result:
                    await self._trial_runner.discard_run(trial.run)
        except (HarnessError, OSError) as error:
            _log.warning("cannot_end_eval", exc_info=error, extra={"eval": eval_id})
            await anyio.sleep(_RETRY_S)
        await to_thread.run_sync(checkouts.delete, eval_folder(self._folders, eval_id))
        del self._working[eval_id]
        self.progressed.fire()

    async def _work(self, eval_id: str) -> None:
        """Complete the trials that have no result yet, and score the eval."""
        if not await self._store.read(lambda db: evals.is_running(db, eval_id)):
            return
        folder = eval_folder(self._folders, eval_id)
        client_env = await to_thread.run_sync(read_file, folder / CLIENT_ENV_FILE, ClientEnv)
        if client_env is None:
            raise HarnessError(ErrorCode.BLOCKED, "The environment that it was started with is gone.", "")
        plan = await self._store.read(lambda db: evals.plan_of(db, eval_id))
        for trial in await self._store.read(lambda db: evals.trials_of(db, eval_id)):
            if not trial.result:
                await self._trial_runner.complete(trial, plan, client_env, folder)
        await self._store.write(lambda db: evals.conclude(db, eval_id, plan))
