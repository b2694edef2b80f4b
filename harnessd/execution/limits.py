"""How much memory and how many processes one child may have, with its descendants. The supervisor enforces it."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harnessd.config.settings import RuntimeConfig

_MEGABYTE = 2**20
# Threads count too, and a browser or a JVM has hundreds.
_DEFAULT_PROCESSES = 4096
_DEFAULT_SHARE_OF_MEMORY = 0.75
# What a container that the daemon itself runs in may use, under each version of cgroups.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Limits(NamedTuple):
    """The bounds of one child."""

    memory_bytes: int
    processes: int

    def describe_excess(self, exceeded: str) -> str:
        """Say which limit a child has passed, in words that can follow its name."""
        if exceeded == "memory":
            return f"was stopped for using more than {self.memory_bytes // _MEGABYTE:,} MB of memory"
        return f"was stopped for having more than {self.processes:,} processes and threads"

    def describe_fix(self, exceeded: str) -> str:
        line = f"max_processes = {2 * self.processes}"
        if exceeded == "memory":
            line = f"max_memory_mb = {2 * self.memory_bytes // _MEGABYTE}"
        return f"If it should have that, add `{line}` under [runtime] in your config.toml."


def limits_for(config: RuntimeConfig, *, is_confined: bool) -> Limits | None:
    """Return a child's limits. A plain process has none unless one is set. Does blocking I/O."""
    if sys.platform != "linux" or not (is_confined or config.max_memory_mb or config.max_processes):
        return None
    memory_bytes = int(_machine_memory_bytes() * _DEFAULT_SHARE_OF_MEMORY)
    if config.max_memory_mb:
        memory_bytes = config.max_memory_mb * _MEGABYTE
    return Limits(memory_bytes, config.max_processes or _DEFAULT_PROCESSES)


@cache
def _machine_memory_bytes() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CGROUP_LIMITS:
        # With no limit, the file says "max".
        with suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return min(sizes)
