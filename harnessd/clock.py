"""The two clocks: wall time for records, and awake time for every budget, timeout and lease."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio


@dataclass(frozen=True)
class Clock:
    """The daemon's two clocks. Tests pass their own."""

    wall: Callable[[], float] = time.time
    # Stands still while the machine sleeps, on Linux and on macOS.
    awake: Callable[[], float] = time.monotonic

    @contextmanager
    def limit(self, seconds: float | None) -> Iterator[anyio.CancelScope]:
        """Cancel the block after so many seconds of awake time, or never for None.

        It is like `anyio.move_on_after`, but on macOS the loop's own timers count sleep too.
        """
        scope = anyio.CancelScope()
        timer: asyncio.TimerHandle | None = None

        def expire_at(deadline: float) -> None:
            nonlocal timer
            remaining_s = deadline - self.awake()
            if remaining_s <= 0:
                scope.cancel()
            else:
                timer = asyncio.get_running_loop().call_later(max(remaining_s, 0.001), expire_at, deadline)

        with scope:
            if seconds is not None:
                expire_at(self.awake() + seconds)
            try:
                yield scope
            finally:
                if timer:
                    timer.cancel()


class Stopwatch:
    """Measures awake time from now on, less the time in which it is stopped. `clock` runs on that time."""

    def __init__(self, clock: Clock) -> None:
        self._awake = clock.awake
        self._started_at = clock.awake()
        self._stopped_at: float | None = None
        self.clock = Clock(clock.wall, self.elapsed_s)

    def elapsed_s(self) -> float:
        if self._stopped_at is None:
            return self._awake() - self._started_at
        return self._stopped_at - self._started_at

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Leave the block's time out, as while waiting for a person."""
        self._stopped_at = stopped_at = self._awake()
        try:
            yield
        finally:
            self._started_at += self._awake() - stopped_at
            self._stopped_at = None


def rfc3339(wall_time: float) -> str:
    return datetime.fromtimestamp(wall_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
