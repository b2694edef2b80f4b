"""Starts the daemon for a client that found none. It never stops or replaces one.

If a service is installed, its manager is asked to start the daemon. Otherwise the daemon is spawned, detached from
this client.
"""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import IO, Any

from harness_client.service import control
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places, make_private_folder, open_private

DAEMON = (sys.executable, "-P", "-m", "harnessd")
_START_TIMEOUT_S = 60
_USUAL_START_S = 3
_RETRY_S = 0.05

# The daemon outlives this client and serves others, so it gets none of this client's credentials.
_INHERITED = frozenset(
    [
        "HOME",
        "USER",
        "LOGNAME",
        "PATH",
        "LANG",
        "TZ",
        "PYTHONPATH",
        # A Python that was built or moved by hand may not start without these.
        "PYTHONHOME",
        "LD_LIBRARY_PATH",
        "DYLD_LIBRARY_PATH",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "REQUESTS_CA_BUNDLE",
        "CURL_CA_BUNDLE",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "ALL_PROXY",
        "NO_PROXY",
    ]
)
_INHERITED_PREFIXES = ("LC_", "XDG_", "HF_")


def start_and_connect(places: Places, try_connect: Callable[[], socket.socket | None]) -> socket.socket:
    """Start the daemon and connect. Of many clients that arrive together, one starts it and the others wait."""
    make_private_folder(places.state)
    deadline = time.monotonic() + _START_TIMEOUT_S
    examine_at = time.monotonic() + _USUAL_START_S
    service = control.installed(places)
    has_asked_manager = False
    with open(os.path.join(places.state, "autostart.lock"), "ab", opener=open_private) as lock:
        while time.monotonic() < deadline:
            is_starter = _try_lock(lock)
            connection = try_connect()
            if connection:
                return connection
            if is_starter and service and not has_asked_manager:
                control.start(service)
                has_asked_manager = True
            elif is_starter and not service:
                _spawn(places, deadline - time.monotonic())
                connection = try_connect()
                if connection:
                    return connection
            elif is_starter and service and service.manager == "launchd" and time.monotonic() > examine_at:
                examine_at = deadline
                _require_startable(places)
            time.sleep(_RETRY_S)
    raise _start_timeout_error()


def _require_startable(places: Places) -> None:
    """Raise whatever keeps the daemon from starting. Under launchd, it has no socket on which to say that."""
    for fault in run_offline_step(places, os.environ, "examine", "/")["faults"]:
        raise HarnessError(**fault)


def _try_lock(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def daemon_environment(places: Places, given: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables that a daemon inherits from the environment `given`."""
    environment = {
        name: value
        for name, value in given.items()
        if name.upper() in _INHERITED or name.startswith(_INHERITED_PREFIXES)
    }
    if Places(environment).state != places.state or "HARNESSD_HOME" in given:
        environment["HARNESSD_HOME"] = places.state
    return environment


def run_offline_step(places: Places, env: Mapping[str, str], step: str, path: str) -> dict[str, Any]:
    """Run one step of `harnessd --recover`, which works on the daemon's files without serving. Return its result."""
    command = [*DAEMON, "--recover", step, path]
    env = daemon_environment(places, env)
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise HarnessError(
            ErrorCode.UNUSABLE_STATE, f"harnessd failed: {last_line}", "Fix that, and try again."
        )
    result: dict[str, Any] = json.loads(done.stdout)
    if "error" in result:
        raise HarnessError(**result["error"])
    return result


def _spawn(places: Places, timeout_s: float) -> None:
    """Spawn a daemon. Return once it is ready, or once it turns out that another is starting or draining."""
    try:
        started = subprocess.run(
            [*DAEMON, "--detach"],
            env=daemon_environment(places),
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise _start_timeout_error() from None
    if not started.stdout:
        last_line = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HarnessError(
            ErrorCode.UNREACHABLE,
            f"The daemon exited while starting. {last_line}".strip(),
            "Run `harnessd` in a terminal to see why.",
        )
    error = json.loads(started.stdout).get("error")
    if error and error["code"] != ErrorCode.ALREADY_RUNNING:
        raise HarnessError(**error)


def _start_timeout_error() -> HarnessError:
    return HarnessError(
        ErrorCode.UNREACHABLE,
        f"The daemon did not answer within {_START_TIMEOUT_S} seconds of being started.",
        "Read its log: hctl daemon logs",
    )
