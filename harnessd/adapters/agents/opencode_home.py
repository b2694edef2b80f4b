"""Prepares what one turn's OpenCode is started with. It all does blocking I/O.

It gets a config folder of its own, since it writes there unasked. In a sandbox it also gets its own data, since the
user's holds every conversation and the login to every provider.
"""

import json
import os
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from harness_protocol import jsonc, user_text
from harness_protocol.paths import make_private_folder
from harnessd.adapters.agents import common, opencode_config, opencode_providers, own_tools
from harnessd.adapters.agents.common import table_at
from harnessd.adapters.agents.logins import FileStore, LentLogin
from harnessd.adapters.agents.needs import Needs, with_linked_entries
from harnessd.execution.environment import expand_home, home_of
from harnessd.execution.sandbox import private_home
from harnessd.git import checkouts
from harnessd.workspace.agents import TurnRequest
from harnessd.workspace.instructions import ProjectFiles

_CONFIG = {
    # Formatters and language servers run a repository's programs without asking.
    "formatter": False,
    "lsp": False,
    "snapshot": False,
    "share": "disabled",
    "autoupdate": False,
    "experimental": {"continue_loop_on_deny": True, "openTelemetry": False},
}
_VARIABLES = {
    "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_SERVER_USERNAME": "opencode",
}
# The config that these name has been merged into ours.
_MERGED_VARIABLES = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_PERMISSION")
# Unless it finds these in a config folder, it downloads the library for plugins, which it is not going to load.
_NOTHING_TO_INSTALL = {
    "node_modules/.keep": "",
    "package-lock.json": json.dumps({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}),
}
_AGENT_FILES = ("agent/**/*.md", "agents/**/*.md")
# What it has downloaded: ripgrep, and the libraries of the rarer providers.
_DOWNLOADS = ("bin", "packages")
_XDG_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
# OpenCode does not ask about a command that holds only redirections or `cd`, so its shell is this script.
# It runs a command only if a permit file holds that very text.
_SHELL_SCRIPT = """#!/bin/sh
for command; do :; done
unset OPENCODE_SERVER_PASSWORD OPENCODE_CONFIG_CONTENT {xdg_variables}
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
    """What one process of OpenCode is started with."""

    needs: Needs
    password: str  # of its HTTP server
    permits: Path  # the folder of permit files
    servers: Sequence[str]  # the names of its MCP servers

    def policy_name(self, tool: str) -> str:
        """Return a tool's name for the policy. OpenCode calls an MCP server's tool SERVER_TOOL."""
        for server in sorted(self.servers, key=len, reverse=True):
            prefix = re.sub(r"[^\w-]", "_", server) + "_"
            if tool.startswith(prefix) and tool != "apply_patch":
                return own_tools.tool_name(server, tool.removeprefix(prefix))
        return tool

    def permit(self, command: str) -> Path:
        """Let the shell run a command, until the file that this returns is deleted."""
        path = self.permits / secrets.token_hex(8)
        path.write_text(command, "utf-8")
        return path


def prepare(turn: TurnRequest) -> OpenCodeHome:
    """Fill the turn's folder afresh, but for its conversations. Raises LoginFailed or Misconfigured."""
    folder = files_of_turn(turn.folder)
    checkouts.delete(folder)
    permits = folder / "permits"
    ours = folder / "config/opencode"
    for made in (turn.folder, permits, ours):
        make_private_folder(made)
    needs = Needs({name: value for name, value in turn.env.items() if name not in _MERGED_VARIABLES})
    needs.read(folder)
    needs.write(ours.parent)
    needs.pass_settings("OPENCODE_*", "npm_config_offline")

    config = _users_config(turn, needs, ours)
    if turn.definition.model:
        config["model"] = turn.definition.model
    if turn.workspace.is_isolated:
        _confine(turn, needs, config)
    _add_project(turn, needs, config, folder)
    own = own_tools.mcp_server(turn)
    if own:
        server = {"type": "local", "command": own.argv, "environment": own.env, "timeout": 30_000}
        config["mcp"] = table_at(config, "mcp") | {own_tools.SERVER_NAME: server}
    written = opencode_config.to_json(opencode_config.asking(config))
    common.write_files(ours, {"opencode.json": written, **_NOTHING_TO_INSTALL})
    # Its installer puts the program in this folder, which it then takes for one of config.
    if turn.workspace.is_isolated and (home_of(turn.env) / ".opencode").is_dir():
        private_home.furnish(turn.workspace.private_home, {})
        stubs = {PurePath(".opencode", name): ours / name for name in _NOTHING_TO_INSTALL}
        private_home.copy_in(turn.workspace.private_home, stubs)

    shell = _write_shell(turn, folder / "bash", permits)
    password = secrets.token_urlsafe(24)
    needs.set(_VARIABLES)
    needs.set({"XDG_CONFIG_HOME": str(ours.parent), "OPENCODE_SERVER_PASSWORD": password})
    needs.set({"OPENCODE_CONFIG_CONTENT": opencode_config.to_json({**_CONFIG, "shell": str(shell)})})
    return OpenCodeHome(needs, password, permits, list(table_at(config, "mcp")))


