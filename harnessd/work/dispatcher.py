"""Feeds outbox jobs to the bulk pool.

One commit settles every finished job and claims the next ones, so the cost of a sync is shared. Commits
and due times wake the dispatcher; with an empty outbox it has no timer at all.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import anyio
from prometheus_client import CollectorRegistry, Counter

from harness_protocol.upkeep import Job
from harnessd.clock import Clock
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.work.disk import Disk
from harnessd.work.outbox import Lease
from harnessd.work.pools import Pool
from harnessd.work.waiting import Signal

# What a handler wants recorded. It is committed with the job's completion, and so exactly once.
Completion = Callable[[Transaction], object]
Handler = Callable[[Lease], Awaitable[Completion | None]]

LEASE_S = 60.0
JOB_TIMEOUT_S = 600.0
_MAX_LEASES = 128
_STORE_RETRY_S = 2.0
_DISK_RETRY_S = 5.0
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Outcome:
    """How one attempt at a job ended. It has succeeded if it has no `error`."""

    lease: Lease
    completion: Completion | None = None
    error: str | None = None
    is_postponed: bool = False


class Postponed(Exception):
    """Raised by a handler whose job must wait for room on the disk. That costs the job no attempt."""


@dataclass(frozen=True)
class JobKind:
    """A kind of outbox job, and the function that does one."""

    name: str
    handler: Handler
    # Such a job cannot be what killed a daemon, so a crash does not count as one of its attempts.
    runs_in_own_process: bool = False
    # False for a job that only waits for a user's command. The partitions of such a kind must be few.
    needs_worker: bool = True


class Dispatcher:
    """Claims outbox jobs, runs their handlers, and records how each ended."""

    def __init__(
        self, store: Store, pool: Pool, clock: Clock, registry: CollectorRegistry, disk: Disk
    ) -> None:
        self._kinds: dict[str, JobKind] = {}
        self._disk = disk
        self._store = store
        self._pool = pool
        self._clock = clock
        self._epoch = 0
        # A job is held from its claim until its outcome is committed. Meanwhile it is queued, running, then finished.
        self._held: dict[int, Lease] = {}
        self._queue: deque[Lease] = deque()
        self._running: dict[anyio.CancelScope, float] = {}  # with the awake time at which each began
        self._finished: list[_Outcome] = []
        self._renew_at = 0.0
        self._wake = Signal()
        self._queued = Signal()
        self._settled = Signal()
        attempts = Counter("harnessd_outbox_attempts", "Attempts at jobs.", ["outcome"], registry=registry)
        self._completed = attempts.labels("completed")
        self._failed = attempts.labels("failed")
        store.listen(outbox.Claimable, self._wake.fire)

    def register(self, kinds: Iterable[JobKind]) -> None:
        self._kinds.update((kind.name, kind) for kind in kinds)

    async def recover(self) -> None:
        """Begin a new epoch, which at once frees whatever an earlier daemon had leased."""

        def begin_epoch(db: Transaction) -> int:
            epoch = outbox.begin_epoch(db)
            blameless = [kind.name for kind in self._kinds.values() if kind.runs_in_own_process]
            _publish_quarantined(db, outbox.reclaim(db, epoch, 0.0, blameless))
            return epoch

        self._epoch = await self._store.write(begin_epoch)

    async def run(self) -> None:
        """Work until cancelled, then record what is finished and hand back the rest."""

        def release_jobs(db: Transaction) -> None:
            _settle(db, self._finished)
            for lease in self._held.values():
                outbox.release(db, lease)

        try:
            async with anyio.create_task_group() as self._workers:
                for _ in range(self._pool.size):
                    self._workers.start_soon(self._work)
                await self._dispatch()
        finally:
            if self._held:
                with anyio.move_on_after(5, shield=True):
                    await self._store.write(release_jobs)

    async def wait_until_still(self, partition: str, timeout_s: float) -> None:
        """Wait for a partition's jobs to be done. One that has failed is not waited for."""
        with anyio.move_on_after(timeout_s):
            while True:
                settled = self._settled.upcoming()
                if not await self._store.read(lambda db: outbox.is_progressing(db, partition)):
                    return
                await settled.wait()

    async def _dispatch(self) -> None:
        while True:
            woken = self._wake.upcoming()
            try:
                # Shielded, so that no lease is granted without this side knowing of it.
                with anyio.CancelScope(shield=True):
                    rest_s = await self._exchange()
            except Exception:
                _log.log(
                    logging.WARNING if self._disk.is_full else logging.ERROR,
                    "outbox_commit_failed",
                    exc_info=True,
                )
                await anyio.sleep(_STORE_RETRY_S)
                continue
            with anyio.move_on_after(rest_s):
                await woken.wait()

    async def _exchange(self) -> float | None:
        """Settle, renew and claim in one commit. Return how long nothing needs doing, or None if nothing ever does."""
        finished = self._finished.copy()
        room = _MAX_LEASES - len(self._held) + len(finished)
        now = self._clock.awake()
        is_renewal = now >= self._renew_at
        to_renew = list(self._held.values()) if is_renewal else []

        def exchange_jobs(db: Transaction) -> tuple[list[Lease], float | None]:
            _settle(db, finished)
            if is_renewal:
                # Renewing first means that no lease of a live worker lapses, however late this runs.
                outbox.renew(db, to_renew, now + LEASE_S)
                _publish_quarantined(db, outbox.reclaim(db, self._epoch, now))
            return outbox.claim(db, self._epoch, now + LEASE_S, room), outbox.next_due_at(db)

        claimed, due_at = await self._store.write(exchange_jobs)
        self._forget_settled(finished)
        self._start(claimed)
        if is_renewal:
            self._renew_at = now + LEASE_S / 3
            for scope, started_at in self._running.items():
                if now - started_at > JOB_TIMEOUT_S:
                    scope.cancel()
        waits_s = []
        if self._held:
            waits_s.append(self._renew_at - now)
        if due_at is not None:
            waits_s.append(due_at - self._clock.wall())
        if waits_s:
            return max(0.001, min(waits_s))
        return None

    def _forget_settled(self, settled: list[_Outcome]) -> None:
        del self._finished[: len(settled)]
        for outcome in settled:
            del self._held[outcome.lease.id]
        failures = len([outcome for outcome in settled if outcome.error is not None])
        self._failed.inc(failures)
        self._completed.inc(len(settled) - failures)
        self._settled.fire()

    def _start(self, claimed: list[Lease]) -> None:
        for lease in claimed:
            self._held[lease.id] = lease
            if lease.kind in self._kinds and not self._kinds[lease.kind].needs_worker:
                self._workers.start_soon(self._work_outside_pool, lease)
            else:
                self._queue.append(lease)
        self._queued.fire()

    async def _work(self) -> None:
        while True:
            while not self._queue:
                await self._queued.upcoming().wait()
            lease = self._queue.popleft()
            async with self._pool.worker(admitted=True):
                self._finished.append(await self._attempt(lease))
            self._wake.fire()
            await anyio.lowlevel.checkpoint()

    async def _work_outside_pool(self, lease: Lease) -> None:
        self._finished.append(await self._attempt(lease))
        self._wake.fire()

    async def _attempt(self, lease: Lease) -> _Outcome:
        """Run a job's handler. A failure on a full disk is not the job's fault, and only postpones it."""
        with anyio.CancelScope() as scope:
            self._running[scope] = self._clock.awake()
            try:
                if lease.kind not in self._kinds:
                    raise LookupError(f"this daemon has no handler for {lease.kind}")
                return _Outcome(lease, await self._kinds[lease.kind].handler(lease))
            except Postponed as reason:
                return _Outcome(lease, error=str(reason), is_postponed=True)
            except Exception as error:
                return _Outcome(lease, error=_log_failure(lease, error), is_postponed=self._disk.is_full)
            finally:
                del self._running[scope]
        return _Outcome(lease, error=f"The job took more than {JOB_TIMEOUT_S:.0f} seconds.")


