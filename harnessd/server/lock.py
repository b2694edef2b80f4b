"""The lock by which one daemon at a time owns a state folder."""

import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.upkeep import reserve

# Asks the owner to make sure that its socket is still there. Other processes ignore this signal.
CHECK_SOCKET = signal.SIGURG


@contextmanager
def own(state: Path) -> Iterator[Callable[[], bool]]:
    """Hold the state folder's lock, or raise ALREADY_RUNNING.

    It yields a function that says whether the folder at that path is still the one that was locked.
    """
    # The file is never deleted: two daemons could then lock two files of the same name.
    descriptor = os.open(state / "daemon.lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # Whoever started this process may have found no socket. A logout or a /tmp cleaner removes it.
            with suppress(ValueError, OSError):
                os.kill(int(os.pread(descriptor, 32, 0)), CHECK_SOCKET)
            raise HarnessError(
                ErrorCode.ALREADY_RUNNING,
                f"Another daemon already owns {state}.",
                "See it: hctl daemon status",
            ) from None

        def is_still_owned() -> bool:
            with suppress(OSError):
                return os.path.samestat(os.fstat(descriptor), os.stat(state / "daemon.lock"))
            return False

        reserve.release_if_full(state)
        os.pwrite(descriptor, f"{os.getpid():<31}\n".encode(), 0)
        try:
            yield is_still_owned
        finally:
            # A client can then tell that none runs without connecting, which would have systemd start one.
            with suppress(OSError):
                os.pwrite(descriptor, b" " * 32, 0)
    finally:
        os.close(descriptor)
