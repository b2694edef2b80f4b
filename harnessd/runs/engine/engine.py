"""Keeps one driver going for each working run.

Nobody tells the engine to start a run. It listens to committed changes of state, and that alone starts and stops
drivers. So a new run, a resumed run and a run recovered after a crash all take the same path, and a driver never
works on a state that was not committed.

A run that has not begun gets a driver only once the queue says that it may start, and asks for its slot by its rank.
With the slot in hand, it waits a little longer if the machine has no room.

A driver holds its run's lock and one slot. It asks the planner for each step, and `PhaseRunner` performs the
phases. When a person pauses or cancels the run, the driver is cancelled, which ends the run's processes. Whatever
else goes wrong in a driver blocks the run, with the reason.

The engine also wakes the runs that have waited out a usage limit.
"""

import errno
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup, TaskStatus

from harness_protocol.errors import HarnessError
from harness_protocol.projects import MachineLoad
from harness_protocol.runs import RunState
from harnessd.runs.engine.admission import MAX_WAIT_S, Admission
from harnessd.runs.engine.beginning import Beginner
from harnessd.runs.engine.driver import Driver
from harnessd.runs.engine.phase_runner import PhaseRunner
from harnessd.runs.engine.preconditions import Superseded
from harnessd.runs.phases.run_workspaces import tell
from harnessd.runs.state import merge_queue, records, run_queue, transitions
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.run_queue import PlaceChanged, QueuePosition
from harnessd.runs.state.transitions import ClientEnvReleased, PhasesInterrupted, StateChanged
from harnessd.runs.worktrees.vacating import settle_leftovers
from harnessd.store.transaction import Transaction
from harnessd.work.outbox import backoff_s
from harnessd.work.pools import Pool
from harnessd.work.waiting import Signal
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

_MAX_TRIES_TO_BLOCK = 100
# A limit resets by the wall clock, which jumps when the machine wakes.
_MAX_SLEEP_S = 60.0
_SHUTDOWN_WRITE_S = 5.0
# Further back, a run still shows why it waits, but a long queue does not cost an event for each at every start.
_MAX_TOLD_OF_WAITING = 100
_UNDER_WAY = QueuePosition(run_queue.BEGUN, may_start=True)
_log = logging.getLogger(__name__)


