"""Pools of a fixed size. The interactive pool, the bulk pool and the run slots are each one, and share nothing."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from prometheus_client import CollectorRegistry, Gauge, Histogram

from harness_protocol.daemon import Occupancy
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.store.database import LATENCY_BUCKETS_S, Store
from harnessd.store.transaction import Reader

T = TypeVar("T")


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


class Pool:
    """A fixed number of numbered workers, handed out in order of arrival. Past `max_waiting`, callers get BUSY."""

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
        self._waiting: list[float] = []  # when each caller began to wait
        self._turns = anyio.Semaphore(size, fast_acquire=True)
        self._threads = anyio.CapacityLimiter(size)
        self._wait_seconds = metrics.wait_seconds.labels(name)
        metrics.workers.labels(name).set(size)
        metrics.busy.labels(name).set_function(lambda: self.occupancy().busy)
        metrics.waiting.labels(name).set_function(lambda: len(self._waiting))
        metrics.age.labels(name).set_function(self._longest_wait_s)

    def _longest_wait_s(self) -> float:
        """Return how long the first in the queue has waited. Any thread may call it."""
        now = time.monotonic()
        return now - min(self._waiting[:1], default=now)

    @property
    def is_full(self) -> bool:
        return self._turns.value == 0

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
    async def worker(self, *, admitted: bool = False) -> AsyncIterator[int]:
        """Hold a worker, and give its number. Work that was `admitted` earlier is never refused."""
        if not admitted:
            self.require_room()
        asked_at = time.monotonic()
        self._waiting.append(asked_at)
        self.on_change()
        if self.is_full:
            self.on_wanted()
        try:
            await self._turns.acquire()
        finally:
            self._waiting.remove(asked_at)
        self._wait_seconds.observe(time.monotonic() - asked_at)
        number = min(self._free)
        self._free.remove(number)
        try:
            yield number
        finally:
            self._free.append(number)
            self._turns.release()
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
