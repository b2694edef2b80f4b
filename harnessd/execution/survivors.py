"""Ends what a supervisor could not: when it was killed itself, or where there are no subreapers.

Each child has a record file, named by a random token that is also in the child's environment. A
supervisor that knows all its descendants to be gone deletes the record. Everything here does blocking I/O.
"""

import logging
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from harness_protocol.paths import open_private
from harnessd.execution import processes
from harnessd.execution.processes import Identity
from harnessd.execution.supervisor import clean_up

# The variable that holds a child's token.
MARK = "HARNESS_CHILD"
_PATIENCE_S = 5.0
_RECHECK_S = 0.02
_log = logging.getLogger(__name__)


class _Record(msgspec.Struct):
    """What a child's record file holds."""

    supervisor: Identity
    cleanup: Sequence[str]


def write_record(record: Path, supervisor_pid: int, cleanup: Sequence[str]) -> None:
    """Record a supervisor that has just started, unless it has died already."""
    supervisor = processes.identify(supervisor_pid)
    if supervisor is None:
        return
    with open(record, "xb", opener=open_private) as file:
        file.write(msgspec.json.encode(_Record(supervisor, cleanup)))


def end_survivors(record: Path, *, is_unreaped: bool = False) -> None:
    """End the recorded supervisor and all that it started, and wait until they are gone.

    If the supervisor `is_unreaped`, its pid cannot have been reused, so all of its session is ended too. That
    finds programs whose environment cannot be read, as macOS hides that of /bin/bash and /bin/sleep.
    """
    try:
        recorded = msgspec.json.decode(record.read_bytes(), type=_Record)
    except (FileNotFoundError, msgspec.DecodeError):
        # A supervisor gets its command only after its record is whole.
        record.unlink(missing_ok=True)
        return
    supervisor = recorded.supervisor
    processes.send_signal(supervisor, signal.SIGTERM)
    processes.send_signal(supervisor, signal.SIGCONT)
    deadline = time.monotonic() + _PATIENCE_S
    while processes.is_alive(supervisor) and time.monotonic() < deadline:
        time.sleep(_RECHECK_S)
    processes.send_signal(supervisor, signal.SIGKILL)

    def find_survivors() -> set[Identity]:
        found = set(processes.with_variable(MARK, record.name, since=supervisor))
        if is_unreaped:
            found.update(processes.in_session(supervisor.pid))
        return found

    deadline = time.monotonic() + _PATIENCE_S
    while record.exists() and (survivors := find_survivors()):
        if time.monotonic() > deadline:
            _log.error("survivors_remain", extra={"pids": [survivor.pid for survivor in survivors]})
            return
        for survivor in survivors:
            processes.send_signal(survivor, signal.SIGKILL)
        time.sleep(_RECHECK_S)
    if recorded.cleanup and record.exists():
        clean_up(list(recorded.cleanup), dict(os.environ))
    record.unlink(missing_ok=True)
