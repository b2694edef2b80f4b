"""What is owed for a checkout that is in use: its teardown and, for a clean one, its removal.

The debt is on disk before setup starts, so that the next daemon can settle it after a crash.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.errors import HarnessError
from harnessd.config.values import Command, Duration
from harnessd.execution import environment
from harnessd.git import checkouts
from harnessd.runs.services import Services
from harnessd.runs.state import records
from harnessd.store.transaction import Transaction
from harnessd.workspace.benches import Place, bench_at
from harnessd.workspace.folders import read_file

_log = logging.getLogger(__name__)


class PendingTeardown(Place, kw_only=True):
    """A temporary checkout is to be removed. `variables` are the HARNESS_* that setup had."""

    is_temporary: bool
    variables: dict[str, str]
    teardown: Command | None
    timeout: Duration


def is_open(services: Services, checkout: Path) -> bool:
    return _record(services, checkout).exists()


def begin(services: Services, teardown_record: PendingTeardown) -> None:
    """Blocks."""
    services.folders.write(_record(services, Path(teardown_record.checkout)), teardown_record)


async def tear_down(services: Services, checkout: Path, env: Mapping[str, str]) -> None:
    """Whatever interrupts the caller, this runs to its end or its timeout."""
    teardown_record = read_file(_record(services, checkout), PendingTeardown)
    if not teardown_record or not teardown_record.teardown:
        return
    run_id, problem = teardown_record.run, None

    def record_teardown_failure(db: Transaction) -> None:
        if run_id and problem:
            records.record_event(db, run_id, "teardown.failed", problem)

    with anyio.CancelScope(shield=True):
        if not await anyio.Path(checkout).is_dir():
            return
        try:
            if run_id and not teardown_record.is_temporary:
                run = await services.store.read(lambda db: records.get(db, run_id))
                await to_thread.run_sync(services.worktree(run).lend_to_children)
            bench = bench_at(
                services,
                teardown_record,
                await services.runtime("checks", env),
                {**env, **teardown_record.variables},
            )
            problem = await bench.attempt("teardown", teardown_record.teardown, teardown_record.timeout)
        except HarnessError as error:
            problem = f"Teardown did not run. {error.message}"
        if problem:
            await services.store.write(record_teardown_failure)


async def end(services: Services, checkout: Path, env: Mapping[str, str]) -> None:
    """Call `tear_down` first."""
    record = _record(services, checkout)
    if (teardown_record := read_file(record, PendingTeardown)) and teardown_record.is_temporary:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(checkouts.remove, services.git(teardown_record.git_dir, env), checkout)
    record.unlink(missing_ok=True)


async def take_back_worktree(services: Services, run_id: str) -> None:
    """Make a run's worktree a person's again, once its children have ended. The next save reports a failure."""
    with anyio.CancelScope(shield=True):
        try:
            run = await services.store.read(lambda db: records.get(db, run_id))
            await to_thread.run_sync(services.worktree(run).take_back_from_children)
        except (HarnessError, OSError) as error:
            _log.warning("worktree_not_taken_back", exc_info=error, extra={"run": run_id})


async def settle_leftovers(services: Services) -> None:
    folders = services.folders
    try:
        for record in sorted((folders.state / "tenancies").glob("*.json")):
            if teardown_record := read_file(record, PendingTeardown):
                client_env = folders.client_env(teardown_record.run or "")
                env = folders.git_env(teardown_record.run or "")
                if client_env:
                    env = environment.in_checkout(
                        client_env.env, Path(teardown_record.checkout), client_env.checkouts
                    )
                try:
                    await tear_down(services, Path(teardown_record.checkout), env)
                    await end(services, Path(teardown_record.checkout), env)
                    if teardown_record.run and not teardown_record.is_temporary:
                        await take_back_worktree(services, teardown_record.run)
                except (HarnessError, OSError) as error:
                    _log.warning(
                        "leftover_checkout_stays", exc_info=error, extra={"folder": teardown_record.checkout}
                    )
    finally:
        services.swept.set()


def _record(services: Services, checkout: Path) -> Path:
    return services.folders.state / "tenancies" / f"{checkout.name}.json"
