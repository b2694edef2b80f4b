"""Works through each eval's trials, one at a time, whether or not a client is following."""

import logging
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import TaskStatus

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.git import checkouts
from harnessd.quality import evals, trials
from harnessd.runs.services import Services
from harnessd.store.transaction import Reader
from harnessd.work.waiting import Signal
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.folders import read_file

MAX_RUNNING = 4
CLIENT_ENV_FILE = "caller.json"
_RETRY_S = 5.0
_log = logging.getLogger(__name__)


def running(db: Reader) -> list[str]:
    return [row[0] for row in db.rows("SELECT id FROM evals WHERE state = ?", evals.RUNNING)]


class Evaluator:
    """`progressed` fires for every change of an eval."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.progressed = Signal()
        self._folders = services.folders.state / "evals"
        self._working: dict[str, anyio.CancelScope] = {}
        make_private_folder(self._folders)
        services.store.listen(evals.Progressed, self.progressed.fire)

    def folder(self, name: str) -> Path:
        """It holds the caller's environment, and goes when its eval ends."""
        return self._folders / name

    def is_working(self, eval_id: str) -> bool:
        return eval_id in self._working

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        # A folder whose eval is over, or never began, is what a crash left to clear up.
        leftovers = [path.name for path in self._folders.iterdir()]
        task_status.started()
        async with anyio.create_task_group() as tasks:
            while True:
                progressed = self.progressed.upcoming()
                due = await self.services.store.read(running)
                for eval_id, scope in self._working.items():
                    if eval_id not in due:
                        scope.cancel()
                for eval_id in {*due, *leftovers} - self._working.keys():
                    self._working[eval_id] = anyio.CancelScope()
                    tasks.start_soon(self._see_through, eval_id)
                leftovers = []
                await progressed.wait()

    async def _see_through(self, eval_id: str) -> None:
        store, problem = self.services.store, None
        try:
            with self._working[eval_id]:
                await self._work(eval_id)
        except (HarnessError, OSError) as error:
            problem = (
                f"{error.message} {error.hint}".strip() if isinstance(error, HarnessError) else str(error)
            )
        except Exception as error:
            _log.exception("eval_failed", extra={"eval": eval_id})
            problem = f"The daemon hit a fault of its own: {error!r}."
        try:
            if problem:
                await store.write(lambda db: evals.stop(db, eval_id, problem))
            for trial in await store.read(lambda db: evals.trials_of(db, eval_id)):
                if trial.run and not trial.result:
                    await trials.dismiss(self.services, trial.run)
        except (HarnessError, OSError) as error:
            _log.warning("cannot_end_eval", exc_info=error, extra={"eval": eval_id})
            await anyio.sleep(_RETRY_S)
        await to_thread.run_sync(checkouts.delete, self.folder(eval_id))
        del self._working[eval_id]
        self.progressed.fire()

    async def _work(self, eval_id: str) -> None:
        store, folder = self.services.store, self.folder(eval_id)
        if not await store.read(lambda db: evals.is_running(db, eval_id)):
            return
        if (client_env := read_file(folder / CLIENT_ENV_FILE, ClientEnv)) is None:
            raise HarnessError(ErrorCode.BLOCKED, "The environment that it was started with is gone.", "")
        plan = await store.read(lambda db: evals.plan_of(db, eval_id))
        worker = trials.Trials(self.services, eval_id, plan, client_env, folder)
        for trial in await store.read(lambda db: evals.trials_of(db, eval_id)):
            if not trial.result:
                await worker.complete(trial)
        await store.write(lambda db: evals.conclude(db, eval_id, plan))
