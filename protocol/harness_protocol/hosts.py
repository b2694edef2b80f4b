"""Where each host (Claude Code, Codex or OpenCode) keeps its files, according to an environment."""

from collections.abc import Mapping
from pathlib import Path

TITLES = {"claude": "Claude Code", "codex": "Codex", "opencode": "OpenCode"}
TESTED_VERSIONS = {"claude": "2.1.358", "codex": "0.177.3", "opencode": "1.19.5"}
# An earlier version is known not to take the arguments with which a run starts it.
MIN_VERSIONS = {"claude": "2.1.200"}


def home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def config_folder(host: str, env: Mapping[str, str]) -> Path:
    """Return the folder of the user's own settings for a host."""
    if host == "opencode":
        return Path(env.get("XDG_CONFIG_HOME") or home(env) / ".config", "opencode")
    variable = "CLAUDE_CONFIG_DIR" if host == "claude" else "CODEX_HOME"
    return Path(env.get(variable) or home(env) / f".{host}")


def claude_state_file(env: Mapping[str, str]) -> Path:
    """Return the file in which Claude Code lists its MCP servers."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env), ".claude.json")


def opencode_database(env: Mapping[str, str]) -> Path:
    """Return the database in which OpenCode stores its conversations."""
    return Path(env.get("XDG_DATA_HOME") or home(env) / ".local/share", "opencode/opencode.db")
