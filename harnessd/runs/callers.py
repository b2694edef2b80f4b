"""Lends a caller's environment to a run, for only as long as the run may need it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from harness_protocol.errors import HarnessError
from harnessd.config.values import as_text
from harnessd.execution import environment
from harnessd.runs import records, states
from harnessd.runs.contract import Contract
from harnessd.runs.folders import Caller
from harnessd.runs.services import Services

NEEDED_IN = states.WORKING | states.INTERRUPTED


def caller_for(root: Path, contract: Contract, env: Mapping[str, str], task: str | None = None) -> Caller:
    """Blocks, while it asks the caller's Python what it has installed."""
    env = environment.for_run(env, root)
    commands = [as_text(check.run) for check in contract.config.checks.values()]
    return Caller(env=env, source_folders=environment.editable_folders(root, env, commands), task=task)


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
