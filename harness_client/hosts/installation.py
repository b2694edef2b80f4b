"""Declares what `hctl setup` puts in each host's files."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness_client.hook import HOLD_FLAG
from harness_client.hosts.editing import SERVER, Hooks, HostFile, JsonFile, Member, OwnFile, TomlTable
from harness_protocol import hosts
from harness_protocol.paths import Places

_HOOK_TIMEOUT_S = 10
_CAPTURED_TOOLS = (
    "Bash|Edit|Write|MultiEdit|NotebookEdit|apply_patch|WebFetch|Skill"
    "|AskUserQuestion|ExitPlanMode|Task|Agent|request_user_input"
)


@dataclass(frozen=True)
class Options:
    """The user's choices for one host.

    `runs` offers the tools for attached runs, and `stop_hook` sends an agent back while its run is unproved.
    """

    runs: bool = False
    stop_hook: bool = False


def is_present(host: str, env: Mapping[str, str]) -> bool:
    """Return whether a host is installed, or has been used by this user."""
    return hosts.config_folder(host, env).is_dir() or bool(shutil.which(host, path=env.get("PATH")))


def own_program() -> str:
    """Return the path of `hctl`. A symlink is not resolved, so that one which an upgrade renews keeps working."""
    called = os.path.abspath(sys.argv[0])
    if os.path.basename(called) == "hctl":
        return called
    return os.path.join(os.path.dirname(sys.executable), "hctl")


def locating_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that locate this daemon's folders. Some hosts strip their children's environment."""
    places = Places(env)
    config = os.path.dirname(places.config_file)
    if config == places.state:
        return {"HARNESSD_HOME": places.state}
    return {"XDG_STATE_HOME": os.path.dirname(places.state), "XDG_CONFIG_HOME": os.path.dirname(config)}


def documents(host: str, env: Mapping[str, str], options: Options) -> list[HostFile]:
    """List a host's files, each with the entries that we want in it. The first holds the hooks."""
    folder = hosts.config_folder(host, env)
    program = own_program()
    variables = locating_variables(env)
    hook = ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items()), program, "hook", host]
    server = ["mcp", "--allow", "memory"]
    if options.runs:
        server += ["--allow", "runs"]

    if host == "claude":
        entry = {"type": "stdio", "command": program, "args": server, "env": variables, "alwaysLoad": True}
        allowed = Member(("permissions", "allow"), None, f"mcp__{SERVER}")
        return [
            JsonFile(
                folder / "settings.json", [*_make_hook_entries(host, hook, options), allowed], is_strict=True
            ),
            JsonFile(hosts.claude_state_file(env), [Member(("mcpServers",), SERVER, entry)], is_strict=True),
        ]
    if host == "codex":
        # The server is not marked `required`, or Codex would refuse to start without it.
        table = {
            "command": program,
            "args": server,
            "env": variables,
            "default_tools_approval_mode": "approve",
        }
        return [
            JsonFile(folder / "hooks.json", _make_hook_entries(host, hook, options), is_strict=True),
            TomlTable(folder / "config.toml", table),
        ]
    if options.stop_hook:
        hook.append(HOLD_FLAG)
    entry = {"type": "local", "command": [program, *server], "environment": variables}
    return _list_opencode_files(folder, hook, entry)


def _list_opencode_files(folder: Path, hook: list[str], server: dict[str, Any]) -> list[HostFile]:
    """List OpenCode's files. It has no hooks, so a plugin of ours runs the hook's command."""
    plugin = Path(__file__).with_name("opencode-plugin.js").read_text("utf-8")
    files: list[HostFile] = [
        OwnFile(folder / f"plugins/{SERVER}.js", plugin.replace("__COMMAND__", json.dumps(hook)))
    ]
    # It reads two settings files. Our server goes into one, and is taken out of the other.
    with_comments = folder / "opencode.jsonc"
    plain = folder / "opencode.json"
    chosen = with_comments if with_comments.exists() else plain
    for path in (with_comments, plain):
        entry = server if path == chosen else None
        files.append(JsonFile(path, [Member(("mcp",), SERVER, entry)], is_strict=False))
    return files


def _make_hook_entries(host: str, command: list[str], options: Options) -> list[Member]:
    """Make the hook entries. Codex trusts a hook by its hash, so a change makes its user trust it again."""
    events = ["SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "SubagentStop", "PostCompact"]
    if host == "claude":
        events += ["PostToolUseFailure", "SessionEnd"]
    members: list[Member] = []
    for event in events:
        words = list(command)
        if options.stop_hook and event == "Stop":
            words.append(HOLD_FLAG)
        group: dict[str, Any] = {}
        if "Tool" in event:
            group["matcher"] = _CAPTURED_TOOLS
        group["hooks"] = [{"type": "command", "command": shlex.join(words), "timeout": _HOOK_TIMEOUT_S}]
        members.append(Hooks(("hooks", event), None, group))
    return members
