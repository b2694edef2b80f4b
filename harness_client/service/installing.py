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
    """Return the service to install, and the text of each of its files. Each state folder has its own service."""
    home = Path(env.get("HOME") or Path.home())
    variables = {
        name: value
        for name, value in sorted(daemon_environment(places, env).items())
        if _belongs_in_unit(name, value)
    }
    words = [*DAEMON, *variables.values(), places.state]
    if not all(word.isprintable() for word in words) or set(DAEMON[0]) & set("\"'\\$"):
        message = (
            "A unit cannot hold the path of this Python, or of the state folder, or one of your variables."
        )
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, message, "Use paths with no quotes, `$` or control characters."
        )
    suffix = ""
    if "HARNESSD_HOME" in variables:
        suffix = f"-{hashlib.sha256(os.fsencode(places.state)).hexdigest()[:8]}"
    if platform == "darwin":
        name = f"local.harnessd{suffix}"
        fatal_log = os.path.join(os.path.dirname(places.daemon_log), "fatal.log")
        texts = {home / f"Library/LaunchAgents/{name}.plist": units.plist(name, DAEMON, variables, fatal_log)}
        return Service("launchd", name, list(map(str, texts))), texts
    config = home / ".config"
    if os.path.isabs(env.get("XDG_CONFIG_HOME", "")):
        config = Path(env["XDG_CONFIG_HOME"])
    name = f"harnessd{suffix}"
    folder = config / "systemd/user"
    escaped = {key: units.literal(value) for key, value in variables.items()}
    texts = {
        folder / f"{name}.socket": units.socket_unit(units.literal(places.choose_socket())),
        folder / f"{name}.service": units.service_unit(name, list(map(units.literal, DAEMON)), escaped),
    }
    return Service("systemd", name, list(map(str, texts))), texts


def _belongs_in_unit(name: str, value: str) -> bool:
    """Return whether a variable may be written to a unit file: no credential, and nothing that belongs to one
    login.
    """
    if name.startswith("XDG_"):
        return name.endswith("_HOME")
    is_secret = "TOKEN" in name or redact(value) != value or ("@" in value and not value.startswith("/"))
    return name not in ("USER", "LOGNAME") and not is_secret


def require_installable(service: Service, texts: Mapping[Path, str]) -> None:
    """Raise an error if a file is in the way, or the service manager cannot be reached."""
    for path in texts:
        if os.path.lexists(path) and not _is_ours(path):
            raise HarnessError(
                ErrorCode.CONFLICT, f"{path} exists, and hctl did not write it.", "Move it aside first."
            )
    try:
        if service.manager == "systemd":
            control.run_manager("systemctl", "--user", "show-environment")
        else:
            control.run_manager("launchctl", "print", service.target.rpartition("/")[0])
    except HarnessError as error:
        fix = "Nothing was changed. Run this in a login session, or go without: hctl starts the daemon when needed."
        raise HarnessError(error.code, error.message, fix) from None


def install(places: Places, service: Service, texts: Mapping[Path, str]) -> None:
    """Write the service's files, and enable it. The daemon must not be running."""
    for folder in (places.state, os.path.dirname(places.daemon_log)):
        make_private_folder(folder)
    for path, text in texts.items():
        files.replace(path, text.encode(), 0o644)
    files.replace(Path(places.service_record), json.dumps(service._asdict()).encode())
    if service.manager == "launchd":
        with suppress(HarnessError):
            control.run_manager("launchctl", "bootout", service.target)
        control.run_manager("launchctl", "bootstrap", service.target.rpartition("/")[0], service.files[0])
        return
    files.replace(Path(places.socket_record), os.fsencode(places.choose_socket()) + b"\n")
    control.run_manager("systemctl", "--user", "daemon-reload")
    control.run_manager("systemctl", "--user", "enable", *service.units)
    control.run_manager("systemctl", "--user", "restart", service.units[0])


def uninstall(places: Places, service: Service) -> str | None:
    """Stop the service and remove its files. They go even if the manager fails; its error message is then returned."""
    problem = None
    try:
        if service.manager == "launchd":
            control.run_manager("launchctl", "bootout", service.target)
        else:
            control.run_manager("systemctl", "--user", "disable", "--now", *service.units)
    except HarnessError as error:
        problem = error.message
    for path in filter(_is_ours, map(Path, service.files)):
        path.unlink()
    os.unlink(places.service_record)
    if service.manager == "systemd" and not problem:
        control.run_manager("systemctl", "--user", "daemon-reload")
    return problem


def _is_ours(path: Path) -> bool:
    return path.is_file() and units.MARK.encode() in path.read_bytes()
