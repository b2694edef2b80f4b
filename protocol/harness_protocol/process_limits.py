"""Compares what processes inherit and cannot undo without privilege: their niceness, and their hard limits.

A daemon that a client started inherits that client's, and records them. A later client with higher limits replaces
the daemon while it is idle.
"""

import json
import os
import resource

from harness_protocol.paths import Places, open_private

# Children inherit these, and a low one fails builds.
LIMITS = ("RLIMIT_AS", "RLIMIT_CPU", "RLIMIT_DATA", "RLIMIT_FSIZE", "RLIMIT_NPROC")
WANTED_DESCRIPTORS = 4096
WANTED_STACK_BYTES = 8 * 1024 * 1024
_UNLIMITED = 2**63 - 1


def record(places: Places) -> None:
    """Write this process's limits to the state folder."""
    with open(_record_path(places), "w", opener=open_private) as file:
        json.dump({"pid": os.getpid(), "allowances": _allowances()}, file)


def more_limited_daemon(places: Places) -> int | None:
    """Return the pid of the last daemon that a client started, if this process would start one with higher limits."""
    try:
        with open(_record_path(places), "rb") as file:
            recorded = json.load(file)
    except (OSError, ValueError):
        return None
    gains = [own - recorded["allowances"].get(name, own) for name, own in _allowances().items()]
    # If each had more of something, two clients would replace the daemon in turns.
    if min(gains) >= 0 and max(gains) > 0:
        return int(recorded["pid"])
    return None


def _allowances() -> dict[str, int]:
    """Return this process's limits and priority, as numbers of which more is better."""
    found = {name: _hard_limit(name) for name in LIMITS}
    found["RLIMIT_NOFILE"] = min(_hard_limit("RLIMIT_NOFILE"), WANTED_DESCRIPTORS)
    found["RLIMIT_STACK"] = min(_hard_limit("RLIMIT_STACK"), WANTED_STACK_BYTES)
    found["priority"] = min(0, -os.getpriority(os.PRIO_PROCESS, 0))
    return found


def _hard_limit(name: str) -> int:
    hard = resource.getrlimit(getattr(resource, name))[1]
    return _UNLIMITED if hard == resource.RLIM_INFINITY else hard


def _record_path(places: Places) -> str:
    return os.path.join(places.state, "process-limits.json")
