"""Undoes what the daemon inherited from whoever started it, since it serves others and its children inherit in turn."""

import os
import resource
import signal
import sys
from contextlib import suppress

from harness_protocol import process_limits


def reset() -> None:
    """Reset the folder, umask, signals, limits and priority. Call it before any thread starts.

    What needs privilege stays as it is: see `process_limits`.
    """
    os.chdir("/")
    os.umask(0o022)
    # A caller's folder may be gone in a minute, as a Nix shell's is. Children get their own caller's.
    for name in ("TMPDIR", "TEMP", "TMP"):
        os.environ.pop(name, None)
    _reset_signals()
    _raise_limits()
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))


def use_every_processor() -> None:
    """Undo a client's CPU affinity and scheduling policy.

    It is only for a daemon that a client started. One that a person or a service manager pins stays pinned.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _reset_signals() -> None:
    # Python itself ignores these two, and restores them in children.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _raise_limits() -> None:
    for name in process_limits.LIMITS:
        _raise_limit(getattr(resource, name), resource.RLIM_INFINITY)
    _raise_limit(resource.RLIMIT_STACK, process_limits.WANTED_STACK_BYTES)
    # macOS starts processes with 256, which is fewer than the clients that may connect.
    _raise_limit(resource.RLIMIT_NOFILE, process_limits.WANTED_DESCRIPTORS)


def _raise_limit(limit: int, wanted: int) -> None:
    """Raise a soft limit as far towards `wanted` as its hard limit allows."""

    def size(value: int) -> float:
        return float("inf") if value == resource.RLIM_INFINITY else value

    soft, hard = resource.getrlimit(limit)
    allowed = min(wanted, hard, key=size)
    with suppress(ValueError, OSError):
        resource.setrlimit(limit, (max(soft, allowed, key=size), hard))
