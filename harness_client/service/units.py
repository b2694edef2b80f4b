"""Makes the text of systemd's units and of launchd's plist. It does no I/O."""

import plistlib
from collections.abc import Mapping, Sequence

MARK = "Written by `hctl daemon install`, which replaces it."
# The daemon gives open requests 10 seconds, and its children two more.
_STOP_TIMEOUT_S = 30


def socket_unit(socket_path: str) -> str:
    """Make the socket's unit. systemd expands `%` in units, so a user's path must go through `literal` first."""
    return f"""# {MARK}
[Unit]
Description=harnessd's socket

[Socket]
ListenStream={socket_path}
SocketMode=0600
DirectoryMode=0700
Accept=no

[Install]
WantedBy=sockets.target
"""


def service_unit(name: str, command: Sequence[str], env: Mapping[str, str]) -> str:
    """Make the service's unit. As with the socket's, the caller must escape any `%`."""
    variables = "".join(f"Environment={_quoted(f'{key}={value}')}\n" for key, value in env.items())
    return f"""# {MARK}
[Unit]
Description=harnessd, the control plane for coding agents
Requires={name}.socket
After={name}.socket

# It has no sandboxing or UMask, which every agent and check would inherit.
[Service]
Type=notify
ExecStart={" ".join(map(_quoted, command))}
{variables}Restart=on-failure
RestartSec=1
# Its config.toml is invalid.
RestartPreventExitStatus=2
WatchdogSec=60
# An upgrade backs the database up first.
TimeoutStartSec=10min
TimeoutStopSec={_STOP_TIMEOUT_S}
KillMode=mixed
# A check that runs out of memory must not take the daemon with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def plist(label: str, command: Sequence[str], env: Mapping[str, str], fatal_log: str | None) -> str:
    """Make launchd's job. `fatal_log` is the file for the daemon's stderr."""
    job = {
        "Label": label,
        "ProgramArguments": list(command),
        "EnvironmentVariables": dict(env),
        "KeepAlive": {"SuccessfulExit": False},
        "RunAtLoad": True,
        "ExitTimeOut": _STOP_TIMEOUT_S,
        "ProcessType": "Interactive",
    }
    if fatal_log:
        job["StandardErrorPath"] = fatal_log
    return plistlib.dumps(job).decode().replace("<plist ", f"<!-- {MARK} -->\n<plist ", 1)


def literal(text: str) -> str:
    """Escape a text, so that systemd expands nothing in it."""
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
