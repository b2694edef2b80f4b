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


class Tenancy(Place, kw_only=True):
    """A temporary checkout is to be removed. `variables` are the HARNESS_* that setup had."""

    is_temporary: bool
    variables: dict[str, str]
    teardown: Command | None
    timeout: Duration


def is_open(services: Services, checkout: Path) -> bool:
    return _record(services, checkout).exists()


def begin(services: Services, tenancy: Tenancy) -> None:
    """Blocks."""
    services.folders.write(_record(services, Path(tenancy.checkout)), tenancy)


async def tear_down(services: Services, checkout: Path, env: Mapping[str, str]) -> None:
    """Whatever interrupts the caller, this runs to its end or its timeout."""
    tenancy = read_file(_record(services, checkout), Tenancy)
    if not tenancy or not tenancy.teardown:
        return
    run_id, problem = tenancy.run, None

    def record_teardown_failure(db: Transaction) -> None:
        if run_id and problem:
            records.record_event(db, run_id, "teardown.failed", problem)

    with anyio.CancelScope(shield=True):
        if not await anyio.Path(checkout).is_dir():
            return
        try:
            if run_id and not tenancy.is_temporary:
                run = await services.store.read(lambda db: records.get(db, run_id))
                await to_thread.run_sync(services.worktree(run).lend_to_children)
            bench = bench_at(
                services, tenancy, await services.runtime("checks", env), {**env, **tenancy.variables}
            )
            problem = await bench.attempt("teardown", tenancy.teardown, tenancy.timeout)
        except HarnessError as error:
            problem = f"Teardown did not run. {error.message}"
        if problem:
            await services.store.write(record_teardown_failure)


async def end(services: Services, checkout: Path, env: Mapping[str, str]) -> None:
    """Call `tear_down` first."""
    record = _record(services, checkout)
    if (tenancy := read_file(record, Tenancy)) and tenancy.is_temporary:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(checkouts.remove, services.git(tenancy.git_dir, env), checkout)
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
            if tenancy := read_file(record, Tenancy):
                caller = folders.caller(tenancy.run or "")
                env = folders.git_env(tenancy.run or "")
                if caller:
                    env = environment.in_checkout(caller.env, Path(tenancy.checkout), caller.checkouts)
                try:
                    await tear_down(services, Path(tenancy.checkout), env)
                    await end(services, Path(tenancy.checkout), env)
                    if tenancy.run and not tenancy.is_temporary:
                        await take_back_worktree(services, tenancy.run)
                except (HarnessError, OSError) as error:
                    _log.warning(
                        "leftover_checkout_stays", exc_info=error, extra={"folder": tenancy.checkout}
                    )
    finally:
        services.swept.set()


def _record(services: Services, checkout: Path) -> Path:
    return services.folders.state / "tenancies" / f"{checkout.name}.json"
