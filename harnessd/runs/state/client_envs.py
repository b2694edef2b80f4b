"""Keeps the environment of the client that started or continued a run, for only as long as the run may need it.

The environment holds credentials, so it never enters the database. It is written to a private file before the
change that needs it is committed, and deleted once a commit says that the run needs it no longer.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio import to_thread

from harnessd.runs.state import transitions
from harnessd.runs.state.snapshot import RunRecord
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.work.pools import Pool
from harnessd.workspace.client_env import ClientEnv, ClientEnvStore, client_env_for

T = TypeVar("T")


class RunEnvs:
    """Ties the life of each run's client environment to the run's state."""

    def __init__(self, store: Store, files: ClientEnvStore, interactive: Pool) -> None:
        self.files = files
        self._store = store
        self._interactive = interactive
        # The runs whose environment has been written for a change that is not committed yet.
        self._being_saved: list[str] = []

    async def renewed(self, run: RunRecord, env: Mapping[str, str]) -> ClientEnv:
        """A client's environment for a run, with the typed texts that the earlier one held."""

        def renew() -> ClientEnv:
            client_env = client_env_for(run.checkout, env)
            earlier = self.files.load(run.id)
            if earlier:
                client_env.task = earlier.task
                client_env.instructions = earlier.instructions
                client_env.detach = earlier.detach
                client_env.commit_message = earlier.commit_message
            return client_env

        return await self._interactive.run(renew)

    @asynccontextmanager
    async def saving(self, run_id: str, client_env: ClientEnv) -> AsyncIterator[None]:
        """Save an environment for the change that the block commits. If that is refused, the file does not stay."""
        # Shielded, or a deadline could leave credentials on disk that no run will ever remove.
        with anyio.CancelScope(shield=True):
            self._being_saved.append(run_id)
            try:
                await to_thread.run_sync(self.files.save, run_id, client_env)
                yield
            finally:
                self._being_saved.remove(run_id)
                if not await self._store.read(lambda db: transitions.needs_client_env(db, run_id)):
                    self.release(run_id)

    @asynccontextmanager
    async def saving_for_all(self, tasks: Mapping[str, str], client_env: ClientEnv) -> AsyncIterator[None]:
        """As `saving`, for many new runs. `tasks` has the task of each as it was typed, by its id."""

        def delete_unneeded(db: Reader) -> None:
            for run_id in tasks:
                if not transitions.needs_client_env(db, run_id) and run_id not in self._being_saved:
                    self.files.delete(run_id)

        with anyio.CancelScope(shield=True):
            try:
                await to_thread.run_sync(self.files.save_for_all, tasks, client_env)
                yield
            except BaseException:
                await self._store.read(delete_unneeded)
                raise

    def release(self, run_id: str) -> None:
        """Delete a run's environment, unless a new one is being saved."""
        if run_id not in self._being_saved:
            self.files.delete(run_id)

    async def commit_with(
        self, commit: Commit, run: RunRecord, env: Mapping[str, str], write: Callable[[Transaction], T]
    ) -> T:
        """Commit a change after which the run may need the environment of whoever asked for it."""
        async with self.saving(run.id, await self.renewed(run, env)):
            return await commit(write)

    async def set_detached(self, run_id: str, *, detach: bool) -> None:
        """Say whether anybody is there to answer the run's questions."""
        client_env = await to_thread.run_sync(self.files.load, run_id)
        if client_env and client_env.detach != detach:
            client_env.detach = detach
            async with self.saving(run_id, client_env):
                pass
