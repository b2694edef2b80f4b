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
    """`manager` is systemd or launchd."""

    manager: str
    name: str
    files: list[str]

    @property
    def units(self) -> list[str]:
        return [f"{self.name}.socket", f"{self.name}.service"]

    @property
    def target(self) -> str:
        return f"gui/{os.getuid()}/{self.name}"


def installed(places: Places) -> Service | None:
    try:
        with open(places.service_record, encoding="utf-8") as record:
            return Service(**json.load(record))
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_running(places: Places) -> bool:
    """Without connecting, which would have systemd start it."""
    with suppress(OSError, ValueError), open(os.path.join(places.state, "daemon.lock"), "rb") as lock:
        os.kill(int(lock.read()), 0)
        return True
    return False


def start(service: Service) -> None:
    if service.manager == "launchd":
        order("launchctl", "kickstart", service.target)
    else:
        # After a row of failed starts, systemd refuses another until told this.
        with suppress(HarnessError):
            order("systemctl", "--user", "reset-failed", *service.units)
        order("systemctl", "--user", "restart", service.units[0])


def order(*command: str) -> None:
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
        problem = (done.stderr.strip()[-500:] or f"status {done.returncode}") if done.returncode else None
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        raise HarnessError(
            ErrorCode.UNREACHABLE,
            f"`{' '.join(command)}` failed: {problem}",
            "It needs a login session of yours. With no service, hctl starts the daemon itself: hctl daemon uninstall",
        )
