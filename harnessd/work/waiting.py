"""Ways to wait that anyio lacks: for the next of many changes, and for one of many locks or lanes."""

from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

import anyio


class Signal:
    """Wakes all who wait for the next change of something.

    Take `upcoming()` first, then look at the state, then wait: no change in between is missed.
    """

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def upcoming(self) -> anyio.Event:
        self._event = self._event or anyio.Event()
        return self._event

    def fire(self, *_: object) -> None:
        if self._event:
            self._event.set()
            self._event = None


class KeyedLocks:
    """A fair lock for each key, which exists only while it is wanted."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, anyio.Lock] = {}
        self._wanted: Counter[Hashable] = Counter()

    def is_held(self, key: Hashable) -> bool:
        return key in self._locks

    @asynccontextmanager
    async def hold(self, key: Hashable) -> AsyncIterator[None]:
        lock = self._locks.setdefault(key, anyio.Lock())
        self._wanted[key] += 1
        try:
            async with lock:
                yield
        finally:
            self._wanted[key] -= 1
            if not self._wanted[key]:
                del self._wanted[key], self._locks[key]


class Lanes:
    """Numbered lanes for each key. Each holder says how many may be in use, and the strictest prevails."""

    def __init__(self) -> None:
        self._limits: dict[tuple[Hashable, int], int] = {}
        self._queues = KeyedLocks()
        self._freed = Signal()

    def is_full(self, key: Hashable, limit: int) -> bool:
        """Whether a holder with this limit would have to wait."""
        limits = [theirs for (owner, _), theirs in self._limits.items() if owner == key]
        return len(limits) >= min([limit, *limits])

    @asynccontextmanager
    async def hold(self, key: Hashable, limit: int) -> AsyncIterator[int]:
        async with self._queues.hold(key):
            while self.is_full(key, limit):
                await self._freed.upcoming().wait()
            lane = next(number for number in range(limit) if (key, number) not in self._limits)
            self._limits[key, lane] = limit
        try:
            yield lane
        finally:
            del self._limits[key, lane]
            self._freed.fire()
