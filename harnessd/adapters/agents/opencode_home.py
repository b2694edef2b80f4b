"""What one run's OpenCode is started with. It gets a copy of the user's config, since it writes there unasked."""

import json
import os
import secrets
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from harness_protocol.paths import make_private_folder
from harnessd.adapters.agents import common
from harnessd.execution.agents import Turn
from harnessd.execution.views import Access

_MAX_CONFIG_BYTES = 1024 * 1024
_CONFIG = {
    # Formatters and language servers run a repository's programs without asking.
    "formatter": False,
    "lsp": False,
    "snapshot": False,
    "share": "disabled",
    "autoupdate": False,
    "experimental": {"continue_loop_on_deny": True},
}
# OpenCode does not ask about a command that holds only redirections or `cd`, so its shell is this.
_GATE = """#!/bin/sh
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
class Home:
    env: dict[str, str]
    access: Access
    password: str
    permits: Path

    def permit(self, command: str) -> Path:
        """Let the shell run this command, until the file is deleted."""
        (path := self.permits / secrets.token_hex(8)).write_text(command, "utf-8")
        return path


def prepare(turn: Turn) -> Home:
    """Blocks."""
    users = common.folder_named_by(turn.env, "XDG_CONFIG_HOME", ".config") / "opencode"
    data = common.folder_named_by(turn.env, "XDG_DATA_HOME", ".local/share") / "opencode"
    config, permits, gate = turn.folder / "config", turn.folder / "permits", turn.folder / "bash"
    shutil.rmtree(turn.folder, ignore_errors=True)
    for folder in (config / "opencode", permits):
        make_private_folder(folder)
    data.mkdir(parents=True, exist_ok=True)
    for path in users.glob("*"):
        if (
            path.is_file()
            and path.stat().st_size <= _MAX_CONFIG_BYTES
            and not path.name.startswith("package")
        ):
            shutil.copyfile(path, config / "opencode" / path.name)
    own = "" if turn.cell.is_isolated else turn.env.get("XDG_CONFIG_HOME", "")
    restore = f"export XDG_CONFIG_HOME={shlex.quote(own)}" if own else ""
    gate.write_bytes(os.fsencode(_GATE.format(restore=restore, permits=shlex.quote(str(permits)))))
    gate.chmod(0o700)
    password = secrets.token_urlsafe(24)
    model = {"model": turn.definition.model} if turn.definition.model else {}
    env = {
        **turn.env,
        "XDG_CONFIG_HOME": str(config),
        "OPENCODE_CONFIG_CONTENT": json.dumps({**_CONFIG, **model, "shell": str(gate)}),
        "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
        "OPENCODE_SERVER_USERNAME": "opencode",
        "OPENCODE_SERVER_PASSWORD": password,
    }
    variables = ("OPENCODE_*", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "npm_config_offline")
    return Home(
        env, Access(pass_env=variables, readable=[turn.folder], writable=[config, data]), password, permits
    )