def files_of_turn(folder: Path) -> Path:
    """Return the part of an agent's folder that lasts for one turn. It holds the keys of the user's config."""
    return folder / "turn"


def own_data_folder(folder: Path) -> Path:
    """Return where a confined OpenCode keeps its conversations, given the agent's folder."""
    return folder / "data/opencode"


def users_data_folder(env: Mapping[str, str]) -> Path:
    return common.folder_named_by(env, "XDG_DATA_HOME", ".local/share") / "opencode"


def users_skill_folders(env: Mapping[str, str]) -> list[Path]:
    """List the folders in which OpenCode finds the user's skills."""
    own = [folder / name for folder in _users_folders(env) for name in ("skill", "skills")]
    return [*own, home_of(env) / ".claude/skills", home_of(env) / ".agents/skills"]


def _users_folders(env: Mapping[str, str]) -> list[Path]:
    folders = [common.folder_named_by(env, "XDG_CONFIG_HOME", ".config") / "opencode"]
    if os.path.isabs(env.get("OPENCODE_CONFIG_DIR", "")):
        folders.append(Path(env["OPENCODE_CONFIG_DIR"]))
    return folders


def _users_config(turn: TurnRequest, needs: Needs, ours: Path) -> dict[str, Any]:
    """Return the user's config, with their agents, skills and instructions, which lie beside it."""
    folders = _users_folders(turn.env)
    home = home_of(turn.env)
    config = opencode_config.read_users(folders[0], turn.env)
    for folder in folders:
        for path in (path for pattern in _AGENT_FILES for path in sorted(folder.glob(pattern))):
            agent = opencode_config.users_agent(user_text.read(path, "replace")) if path.is_file() else None
            if agent:
                config = opencode_config.merged(
                    config, {"agent": {_agent_name(path.relative_to(folder)): agent}}
                )

    instructions = []
    for entry in map(str, config.get("instructions") or ()):
        if "://" in entry:
            needs.reach(entry)
            instructions.append(entry)
        elif entry.startswith(("/", "~")) or (folders[0] / entry).exists():
            path = folders[0] / expand_home(entry, home)
            needs.read(*path.parent.glob(path.name))
            instructions.append(str(path))
    config["instructions"] = instructions
    if (folders[0] / "AGENTS.md").is_file():
        (ours / "AGENTS.md").write_bytes((folders[0] / "AGENTS.md").read_bytes())
    else:
        needs.read(home / ".claude/CLAUDE.md")

    skills = table_at(config, "skills")
    paths = [turn.worktree / expand_home(str(path), home) for path in skills.get("paths") or ()]
    known = users_skill_folders(turn.env)
    # Those in the worktree are the agent's to change, so they must open nothing.
    needs.read(*with_linked_entries(*known, *(path for path in paths if turn.worktree not in path.parents)))
    needs.reach(*skills.get("urls") or ())
    # It finds the last two by itself.
    config["skills"] = skills | {"paths": [str(path) for path in (*paths, *known[:-2]) if path.is_dir()]}
    return config


