"""Lends a caller's environment to a run, for only as long as the run may need it."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio

from harnessd.execution import environment
from harnessd.git.repository import Checkout
from harnessd.runs.services import Services
from harnessd.runs.state import transitions
from harnessd.runs.state.records import RunRecord
from harnessd.store.transaction import Commit, Transaction
from harnessd.workspace.client_env import ClientEnv

T = TypeVar("T")


def client_env_for(checkout: Checkout, env: Mapping[str, str]) -> ClientEnv:
    """Blocks, while it looks at the project's files."""
    work_trees = environment.work_trees_of(checkout.root, checkout.project)
    return ClientEnv(env=environment.for_run(env, checkout.root, work_trees), checkouts=work_trees)


def client_env_in_place(checkout: Checkout, env: Mapping[str, str]) -> ClientEnv:
    """For checks that run in the caller's own work tree. Blocks."""
    work_trees = environment.work_trees_of(checkout.root, checkout.project)
    return ClientEnv(env=environment.in_place(env, checkout.root, work_trees), checkouts=work_trees)


async def successor(services: Services, run: RunRecord, env: Mapping[str, str]) -> ClientEnv:
    """A new environment for a run, with whatever text the earlier caller left."""

    def replace_environment() -> ClientEnv:
        client_env = client_env_for(run.checkout, env)
        if earlier := services.env_store.load(run.id):
            client_env.task, client_env.instructions = earlier.task, earlier.instructions
            client_env.detach = earlier.detach
        return client_env

    return await services.interactive.run(replace_environment)


@asynccontextmanager
async def lending(services: Services, run_id: str, client_env: ClientEnv) -> AsyncIterator[None]:
    """The block commits the change that needs `client_env`. If that is refused, the file does not stay."""
    # Shielded, or a deadline could leave credentials on disk that no run will ever remove.
    with anyio.CancelScope(shield=True):
        services.lendings.append(run_id)
        try:
            await anyio.to_thread.run_sync(services.env_store.save, run_id, client_env)
            yield
        finally:
            services.lendings.remove(run_id)
            if not await services.store.read(lambda db: transitions.needs_client_env(db, run_id)):
                forget(services, run_id)


def forget(services: Services, run_id: str) -> None:
    """Unless it has just been lent again, for a change that is about to be committed."""
    if run_id not in services.lendings:
        services.env_store.delete(run_id)


async def commit_with(
    services: Services,
    commit: Commit,
    run: RunRecord,
    env: Mapping[str, str],
    write: Callable[[Transaction], T],
) -> T:
    """Commit a change after which the run may need the environment of whoever asks for it, if they give one."""
    if not env:
        return await commit(write)
    async with lending(services, run.id, await successor(services, run, env)):
        return await commit(write)


async def set_detached(services: Services, run_id: str, *, detach: bool) -> None:
    if (client_env := services.env_store.load(run_id)) and client_env.detach != detach:
        client_env.detach = detach
        async with lending(services, run_id, client_env):
            pass
