"""How busy the machine is, for the evidence and for deciding whether it has room for more work."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
import psutil
from anyio import to_thread

from harness_protocol.projects import MachineLoad

_SAMPLE_S = 0.25
_KEPT_FOR_S = 1.0
_SATURATED = 0.9
_LEAST_FREE_MEMORY = 0.05


class CpuTimes(NamedTuple):
    """The seconds that all the machine's cores have had since it started, and those in which they were idle."""

    total_s: float
    idle_s: float


class Reading(NamedTuple):
    """The machine's load over a moment, and the share of its cores that the daemon's children used."""

    load: MachineLoad
    own_share: float

    @property
    def is_short_of_memory(self) -> bool:
        return self.load.free_memory < _LEAST_FREE_MEMORY

    @property
    def has_idle_core(self) -> bool:
        return (1 - self.load.cpu_busy) * self.load.cores >= 0.75 and not self.is_short_of_memory

    @property
    def is_crowded(self) -> bool:
        """Whether more work would only slow what is under way. To wait for other programs' load would not end it."""
        return self.is_short_of_memory or (self.load.cpu_busy >= _SATURATED and self.own_share >= 0.5)


def cpu_times() -> CpuTimes:
    """Does blocking I/O."""
    times = psutil.cpu_times()._asdict()
    # Linux counts a guest's time as the user's too.
    total_s = sum(seconds for kind, seconds in times.items() if not kind.startswith("guest"))
    return CpuTimes(total_s, times["idle"] + times.get("iowait", 0.0))


def load_since(before: CpuTimes) -> MachineLoad:
    """Does blocking I/O."""
    now = cpu_times()
    total_s = now.total_s - before.total_s
    busy = 0.0
    if total_s > 0:
        busy = min(max(1 - (now.idle_s - before.idle_s) / total_s, 0.0), 1.0)
    memory = psutil.virtual_memory()
    return MachineLoad(
        cores=os.cpu_count() or 1,
        cpu_busy=round(busy, 2),
        load_average=round(os.getloadavg()[0], 2),
        free_memory=round(memory.available / memory.total, 2),
    )


def take_reading() -> Reading:
    """Watch the machine for a moment. It sleeps, and does blocking I/O."""
    own_before_s = _cpu_of_children_s()
    before = cpu_times()
    started_at = time.monotonic()
    time.sleep(_SAMPLE_S)
    load = load_since(before)
    own_s = _cpu_of_children_s() - own_before_s
    return Reading(load, own_s / (time.monotonic() - started_at) / load.cores)


def _cpu_of_children_s() -> float:
    """Add up the CPU time of all the daemon's descendants. That of one which has ended has gone to its parent."""
    total_s = os.times().children_user + os.times().children_system
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total_s += sum(process.cpu_times()[:4])
    return total_s


class LoadGauge:
    """Reads the machine's load when it is asked. Those who ask within a second share one reading."""

    def __init__(self) -> None:
        self.take_reading: Callable[[], Reading] = take_reading
        self._lock = anyio.Lock()
        self._last: Reading | None = None
        self._read_at = 0.0

    async def read(self) -> Reading:
        async with self._lock:
            if self._last is None or time.monotonic() - self._read_at >= _KEPT_FOR_S:
                self._last = await to_thread.run_sync(self.take_reading, abandon_on_cancel=True)
                self._read_at = time.monotonic()
            return self._last

    async def read_next(self) -> Reading:
        """Wait for a reading that is newer than the last."""
        await anyio.sleep(_KEPT_FOR_S)
        return await self.read()