class Engine:
    """Starts and stops the drivers of runs."""

    def __init__(
        self,
        phase_runner: PhaseRunner,
        beginner: Beginner,
        run_envs: RunEnvs,
        activity: RunActivity,
        updating_slots: Pool,
    ) -> None:
        self._updating_slots = updating_slots
        self._beginner = beginner
        self._phase_runner = phase_runner
        self._store = phase_runner.store
        self._workspaces = phase_runner.workspaces
        self._worktrees = phase_runner.worktrees
        self._run_envs = run_envs
        self._activity = activity
        self._admission = Admission(self._workspaces.load, self._workspaces.clock)
        self._drivers: dict[str, anyio.CancelScope] = {}
        # Those of the runs that have not begun.
        self._places: dict[str, QueuePosition] = {}
        # The runs at the head of a merge queue. Each has a slot apart, or all that is to land after it would wait
        # for other runs' agents.
        self._heads: set[str] = set()
        # The drivers that are about to be started.
        self._starting: list[tuple[str, anyio.CancelScope]] = []
        self._run_paused = Signal()
        # Runs that have been set going since their driver last loaded them.
        self._unseen: set[str] = set()
        self._tasks: TaskGroup | None = None
        self._workspaces.slots.on_wanted = activity.changed.fire
        self._store.listen(StateChanged, self._on_state_changed)
        self._store.listen(PhasesInterrupted, self._on_phases_interrupted)
        self._store.listen(PlaceChanged, self._on_place_changed)
        self._store.listen(ClientEnvReleased, lambda release: run_envs.release(release.run_id))

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Drive runs until cancelled. A phase that is cut short is repeated at the next start."""
        store = self._store
        await store.write(records.record_crashed_phases)
        await store.write(run_queue.release_all_at_quota)
        self._places = await store.read(run_queue.places)
        self._heads = {entry.id for entry in await store.read(merge_queue.due) if entry.status == "updating"}
        await store.read(
            lambda db: self._run_envs.files.delete_all_unless(partial(transitions.needs_client_env, db))
        )
        try:
            async with anyio.create_task_group() as self._tasks:
                self._tasks.start_soon(settle_leftovers, store, self._workspaces, self._worktrees)
                self._tasks.start_soon(self._resume_when_due)
                for run_id in reversed(await store.read(lambda db: records.ids(db, states.WORKING))):
                    self._start_driver(run_id)
                task_status.started()
                await anyio.sleep_forever()
        finally:
            self._tasks = None
            with anyio.move_on_after(_SHUTDOWN_WRITE_S, shield=True), suppress(HarnessError):
                await store.write(records.interrupt_running_phases)

    def _on_state_changed(self, change: StateChanged) -> None:
        self._phase_runner.metrics.transitions.labels(change.state).inc()
        _log.info("run_state_changed", extra={"run": change.run_id, "state": change.state})
        self._unseen.discard(change.run_id)
        self._heads.discard(change.run_id)
        if change.heads_merge_queue:
            self._heads.add(change.run_id)
        if change.is_driven:
            self._start_driver(change.run_id)
        elif change.state not in states.ATTENDED:
            if change.run_id in self._drivers:
                self._drivers.pop(change.run_id).cancel()
            self._activity.interrupt(change.run_id)
        if change.state in states.FINAL:
            self._places.pop(change.run_id, None)
        if change.state == RunState.PAUSED:
            self._run_paused.fire()
        self._activity.announce_change()

    def _on_phases_interrupted(self, notice: PhasesInterrupted) -> None:
        self._activity.interrupt(notice.run_id)
        # A driver whose phase ended just then has had its result refused, and is leaving.
        self._start_driver(notice.run_id)

    def _on_place_changed(self, change: PlaceChanged) -> None:
        run_id = change.run_id
        if change.place.rank == run_queue.BEGUN:
            self._places.pop(run_id, None)
        elif self._places.get(run_id) != change.place:
            self._places[run_id] = change.place
            # It has done nothing yet but wait for a slot, and does so anew from its new place.
            if run_id in self._drivers:
                self._drivers.pop(run_id).cancel()
        if change.place.may_start and run_id not in self._drivers:
            self._start_driver(run_id)
        self._activity.announce_change()

    def _place(self, run_id: str) -> QueuePosition:
        return self._places.get(run_id, _UNDER_WAY)

    def _start_driver(self, run_id: str) -> None:
        if not self._place(run_id).may_start:
            return
        self._unseen.add(run_id)
        if self._tasks and run_id not in self._drivers:
            self._drivers[run_id] = anyio.CancelScope()
            if not self._starting:
                self._tasks.start_soon(self._start_in_order, self._tasks)
            self._starting.append((run_id, self._drivers[run_id]))

    async def _start_in_order(self, tasks: TaskGroup) -> None:
        """One commit may set many runs going, and the free slots go to those that ask first."""
        starting = sorted(self._starting, key=lambda each: self._place(each[0]).rank)
        self._starting = []
        for run_id, scope in starting:
            tasks.start_soon(self._drive, run_id, scope)

    async def _drive(self, run_id: str, scope: anyio.CancelScope) -> None:
        driver = Driver(
            self._phase_runner, self._activity, run_id, on_load=partial(self._unseen.discard, run_id)
        )
        with scope, suppress(Superseded):
            try:
                async with self._worktrees.lock(run_id), self._slot(run_id) as slot:
                    if run_id not in self._places or await self._begin(run_id):
                        with self._admission.under_way():
                            await driver.drive(slot)
            except Superseded:
                raise
            except Exception as error:
                await _block(driver, run_id, error)
        # The run awaits a person or its own agent, who may have answered while the driver was ending.
        if self._drivers.get(run_id) is scope:
            del self._drivers[run_id]
            if run_id in self._unseen:
                self._start_driver(run_id)

    async def _begin(self, run_id: str) -> bool:
        """Begin a run once the machine has room for it, and return whether it has begun."""

        async def say_waiting(load: MachineLoad) -> None:
            reason = f"Waiting up to {MAX_WAIT_S:.0f} s for room on this machine, which other runs are using."
            self._activity.queued[run_id] = reason
            await tell(self._store, run_id, "run.queued", reason, load=load)

        await self._admission.wait_for_room(say_waiting)
        self._activity.queued.pop(run_id, None)
        return await self._beginner.begin(run_id)

    @asynccontextmanager
    async def _slot(self, run_id: str) -> AsyncIterator[int]:
        """Hold one of the slots that bound how many runs work at once."""
        workspaces = self._workspaces
        queued = self._activity.queued
        # Nothing may be awaited before the slot is asked for, or runs that came later would get ahead.
        if run_id in self._heads:
            async with self._updating_slots.worker(admitted=True) as slot:
                await workspaces.teardowns.leftovers_settled.wait()
                yield slot
            return
        if workspaces.slots.is_full and self._tasks:
            queued[run_id] = workspaces.waiting_for_slot
            # Not awaited here, or the run would lose its place in the queue.
            if workspaces.slots.occupancy().waiting < _MAX_TOLD_OF_WAITING:
                self._tasks.start_soon(self._record_queued, run_id)
        try:
            async with workspaces.slots.worker(admitted=True, rank=self._place(run_id).rank) as slot:
                queued.pop(run_id, None)
                await workspaces.teardowns.leftovers_settled.wait()
                yield slot
        finally:
            queued.pop(run_id, None)

    async def _record_queued(self, run_id: str) -> None:
        def record_queued(db: Transaction) -> None:
            records.record_event(db, run_id, "run.queued", self._workspaces.waiting_for_slot)

        with suppress(HarnessError):
            await self._store.write(record_queued)

    async def _resume_when_due(self) -> None:
        while True:
            run_paused = self._run_paused.upcoming()
            try:
                sleep_s = await self._resume_due_runs()
            except HarnessError as error:
                _log.warning("cannot_wake_runs", exc_info=error)
                sleep_s = _MAX_SLEEP_S
            with anyio.move_on_after(sleep_s):
                await run_paused.wait()

    async def _resume_due_runs(self) -> float | None:
        """Resume the runs whose wait is over. Return how long to sleep, or None if no run waits."""
        clock = self._workspaces.clock

        def wake_runs(db: Transaction) -> None:
            for run_id in records.ids_due_to_resume(db, clock.wall()):
                transitions.move(db, run_id, Trigger.RESUME, "The limit should have reset.")

        due = await self._store.read(records.next_resume_time)
        if not due:
            return None
        sleep_s = min(due - clock.wall(), _MAX_SLEEP_S)
        if sleep_s <= 0:
            await self._store.write(wake_runs)
        return sleep_s


async def _block(driver: Driver, run_id: str, error: Exception) -> None:
    """Block a run whose driver has failed. That was not the agent's work, so the run does not fail."""
    if isinstance(error, HarnessError):
        reason = error.message
        fix = error.hint
    elif isinstance(error, OSError):
        reason = f"The run's files cannot be used: {error}."
        fix = "Free some disk space." if error.errno == errno.ENOSPC else "Fix that."
    else:
        _log.error("driver_failed", exc_info=error, extra={"run": run_id})
        reason = f"The daemon hit a fault of its own: {error!r}."
        fix = "Report it, with `hctl daemon logs`."
    # With a full disk, even this cannot be recorded at once.
    for tries in range(1, _MAX_TRIES_TO_BLOCK + 1):
        try:
            await driver.block(reason, fix)
            return
        except Superseded:
            raise
        except Exception:
            _log.exception("cannot_block_run", extra={"run": run_id})
            await anyio.sleep(backoff_s(tries))
