"""Works off the merge queue, with one task for each target.

All that the queue knows is in the database, so it outlives its clients and the daemon. It works in rounds. A round
merges the waiting runs on top of one another, in order, and checks the result once. If that fails, it bisects, and
lands the runs before the first that makes it fail. The target only ever moves to a tree that has passed.

A run that conflicts, or that fails together with the target, is updated only when nothing else can land, and only
one at a time. Until it has landed, no run that changes one of its files does, so one resolution is enough. Runs that
change other files go on landing. The queue has slots of its own, and so waits for no agent.

A round is cancelled as soon as a person changes one of its runs, and begun again without it.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.merge import admission
from harnessd.runs.merge.lander import Lander
from harnessd.runs.merge.rounds import MergeRounds
from harnessd.runs.state import merge_queue, records
from harnessd.runs.state.merge_queue import QueueChanged, QueueEntry
from harnessd.runs.state.transitions import StateChanged
from harnessd.store.transaction import Reader
from harnessd.work.waiting import Signal

# Nothing announces that the user has committed the files for which a run waits.
_LOOK_AGAIN_S = 3.0
_LANDED = (RunState.COMPLETE, RunState.PRODUCTION_VALIDATING)
_log = logging.getLogger(__name__)


class _Destination(NamedTuple):
    """What one queue lands on: a branch or, if there is none, whatever the checkout `root` has."""

    git_dir: str
    branch: str | None
    root: str | None


@dataclass
class _Worker:
    """The task of one destination, and the runs of its present round."""

    is_due: bool = True
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    run_ids: set[str] = field(default_factory=set)


class MergeQueue:
    """Starts a worker for each target that has runs to land."""

    def __init__(self, lander: Lander) -> None:
        self._lander = lander
        self._store = lander.store
        self._workers: dict[_Destination, _Worker] = {}
        self._changed = Signal()
        self._store.listen(StateChanged, self._on_state_changed)
        self._store.listen(QueueChanged, self._on_queue_changed)

    async def run(self) -> None:
        await self._lander.workspaces.teardowns.leftovers_settled.wait()
        async with anyio.create_task_group() as tasks:
            while True:
                changed = self._changed.upcoming()
                try:
                    must_look_again = await self._start_workers(tasks)
                except HarnessError as error:
                    _log.warning("cannot_read_merge_queue", exc_info=error)
                    must_look_again = True
                with anyio.move_on_after(_LOOK_AGAIN_S if must_look_again else None):
                    await changed.wait()

    def _on_state_changed(self, change: StateChanged) -> None:
        for worker in self._workers.values():
            if change.run_id in worker.run_ids and change.state not in _LANDED:
                worker.scope.cancel()
        if not change.is_driven:
            self._changed.fire()

    def _on_queue_changed(self, change: QueueChanged) -> None:
        for worker in self._workers.values():
            if change.is_withdrawn and change.run_id in worker.run_ids:
                worker.scope.cancel()
        self._changed.fire()

    async def _start_workers(self, tasks: TaskGroup) -> bool:
        """Return whether any run waits for something of the user's."""
        queues = await self._store.read(_read_queues)
        for destination in queues:
            if destination in self._workers:
                self._workers[destination].is_due = True
            else:
                self._workers[destination] = _Worker()
                tasks.start_soon(self._work, destination, self._workers[destination])
        return any(entry.status == "waiting" for entries in queues.values() for entry in entries)

    async def _work(self, destination: _Destination, worker: _Worker) -> None:
        rounds = MergeRounds(self._lander, destination.branch)
        try:
            while worker.is_due:
                worker.is_due = False
                with anyio.CancelScope() as worker.scope:
                    if await self._perform_round(destination, worker, rounds):
                        worker.is_due = True
                worker.run_ids = set()
                if worker.scope.cancel_called:
                    worker.is_due = True
        except HarnessError as error:
            # Such as a full disk. The entries stay queued.
            _log.warning("merge_queue_failed", exc_info=error)
            await anyio.sleep(_LOOK_AGAIN_S)
            self._changed.fire()
        finally:
            del self._workers[destination]

    async def _perform_round(self, destination: _Destination, worker: _Worker, rounds: MergeRounds) -> bool:
        async def read_entries() -> list[QueueEntry]:
            return (await self._store.read(_read_queues)).get(destination, [])

        worker.run_ids = {entry.id for entry in await read_entries() if entry.status != "updating"}
        # Read again, since only from now on does a change of one of them cancel the round.
        entries = [
            entry
            for entry in await read_entries()
            if entry.id in worker.run_ids or entry.status == "updating"
        ]
        try:
            return await rounds.perform(entries, on_lined_up=worker.run_ids.intersection_update)
        except HarnessError:
            raise
        except Exception as error:
            _log.error("merge_round_failed", exc_info=error)
            await _stop_all(rounds, entries, error)
            return False


def _read_queues(db: Reader) -> dict[_Destination, list[QueueEntry]]:
    queues: dict[_Destination, list[QueueEntry]] = {}
    for entry in merge_queue.due(db):
        run = records.get(db, entry.id)
        branch = entry.branch or admission.default_branch(db, run)
        destination = _Destination(run.git_dir, branch, None if branch else run.root)
        queues.setdefault(destination, []).append(entry)
    return queues


async def _stop_all(rounds: MergeRounds, entries: Sequence[QueueEntry], error: Exception) -> None:
    if isinstance(error, OSError):
        problem = HarnessError(
            ErrorCode.BLOCKED, f"The run's files cannot be used: {error}.", "Fix that, and merge again."
        )
    else:
        message = f"The daemon hit a fault of its own: {error!r}."
        problem = HarnessError(ErrorCode.INTERNAL, message, "Report it, with `hctl daemon logs`.")
    for entry in entries:
        await rounds.refuse(entry, problem)
