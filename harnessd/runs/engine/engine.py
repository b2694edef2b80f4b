"""Keeps one driver going for each working run, and wakes those that have waited out a limit.

Committed changes of state are all that start and stop drivers, so a new run, a resumed run and a run
recovered after a crash all take the same path.
"""

import errno
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup, TaskStatus

from harness_protocol.errors import HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.engine.driver import Driver, Superseded
from harnessd.runs.engine.metrics import RunMetrics
from harnessd.runs.phases.context import PhaseKind
from harnessd.runs.services import Services
from harnessd.runs.state import client_envs, records, transitions
from harnessd.runs.state.transitions import ClientEnvReleased, StateChanged
from harnessd.runs.worktrees.vacating import settle_leftovers
from harnessd.store.transaction import Transaction
from harnessd.work.outbox import backoff_s
from harnessd.work.waiting import Signal
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

_MAX_TRIES_TO_BLOCK = 100
# A limit resets by the wall clock, which jumps when the machine wakes.
_MAX_NAP_S = 60.0
_log = logging.getLogger(__name__)


class Engine:
    def __init__(self, services: Services, kinds: Mapping[str, PhaseKind], metrics: RunMetrics) -> None:
        self._services = services
        self._kinds = kinds
        self._metrics = metrics
        self._drivers: dict[str, anyio.CancelScope] = {}
        self._paused = Signal()
        # Runs that have been set going since their driver last looked.
        self._stirred: set[str] = set()
        self._tasks: TaskGroup | None = None
        services.slots.on_wanted = services.changed.fire
        services.store.listen(StateChanged, self._on_state_changed)
        services.store.listen(ClientEnvReleased, lambda release: client_envs.forget(services, release.run_id))

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Drive runs until cancelled. A phase that is cut short is repeated at the next start."""
        store = self._services.store

        def recover_phases(db: Transaction) -> None:
            for row in db.rows(
                "UPDATE phases SET status = 'crashed' WHERE status = 'running' RETURNING run, name"
            ):
                summary = f"The daemon died during {row['name']}, which will be repeated"
                records.record_event(db, row["run"], "run.recovered", summary, phase=row["name"])

        def suspend_phases(db: Transaction) -> None:
            db.execute("UPDATE phases SET status = 'interrupted' WHERE status = 'running'")

        await store.write(recover_phases)
        env_store = self._services.env_store
        await store.read(lambda db: env_store.delete_all_unless(partial(transitions.needs_client_env, db)))
        try:
            async with anyio.create_task_group() as self._tasks:
                self._tasks.start_soon(
                    settle_leftovers, store, self._services.workspaces, self._services.worktrees
                )
                self._tasks.start_soon(self._wake_sleepers)
                for run_id in reversed(await store.read(lambda db: records.ids(db, states.WORKING))):
                    self._start(run_id)
                task_status.started()
                await anyio.sleep_forever()
        finally:
            self._tasks = None
            with anyio.move_on_after(5, shield=True), suppress(HarnessError):
                await store.write(suspend_phases)

    def _on_state_changed(self, change: StateChanged) -> None:
        self._metrics.transitions.labels(change.state).inc()
        _log.info("run_state_changed", extra={"run": change.run_id, "state": change.state})
        self._stirred.discard(change.run_id)
        if change.is_driven:
            self._start(change.run_id)
        elif change.state not in states.ATTENDED:
            self._drivers.pop(change.run_id, anyio.CancelScope()).cancel()
            self._services.activities.interrupt(change.run_id)
        if change.state == RunState.PAUSED:
            self._paused.fire()
        self._services.changed.fire()
        self._services.stirred.fire()

    def _start(self, run_id: str) -> None:
        self._stirred.add(run_id)
        if self._tasks and run_id not in self._drivers:
            self._drivers[run_id] = anyio.CancelScope()
            self._tasks.start_soon(self._drive, run_id, self._drivers[run_id])

    async def _drive(self, run_id: str, scope: anyio.CancelScope) -> None:
        driver = Driver(
            self._services, self._kinds, self._metrics, run_id, partial(self._stirred.discard, run_id)
        )
        with scope, suppress(Superseded):
            try:
                async with self._services.locks.hold(run_id), self._slot(run_id) as slot:
                    await driver.drive(slot)
            except Superseded:
                raise
            except Exception as error:
                await self._block(driver, run_id, error)
        # Its run awaits a person or its own agent, who may have answered while it was letting go.
        if self._drivers.get(run_id) is scope:
            del self._drivers[run_id]
            if run_id in self._stirred:
                self._start(run_id)

    async def _wake_sleepers(self) -> None:
        services = self._services

        def wake_runs(db: Transaction) -> None:
            for row in db.rows("SELECT id FROM runs WHERE resumes_at <= ?", services.clock.wall()):
                transitions.move(db, row["id"], Trigger.RESUME, "The limit should have reset.")

        while True:
            paused, wait_s = self._paused.upcoming(), None
            try:
                due = await services.store.read(lambda db: db.value("SELECT min(resumes_at) FROM runs"))
                if due and (wait_s := min(due - services.clock.wall(), _MAX_NAP_S)) <= 0:
                    await services.store.write(wake_runs)
            except HarnessError as error:
                _log.warning("cannot_wake_runs", exc_info=error)
                wait_s = _MAX_NAP_S
            with anyio.move_on_after(wait_s):
                await paused.wait()

    @asynccontextmanager
    async def _slot(self, run_id: str) -> AsyncIterator[int]:
        services = self._services
        if services.slots.is_full and self._tasks:
            services.queued.add(run_id)
            # Not awaited here, or the run would lose its place in the queue.
            self._tasks.start_soon(self._say_queued, run_id)
        try:
            async with services.slots.worker(admitted=True) as slot:
                services.queued.discard(run_id)
                await services.workspaces.leftovers_settled.wait()
                yield slot
        finally:
            services.queued.discard(run_id)

    async def _say_queued(self, run_id: str) -> None:
        def record_queued(db: Transaction) -> None:
            records.record_event(db, run_id, "run.queued", self._services.workspaces.waiting_for_slot)

        with suppress(HarnessError):
            await self._services.store.write(record_queued)

    async def _block(self, driver: Driver, run_id: str, error: Exception) -> None:
        """Whatever went wrong was not the agent's work, so the run waits for a person rather than failing."""
        if isinstance(error, HarnessError):
            reason, fix = error.message, error.hint
        elif isinstance(error, OSError):
            reason = f"The run's files cannot be used: {error}."
            fix = "Free some disk space." if error.errno == errno.ENOSPC else "Fix that."
        else:
            _log.error("driver_failed", exc_info=error, extra={"run": run_id})
            reason, fix = (
                f"The daemon hit a fault of its own: {error!r}.",
                "Report it, with `hctl daemon logs`.",
            )
        # With a full disk, even this cannot be recorded at once.
        for tries in range(1, _MAX_TRIES_TO_BLOCK + 1):
            try:
                await driver.move(Trigger.BLOCK, reason, fix)
                return
            except Superseded:
                raise
            except Exception:
                _log.exception("cannot_block_run", extra={"run": run_id})
                await anyio.sleep(backoff_s(tries))