def _add_project(turn: TurnRequest, needs: Needs, config: dict[str, Any], folder: Path) -> None:
    """Add the project's instructions, skills and subagents to a config, and nothing else of the project's."""
    project = turn.project_files
    further: list[str] = []
    for text in (
        ProjectFiles(project.checkouts[:1]).read("opencode.json*", ".opencode/opencode.json*").values()
    ):
        with suppress(ValueError, RecursionError, TypeError):
            further += map(str, table_at(jsonc.loads(text)).get("instructions") or ())
    instructions = project.render_instructions(further)
    if instructions:
        common.write_files(folder, {"instructions.md": instructions})
        config["instructions"].append(str(folder / "instructions.md"))
    common.link_skills(turn, needs, folder / "skills", ".opencode/skill/*", ".opencode/skills/*")
    common.link_skills(
        turn, needs, folder / "skills", ".claude/skills/*", ".agents/skills/*", only_untracked=True
    )
    config["skills"]["paths"].append(str(folder / "skills"))
    for path, text in project.read(*(f".opencode/{pattern}" for pattern in _AGENT_FILES)).items():
        name = _agent_name(path.relative_to(".opencode"))
        fields = opencode_config.users_agent(text)
        agent = opencode_config.projects_agent(name, fields) if fields else None
        if agent and name != config.get("default_agent"):
            config["agent"] = table_at(config, "agent") | {name: agent}


def _agent_name(path: PurePath) -> str:
    """Name an agent after its file, given by its path from a config folder."""
    return "/".join(path.with_suffix("").parts[1:])


def _confine(turn: TurnRequest, needs: Needs, config: dict[str, Any]) -> None:
    """Give OpenCode its own folders, and keep in the config only the providers and servers that it is to use."""
    data = own_data_folder(turn.folder)
    state = files_of_turn(turn.folder) / "state/opencode"
    cache = files_of_turn(turn.folder) / "cache/opencode"
    for folder in (data, state, cache):
        make_private_folder(folder)
    needs.write(data, state, cache)
    # A variable that names a folder which is not granted would be led to the private home.
    needs.read(data.parent, state.parent, cache.parent)
    needs.set({"XDG_DATA_HOME": str(data.parent), "XDG_STATE_HOME": str(state.parent)})
    needs.set({"XDG_CACHE_HOME": str(cache.parent), "OPENCODE_DISABLE_MODELS_FETCH": "1"})
    needs.env.pop("OPENCODE_DB", None)
    users_cache = common.folder_named_by(turn.env, "XDG_CACHE_HOME", ".cache") / "opencode"
    for name in _DOWNLOADS:
        if (users_cache / name).is_dir():
            (cache / name).symlink_to(users_cache / name)
            needs.read(users_cache / name)
    catalog = Path(turn.env.get("OPENCODE_MODELS_PATH") or users_cache / "models.json")
    if catalog.is_absolute() and catalog.is_file():
        needs.read(catalog)
        needs.set({"OPENCODE_MODELS_PATH": str(catalog)})

    users_data = users_data_folder(turn.env)
    store = FileStore(users_data / "auth.json")
    stored = store.read()
    if not config.get("model"):
        config |= _last_model(turn.env)
    providers = opencode_providers.in_use(config, stored, turn.env)
    opencode_providers.grant(needs, providers, config, stored, catalog)
    needs.logins.append(LentLogin(store, [(name,) for name in providers], data / "auth.json"))
    config["provider"] = {
        name: value for name, value in table_at(config, "provider").items() if name in providers
    }

    config["mcp"] = common.named_servers(turn, table_at(config, "mcp"))
    for server in config["mcp"].values():
        needs.reach(server.get("url"))
        needs.run(server.get("command") or ())
    servers = [(name,) for name in config["mcp"]]
    needs.logins.append(LentLogin(FileStore(users_data / "mcp-auth.json"), servers, data / "mcp-auth.json"))


def _last_model(env: Mapping[str, str]) -> dict[str, str]:
    """Return, as a setting, the model that the user chose last. Without one in its config, OpenCode takes that."""
    state = common.folder_named_by(env, "XDG_STATE_HOME", ".local/state") / "opencode/model.json"
    match FileStore(state).read():
        case {"recent": [{"providerID": str(provider), "modelID": str(model)}, *_]}:
            return {"model": f"{provider}/{model}"}
    return {}


def _write_shell(turn: TurnRequest, shell: Path, permits: Path) -> Path:
    """Write OpenCode's shell, in which the agent's commands get their usual XDG folders back."""
    restore = ""
    if not turn.workspace.is_isolated:
        users = [name for name in _XDG_VARIABLES if name in turn.env]
        restore = "\n".join(f"export {name}={shlex.quote(turn.env[name])}" for name in users)
    script = _SHELL_SCRIPT.format(
        xdg_variables=" ".join(_XDG_VARIABLES), restore=restore, permits=shlex.quote(str(permits))
    )
    shell.write_bytes(os.fsencode(script))
    shell.chmod(0o700)
    return shell
