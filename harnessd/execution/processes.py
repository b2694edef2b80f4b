"""Tells processes apart. A pid alone can be reused, so an identity includes the start time and the boot.

Everything here does blocking I/O. psutil is imported late, since Linux needs it only to search for survivors.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

MAX_ANCESTORS = 4096
# As the kernel's tables of sockets write them, less leading zeros: any address, 127.0.0.1, ::1 and ::ffff:127.0.0.1.
_LOOPBACK_OR_ANY = ("", "100007F", "1000000", "FFFF00000100007F")
_LISTENING = "0A"


class Identity(Struct, frozen=True):
    """One process, as distinct from any other that has had or will have its pid."""

    pid: int
    started: float
    boot: str


def identify(pid: int) -> Identity | None:
    """Return a process's identity, or None if it has ended, even if it has not been reaped."""
    facts = _parent_and_start(pid)
    if facts is None:
        return None
    return Identity(pid, facts[1], _boot_id())


def is_alive(identity: Identity) -> bool:
    return identify(identity.pid) == identity


def send_signal(identity: Identity, number: int) -> None:
    """Signal a process, if it is still the same one."""
    if is_alive(identity):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(identity.pid, number)


def lineage(pid: int, most: int = MAX_ANCESTORS) -> list[int]:
    """List a process and its ancestors, nearest first. The list is empty if it has ended."""
    found: list[int] = []
    while pid > 0 and len(found) < most:
        facts = _parent_and_start(pid)
        if facts:
            found.append(pid)
            pid = facts[0]
            continue
        if not found:
            break
        # An ancestor cannot be seen. If that is because it has just ended, its child has another parent by now.
        facts = _parent_and_start(found[-1])
        if not facts:
            return []
        if facts[0] == pid:
            break
        pid = facts[0]
    return found


def with_variable(variable: str, value: str, since: Identity) -> Iterator[Identity]:
    """Yield the processes, none older than `since`, that were started with this variable."""
    import psutil

    if since.boot != _boot_id():
        return
    for pid in psutil.pids():
        identity = identify(pid)
        if identity and identity.started >= since.started and pid != os.getpid():
            with suppress(psutil.Error, OSError):
                if psutil.Process(pid).environ().get(variable) == value:
                    yield identity


def in_session(leader: int) -> Iterator[Identity]:
    """Yield the live processes of the session that `leader` began."""
    import psutil

    for pid in psutil.pids():
        with suppress(OSError):
            if pid and os.getsid(pid) == leader:
                identity = identify(pid)
                if identity:
                    yield identity


def listening_ports() -> list[int]:
    """List the TCP ports that a connection to localhost would reach. Only Linux tells, and only it needs to."""
    ports = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            for row in Path(table).read_text().splitlines()[1:]:
                _, local, _, state, *_ = row.split()
                address, _, port = local.partition(":")
                if state == _LISTENING and address.lstrip("0") in _LOOPBACK_OR_ANY:
                    ports.add(int(port, 16))
    return sorted(ports)


if sys.platform == "linux":

    def _parent_and_start(pid: int) -> tuple[int, float] | None:
        # psutil's start time moves when the wall clock is set. Ticks since boot do not.
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        # The first field is the state, in which Z and X mean that it has ended.
        if not fields or fields[0] in b"ZX":
            return None
        return int(fields[1]), float(fields[19])

    @cache
    def _boot_id() -> str:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()

else:

    def _parent_and_start(pid: int) -> tuple[int, float] | None:
        import psutil

        try:
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return None
            return process.ppid(), process.create_time()
        except psutil.Error:
            return None

    def _boot_id() -> str:
        # Start times are wall times here, so they already differ between boots.
        return ""
