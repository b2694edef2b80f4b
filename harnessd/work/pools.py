"""Pools of a fixed size. The interactive pool, the bulk pool and the run slots are each one, and share nothing."""

import bisect
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
from prometheus_client import CollectorRegistry, Gauge, Histogram

from harness_protocol.daemon import Occupancy
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.store.database import LATENCY_BUCKETS_S, Store
from harnessd.store.transaction import Reader

T = TypeVar("T")
# The lowest is served first.
Rank = tuple[int, ...]


class PoolMetrics:
    """The metrics of all pools, labelled by a pool's name."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.workers = Gauge("harnessd_pool_workers", "A pool's fixed size.", ["pool"], registry=registry)
        self.busy = Gauge("harnessd_pool_busy_workers", "Workers in use.", ["pool"], registry=registry)
        self.waiting = Gauge("harnessd_pool_waiting_jobs", "Jobs in the queue.", ["pool"], registry=registry)
        self.age = Gauge(
            "harnessd_pool_queue_age_seconds",
            "How long the first in the queue has waited.",
            ["pool"],
            registry=registry,
        )
        self.wait_seconds = Histogram(
            "harnessd_pool_wait_seconds",
            "Time spent waiting for a worker.",
            ["pool"],
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )


@dataclass(eq=False)
class _Waiter:
    """A caller that waits for a worker. `number` is set when it is given one."""

    rank: Rank
    asked_at: float
    served: anyio.Event = field(default_factory=anyio.Event)
    number: int | None = None


class Pool:
    """A fixed number of numbered workers, handed out by rank and then by arrival.

    Past `max_waiting`, callers get BUSY.
    """

    def __init__(
        self, name: str, size: int, max_waiting: int, metrics: PoolMetrics, first_number: int = 0
    ) -> None:
        self.name = name
        self.size = size
        # Called when someone has to wait for a worker.
        self.on_wanted: Callable[[], object] = lambda: None
        # Called when the occupancy may have changed.
        self.on_change: Callable[[], object] = lambda: None
        self._max_waiting = max_waiting
        self._free = list(range(first_number, first_number + size))
        self._waiting: list[_Waiter] = []  # in the order in which they are to be served
        self._threads = anyio.CapacityLimiter(size)
        self._wait_seconds = metrics.wait_seconds.labels(name)
        metrics.workers.labels(name).set(size)
        metrics.busy.labels(name).set_function(lambda: self.occupancy().busy)
        metrics.waiting.labels(name).set_function(lambda: len(self._waiting))
        metrics.age.labels(name).set_function(self._longest_wait_s)

    def _longest_wait_s(self) -> float:
        """Return the longest that any in the queue has waited. Any thread may call it."""
        now = time.monotonic()
        return now - min((waiter.asked_at for waiter in self._waiting[:]), default=now)

    @property
    def is_full(self) -> bool:
        return not self._free

    def occupancy(self) -> Occupancy:
        return Occupancy(size=self.size, busy=self.size - len(self._free), waiting=len(self._waiting))

    def require_room(self) -> None:
        if self.is_full and len(self._waiting) >= self._max_waiting:
            raise HarnessError(
                ErrorCode.BUSY,
                f"The daemon's {self.name} queue is full.",
                "Try again in a second.",
                retry_after_s=1,
            )

    @asynccontextmanager
    async def worker(self, *, admitted: bool = False, rank: Rank = ()) -> AsyncIterator[int]:
        """Hold a worker, and give its number. Work that was `admitted` earlier is never refused."""
        if not admitted:
            self.require_room()
        await anyio.lowlevel.checkpoint_if_cancelled()
        waiter = _Waiter(rank, time.monotonic())
        bisect.insort(self._waiting, waiter, key=lambda each: each.rank)
        try:
            self._serve()
            if waiter.number is None:
                self.on_wanted()
                await waiter.served.wait()
            assert waiter.number is not None
            self._wait_seconds.observe(time.monotonic() - waiter.asked_at)
            yield waiter.number
        finally:
            if waiter.number is None:
                self._waiting.remove(waiter)
            else:
                self._free.append(waiter.number)
            self._serve()

    def _serve(self) -> None:
        while self._free and self._waiting:
            waiter = self._waiting.pop(0)
            waiter.number = min(self._free)
            self._free.remove(waiter.number)
            waiter.served.set()
        self.on_change()

    async def run(self, function: Callable[[], T]) -> T:
        """Run blocking work on one of this pool's threads."""
        async with self.worker():
            return await anyio.to_thread.run_sync(function, limiter=self._threads)

    async def read(self, store: Store, function: Callable[[Reader], T]) -> T:
        """Run a read on one of this pool's threads.

        It is for a read that also touches the index or the user's files, and would hold up the store's own readers.
        """
        return await self.run(lambda: store.read_here(function))
