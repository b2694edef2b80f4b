"""Lends a caller's environment to a run, for only as long as the run may need it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import anyio

from harness_protocol.errors import HarnessError
from harnessd.execution import environment
from harnessd.runs import records, states
from harnessd.runs.folders import Caller
from harnessd.runs.git import Checkout
from harnessd.runs.records import RunRecord
from harnessd.runs.services import Services

NEEDED_IN = states.WORKING | states.INTERRUPTED


def caller_for(checkout: Checkout, env: Mapping[str, str]) -> Caller:
    """Blocks, while it looks at the project's files."""
    return Caller(
        env=environment.for_run(env, checkout.root), checkouts=environment.installable_checkouts(*checkout)
    )


async def successor(services: Services, run: RunRecord, env: Mapping[str, str]) -> Caller:
    """A new environment for a run, with whatever text the earlier caller left."""

    def replace_environment() -> Caller:
        caller = caller_for(run.checkout, env)
        if earlier := services.folders.caller(run.id):
            caller.task, caller.instructions = earlier.task, earlier.instructions
            caller.detach = earlier.detach
        return caller

    return await services.interactive.run(replace_environment)


@asynccontextmanager
async def lending(services: Services, run_id: str, caller: Caller) -> AsyncIterator[None]:
    """The block commits the change that needs `caller`. If that is refused, the file does not stay."""
    # Shielded, or a deadline could leave credentials on disk that no run will ever remove.
    with anyio.CancelScope(shield=True):
        await anyio.to_thread.run_sync(services.folders.keep_caller, run_id, caller)
        try:
            yield
        except HarnessError:
            if run_id not in await services.store.read(lambda db: records.ids(db, NEEDED_IN)):
                services.folders.forget_caller(run_id)
            raise


async def set_detached(services: Services, run_id: str, *, detach: bool) -> None:
    if (caller := services.folders.caller(run_id)) and caller.detach != detach:
        caller.detach = detach
        await anyio.to_thread.run_sync(services.folders.keep_caller, run_id, caller)
        # The run may have ended meanwhile.
        if run_id not in await services.store.read(lambda db: records.ids(db, NEEDED_IN)):
            services.folders.forget_caller(run_id)