def _settle(db: Transaction, outcomes: list[_Outcome]) -> None:
    """Record how attempts ended. Jobs that succeeded with nothing to record are completed in one statement."""
    plain = [outcome.lease for outcome in outcomes if not outcome.completion and outcome.error is None]
    if plain:
        outbox.complete(db, *plain)
    for outcome in outcomes:
        if outcome.completion:
            _complete(db, outcome, outcome.completion)
        if outcome.is_postponed:
            outbox.postpone(db, outcome.lease, _DISK_RETRY_S, outcome.error or "")
        elif outcome.error is not None:
            quarantined = outbox.fail(db, outcome.lease, outcome.error)
            if quarantined:
                db.publish(outbox.Quarantined(quarantined))


def _complete(db: Transaction, outcome: _Outcome, completion: Completion) -> None:
    """Complete a job together with what its handler wants recorded. If that raises, the outcome becomes a failure."""
    try:
        with db.savepoint():
            if outbox.complete(db, outcome.lease):
                completion(db)
    except Exception as error:
        if not db.is_open:
            raise
        outcome.error = _log_failure(outcome.lease, error)
        outcome.completion = None


def _publish_quarantined(db: Transaction, jobs: list[Job]) -> None:
    for job in jobs:
        db.publish(outbox.Quarantined(job))


def _log_failure(lease: Lease, error: Exception) -> str:
    """Log a job's failure, and return the text to store with the job."""
    _log.warning("job_failed", exc_info=error, extra={"job": lease.id, "kind": lease.kind})
    return (str(error) or type(error).__name__)[:2000]
