"""Where each agent program keeps its files, as an environment names them."""

from collections.abc import Mapping
from pathlib import Path

TITLES = {"claude": "Claude Code", "codex": "Codex", "opencode": "OpenCode"}


def home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def config_folder(host: str, env: Mapping[str, str]) -> Path:
    if host == "opencode":
        return Path(env.get("XDG_CONFIG_HOME") or home(env) / ".config", "opencode")
    return Path(env.get("CLAUDE_CONFIG_DIR" if host == "claude" else "CODEX_HOME") or home(env) / f".{host}")


def claude_state_file(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env), ".claude.json")


def opencode_database(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_DATA_HOME") or home(env) / ".local/share", "opencode/opencode.db")
