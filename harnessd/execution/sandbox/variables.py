"""Decides which variables a confined child gets. Pure."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness_protocol import known_secrets
from harness_protocol.redaction import redact
from harness_protocol.secret_names import SECRET, secrecy_of
from harnessd.execution.variable_patterns import is_named

# All that passes unnamed under a strict runtime.
_HARMLESS = (
    *("PATH", "PWD", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TERM", "TZ", "CI", "NO_COLOR"),
    *("HARNESS_*", "PYTHONPATH", "PYTEST_ADDOPTS", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT", "RUSTUP_*"),
    *("PYENV_ROOT", "PYENV_VERSION"),
)
PROXY_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)
# They lead to the user's desktop, terminals, key agents and engines. Some of those would run a command unconfined.
_SESSION = (
    *("SSH_AUTH_SOCK", "SSH_AGENT_PID", "SSH_ASKPASS", "GIT_ASKPASS", "GPG_AGENT_INFO", "GPG_TTY"),
    *("DBUS_*", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "SWAYSOCK", "I3SOCK"),
    *("TMUX", "TMUX_PANE", "STY", "NVIM", "VSCODE_*", "KITTY_*", "WEZTERM_*"),
    *("DOCKER_HOST", "CONTAINER_HOST", "KRB5CCNAME", "OP_SESSION_*", "BW_SESSION"),
)
_CERTIFICATE_NAME = re.compile(
    r"SSL_CERT_(?:FILE|DIR)|PIP_CERT|\w*(?:CA_?(?:BUNDLE|CERTS?|FILE|INFO|PATH))\w*", re.I
)
# What a URL has before its `@`: a name with a password, or over HTTP a token alone.
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/@:]*):[^\s/]*@")
_URL_TOKEN = re.compile(r"(?i)(https?://)[^\s/]*@")
# conda puts a channel's token in its path.
_PATH_TOKEN = re.compile(r"(?i)(https?://\S*?)/t/[\w-]{16,}(?=/)")
_SWITCHES = ("", "0", "1", "true", "false", "yes", "no")


def passed_variables(env: Mapping[str, str], pass_env: Sequence[str], *, is_strict: bool) -> dict[str, str]:
    """Keep the ordinary variables, and those that `pass_env` names. A URL is kept without its password.

    Dropping the whole URL of a private registry would send an installer to the public one, for a package of the
    same name.
    """
    passed = {}
    for name, value in env.items():
        if is_named(name, pass_env) or is_named(name, _HARMLESS) or _CERTIFICATE_NAME.fullmatch(name):
            passed[name] = value
        elif not is_strict and not is_named(name, (*_SESSION, *PROXY_VARIABLES)):
            cleaned = without_passwords(value)
            if not _is_credential(name, cleaned):
                passed[name] = cleaned
    return passed


def withheld_credentials(env: Mapping[str, str], passed: Mapping[str, str]) -> list[str]:
    """List the variables that a child lacks, or has without their password."""
    return [name for name in env if passed.get(name) != env[name] and name not in PROXY_VARIABLES]


def without_passwords(text: str) -> str:
    """Take the passwords and tokens out of every URL in a text."""
    return _URL_PASSWORD.sub(r"\1@", _URL_TOKEN.sub(r"\1", _PATH_TOKEN.sub(r"\1", text)))


def certificate_paths(env: Mapping[str, str]) -> list[Path]:
    """List the files and folders of the certificate authorities that the user has told their tools to trust."""
    return [
        Path(value) for name, value in env.items() if _CERTIFICATE_NAME.fullmatch(name) and value[:1] == "/"
    ]


def _is_credential(name: str, value: str) -> bool:
    if value.lower() in _SWITCHES:
        return False
    if secrecy_of(name.upper()) == SECRET or known_secrets.is_credential(name, value.strip()):
        return True
    return redact(value) != value
