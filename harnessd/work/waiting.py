"""Two ways to wait that anyio lacks: for the next of many changes, and for one of many locks."""

from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

import anyio


class Signal:
    """Take `upcoming()` first, then look at the state, then wait: no change in between is missed."""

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
