"""Finds the daemon's socket and connects to it."""

import os
import socket

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places

_CONNECT_TIMEOUT_S = 10


def find_places(home: str | os.PathLike[str] | None) -> Places:
    """Return the paths of the daemon whose HARNESSD_HOME is `home`, or else of the environment's daemon."""
    if home is None:
        return Places()
    return Places({"HARNESSD_HOME": os.fspath(home)})


def connect(places: Places, *, autostart: bool) -> socket.socket:
    """Connect, starting a daemon only if there is plainly none."""
    if autostart or not _is_dormant(places):
        connection = try_connect(places)
        if connection:
            return connection
    if not autostart:
        raise HarnessError(ErrorCode.NOT_RUNNING, "The daemon is not running.", "Start it: hctl daemon start")
    from harness_client.autostart import start_and_connect

    return start_and_connect(places, lambda: try_connect(places))


def _is_dormant(places: Places) -> bool:
    """Return whether a service is installed but not running, so that connecting could start the daemon."""
    if not os.path.exists(places.service_record):
        return False
    from harness_client.service import control

    return not control.is_running(places)


def try_connect(places: Places) -> socket.socket | None:
    """Connect, or return None if nothing listens. Any other failure may hide a live daemon, and so raises."""
    path = places.socket_record
    connection = None
    try:
        recorded = places.recorded_socket()
        if recorded is None:
            return None
        path = recorded
        # After a reboot, another user could have made the same folder in /tmp.
        if os.stat(path).st_uid != os.getuid():
            raise HarnessError(
                ErrorCode.UNREACHABLE,
                f"The socket {path} belongs to another user.",
                "Run hctl as that user, or set HARNESSD_HOME to a folder of your own.",
            )
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_CONNECT_TIMEOUT_S)
        connection.connect(path)
    except OSError as error:
        if connection:
            connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        if isinstance(error, PermissionError):
            raise HarnessError(
                ErrorCode.UNREACHABLE,
                f"Permission to use {path} was denied ({error.strerror}). The daemon may well be running.",
                "If this command runs in a sandbox, allow that path in it or run the command outside it.",
            ) from error
        raise HarnessError(
            ErrorCode.UNREACHABLE,
            f"Cannot connect to {path}: {error.strerror or error}.",
            "The daemon may be overloaded. Try again, or read its log: hctl daemon logs",
        ) from error
    return connection
