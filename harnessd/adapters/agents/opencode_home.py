"""Prepares what one run's OpenCode is started with.

It gets a copy of the user's config, since it writes there unasked.
"""

import json
import os
import re
import secrets
import shlex
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from harness_protocol.paths import make_private_folder
from harnessd.adapters.agents import common
from harnessd.execution.sandbox.policy import Access
from harnessd.workspace.agents import Turn

_MAX_CONFIG_BYTES = 1024 * 1024
_MAX_CONFIG_FILES = 2000
# Code that OpenCode would load, and what it installs for that.
_NOT_COPIED = re.compile(r"node_modules|plugins?|tools?|\.git|package.*|bun\.lock")
_CONFIG = {
    # Formatters and language servers run a repository's programs without asking.
    "formatter": False,
    "lsp": False,
    "snapshot": False,
    "share": "disabled",
    "autoupdate": False,
    "experimental": {"continue_loop_on_deny": True},
}
# OpenCode does not ask about a command that holds only redirections or `cd`, so its shell is this script.
# It runs a command only if a permit file holds that very text.
_SHELL_SCRIPT = """#!/bin/sh
for command; do :; done
unset OPENCODE_SERVER_PASSWORD OPENCODE_CONFIG_CONTENT XDG_CONFIG_HOME
{restore}
for permit in {permits}/*; do
  if [ -f "$permit" ] && [ "$(cat "$permit"; echo .)" = "$command." ]; then
    exec "$(command -v bash || echo /bin/sh)" -c "$command"
  fi
done
echo "Not run: a command must name a program, as in: cat > FILE" >&2
exit 126
"""


@dataclass(frozen=True)
class OpenCodeHome:
    """The variables and folders of one process of OpenCode."""

    env: dict[str, str]
    access: Access
    password: str  # of its HTTP server
    permits: Path  # the folder of permit files

    def permit(self, command: str) -> Path:
        """Let the shell run a command, until the file that this returns is deleted. Does blocking I/O."""
        path = self.permits / secrets.token_hex(8)
        path.write_text(command, "utf-8")
        return path


def prepare(turn: Turn) -> OpenCodeHome:
    """Fill the turn's folder afresh. Does blocking I/O."""
    users = common.folder_named_by(turn.env, "XDG_CONFIG_HOME", ".config") / "opencode"
    data = data_folder(turn.env)
    config = turn.folder / "config"
    permits = turn.folder / "permits"
    shell = turn.folder / "bash"
    shutil.rmtree(turn.folder, ignore_errors=True)
    for folder in (config / "opencode", permits):
        make_private_folder(folder)
    data.mkdir(parents=True, exist_ok=True)
    _copy_config(users, config / "opencode")
    # The agent's commands get the user's own XDG_CONFIG_HOME back, if they can see that folder.
    restore = ""
    if turn.env.get("XDG_CONFIG_HOME") and not turn.workspace.is_isolated:
        restore = f"export XDG_CONFIG_HOME={shlex.quote(turn.env['XDG_CONFIG_HOME'])}"
    shell.write_bytes(os.fsencode(_SHELL_SCRIPT.format(restore=restore, permits=shlex.quote(str(permits)))))
    shell.chmod(0o700)
    password = secrets.token_urlsafe(24)
    settings = {**_CONFIG, "shell": str(shell)}
    if turn.definition.model:
        settings["model"] = turn.definition.model
    env = {
        **turn.env,
        "XDG_CONFIG_HOME": str(config),
        "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
        "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
        "OPENCODE_SERVER_USERNAME": "opencode",
        "OPENCODE_SERVER_PASSWORD": password,
    }
    variables = ("OPENCODE_*", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "npm_config_offline")
    return OpenCodeHome(
        env, Access(pass_env=variables, readable=[turn.folder], writable=[config, data]), password, permits
    )


def data_folder(env: Mapping[str, str]) -> Path:
    return common.folder_named_by(env, "XDG_DATA_HOME", ".local/share") / "opencode"


def _copy_config(users: Path, ours: Path) -> None:
    """Copy the user's config with its folders, since it can name a file by a relative path."""

    def files() -> Iterator[Path]:
        for folder, inner, names in os.walk(users, followlinks=True):
            inner[:] = [name for name in inner if not _NOT_COPIED.fullmatch(name)]
            yield from (Path(folder, name) for name in names if not _NOT_COPIED.fullmatch(name))

    for path in islice(files(), _MAX_CONFIG_FILES):
        if path.is_file() and path.stat().st_size <= _MAX_CONFIG_BYTES:
            copy = ours / path.relative_to(users)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
