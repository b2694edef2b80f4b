"""Speaks to the service manager. Any client may load this, so it needs only the standard library."""

import json
import os
import subprocess
from contextlib import suppress
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places

_TIMEOUT_S = 60


class Service(NamedTuple):
    """An installed service: its manager (systemd or launchd), its name, and the files that we wrote for it."""

    manager: str
    name: str
    files: list[str]

    @property
    def units(self) -> list[str]:
        """The names of the service's systemd units, the socket first."""
        return [f"{self.name}.socket", f"{self.name}.service"]

    @property
    def target(self) -> str:
        """The service's name for launchctl."""
        return f"gui/{os.getuid()}/{self.name}"


def installed(places: Places) -> Service | None:
    """Return the service that is installed for this state folder, if there is one."""
    try:
        with open(places.service_record, encoding="utf-8") as record:
            return Service(**json.load(record))
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_running(places: Places) -> bool:
    """Return whether the daemon runs. It does not connect, which would have systemd start it."""
    with suppress(OSError, ValueError), open(os.path.join(places.state, "daemon.lock"), "rb") as lock:
        os.kill(int(lock.read()), 0)
        return True
    return False


def start(service: Service) -> None:
    """Ask the manager to start the service."""
    if service.manager == "launchd":
        run_manager("launchctl", "kickstart", service.target)
    else:
        # After a row of failed starts, systemd refuses another until told this.
        with suppress(HarnessError):
            run_manager("systemctl", "--user", "reset-failed", *service.units)
        run_manager("systemctl", "--user", "restart", service.units[0])


def run_manager(*command: str) -> None:
    """Run a command of the service manager, and raise UNREACHABLE if it fails."""
    # Some hosts strip a client's environment, and systemctl finds its manager by this.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
        if not done.returncode:
            return
        problem = done.stderr.strip()[-500:] or f"status {done.returncode}"
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    raise HarnessError(
        ErrorCode.UNREACHABLE,
        f"`{' '.join(command)}` failed: {problem}",
        "It needs a login session of yours. With no service, hctl starts the daemon itself: hctl daemon uninstall",
    )
