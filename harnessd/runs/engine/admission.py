"""Holds back a run that is about to begin, while the runs under way take all that the machine has."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import anyio

from harness_protocol.projects import MachineLoad
from harnessd.clock import Clock
from harnessd.work.load import LoadGauge

MAX_WAIT_S = 30.0
# A younger run has not shown what it takes. To read the load for its sake would only delay a start.
_SETTLED_AFTER_S = 3.0


class Admission:
    """Admits runs in the order in which they ask. A run that would be the only one is admitted at once."""

    def __init__(self, gauge: LoadGauge, clock: Clock, max_wait_s: float = MAX_WAIT_S) -> None:
        self._max_wait_s = max_wait_s
        self._gauge = gauge
        self._clock = clock
        self._line = anyio.Lock()
        # When each of the runs under way was admitted.
        self._admitted_at: list[float] = []

    async def wait_for_room(self, on_waiting: Callable[[MachineLoad], Awaitable[object]]) -> None:
        """Return once the machine has room, or the longest wait is over."""
        if not self._has_settled_run() and not self._line.locked():
            return
        with self._clock.limit(self._max_wait_s):
            async with self._line:
                reading = await self._gauge.read()
                if reading.is_crowded and self._has_settled_run():
                    await on_waiting(reading.load)
                while reading.is_crowded and self._has_settled_run():
                    reading = await self._gauge.read_next()

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Count a run as working."""
        admitted_at = self._clock.awake()
        self._admitted_at.append(admitted_at)
        try:
            yield
        finally:
            self._admitted_at.remove(admitted_at)

    def _has_settled_run(self) -> bool:
        return any(self._clock.awake() - admitted_at >= _SETTLED_AFTER_S for admitted_at in self._admitted_at)
