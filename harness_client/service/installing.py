"""Writes the service's files, and takes them away again."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness_client.autostart import DAEMON, daemon_environment
from harness_client.service import control, units
from harness_client.service.control import Service
from harness_protocol import files
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places, make_private_folder
from harness_protocol.redaction import redact


def plan(
    places: Places, env: Mapping[str, str], platform: str = sys.platform
) -> tuple[Service, dict[Path, str]]:
    """Each state folder has a service of its own."""
    home = Path(env.get("HOME") or Path.home())
    variables = {
        name: value
        for name, value in sorted(daemon_environment(places, env).items())
        if _is_lasting(name, value)
    }
    words = [*DAEMON, *variables.values(), places.state]
    if not all(word.isprintable() for word in words) or set(DAEMON[0]) & set("\"'\\$"):
        message = (
            "A unit cannot hold the path of this Python, or of the state folder, or one of your variables."
        )
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, message, "Use paths with no quotes, `$` or control characters."
        )
    suffix = f"-{hashlib.sha256(os.fsencode(places.state)).hexdigest()[:8]}" * ("HARNESSD_HOME" in variables)
    if platform == "darwin":
        name, fatal_log = (
            f"local.harnessd{suffix}",
            os.path.join(os.path.dirname(places.daemon_log), "fatal.log"),
        )
        texts = {home / f"Library/LaunchAgents/{name}.plist": units.plist(name, DAEMON, variables, fatal_log)}
        return Service("launchd", name, list(map(str, texts))), texts
    config = (
        Path(env["XDG_CONFIG_HOME"]) if os.path.isabs(env.get("XDG_CONFIG_HOME", "")) else home / ".config"
    )
    name, folder = f"harnessd{suffix}", config / "systemd/user"
    literally = {key: units.literal(value) for key, value in variables.items()}
    texts = {
        folder / f"{name}.socket": units.socket_unit(units.literal(places.choose_socket())),
        folder / f"{name}.service": units.service_unit(name, list(map(units.literal, DAEMON)), literally),
    }
    return Service("systemd", name, list(map(str, texts))), texts


def _is_lasting(name: str, value: str) -> bool:
    """A unit is a file, so it gets no credential, and nothing that belongs to one login."""
    if name.startswith("XDG_"):
        return name.endswith("_HOME")
    is_secret = "TOKEN" in name or redact(value) != value or ("@" in value and not value.startswith("/"))
    return name not in ("USER", "LOGNAME") and not is_secret


def require_installable(service: Service, texts: Mapping[Path, str]) -> None:
    for path in texts:
        if os.path.lexists(path) and not _is_ours(path):
            raise HarnessError(
                ErrorCode.CONFLICT, f"{path} exists, and hctl did not write it.", "Move it aside first."
            )
    try:
        if service.manager == "systemd":
            control.order("systemctl", "--user", "show-environment")
        else:
            control.order("launchctl", "print", service.target.rpartition("/")[0])
    except HarnessError as error:
        fix = "Nothing was changed. Run this in a login session, or go without: hctl starts the daemon when needed."
        raise HarnessError(error.code, error.message, fix) from None


def install(places: Places, service: Service, texts: Mapping[Path, str]) -> None:
    """No daemon is running."""
    for folder in (places.state, os.path.dirname(places.daemon_log)):
        make_private_folder(folder)
    for path, text in texts.items():
        files.replace(path, text.encode(), 0o644)
    files.replace(Path(places.service_record), json.dumps(service._asdict()).encode())
    if service.manager == "launchd":
        with suppress(HarnessError):
            control.order("launchctl", "bootout", service.target)
        control.order("launchctl", "bootstrap", service.target.rpartition("/")[0], service.files[0])
        return
    files.replace(Path(places.socket_record), os.fsencode(places.choose_socket()) + b"\n")
    control.order("systemctl", "--user", "daemon-reload")
    control.order("systemctl", "--user", "enable", *service.units)
    control.order("systemctl", "--user", "restart", service.units[0])


def uninstall(places: Places, service: Service) -> str | None:
    """The files go even if the manager cannot be reached. The result is then what it said."""
    problem = None
    try:
        if service.manager == "launchd":
            control.order("launchctl", "bootout", service.target)
        else:
            control.order("systemctl", "--user", "disable", "--now", *service.units)
    except HarnessError as error:
        problem = error.message
    for path in filter(_is_ours, map(Path, service.files)):
        path.unlink()
    os.unlink(places.service_record)
    if service.manager == "systemd" and not problem:
        control.order("systemctl", "--user", "daemon-reload")
    return problem


def _is_ours(path: Path) -> bool:
    return path.is_file() and units.MARK.encode() in path.read_bytes()
