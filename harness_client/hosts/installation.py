"""What `hctl setup` puts in each host's files."""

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
from harness_client.hosts.editing import SERVER, Document, Hooks, JsonFile, Member, OwnFile, TomlTable
from harness_protocol import hosts
from harness_protocol.paths import Places

_HOOK_TIMEOUT_S = 10
_CAPTURED_TOOLS = "Bash|Edit|Write|MultiEdit|NotebookEdit|apply_patch|WebFetch|Skill"


@dataclass(frozen=True)
class Options:
    """`runs` offers the tools for attached runs, and `stop_hook` sends an agent back while its run is unproved."""

    runs: bool = False
    stop_hook: bool = False


def is_present(host: str, env: Mapping[str, str]) -> bool:
    return hosts.config_folder(host, env).is_dir() or bool(shutil.which(host, path=env.get("PATH")))


def own_program() -> str:
    """As it was called, so that a link which an upgrade renews is kept."""
    called = os.path.abspath(sys.argv[0])
    return (
        called
        if os.path.basename(called) == "hctl"
        else os.path.join(os.path.dirname(sys.executable), "hctl")
    )


def whereabouts(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead to this daemon's folders. Some hosts strip their children's environment."""
    places = Places(env)
    config = os.path.dirname(places.config_file)
    if config == places.state:
        return {"HARNESSD_HOME": places.state}
    return {"XDG_STATE_HOME": os.path.dirname(places.state), "XDG_CONFIG_HOME": os.path.dirname(config)}


def documents(host: str, env: Mapping[str, str], options: Options) -> list[Document]:
    folder, program, variables = hosts.config_folder(host, env), own_program(), whereabouts(env)
    hook = ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items()), program, "hook", host]
    server = ["mcp", "--allow", "memory", *(["--allow", "runs"] if options.runs else [])]
    if host == "claude":
        entry = {"type": "stdio", "command": program, "args": server, "env": variables, "alwaysLoad": True}
        allowed = Member(("permissions", "allow"), None, f"mcp__{SERVER}")
        return [
            JsonFile(folder / "settings.json", [*_hooks(host, hook, options), allowed], is_strict=True),
            JsonFile(hosts.claude_state_file(env), [Member(("mcpServers",), SERVER, entry)], is_strict=True),
        ]
    if host == "codex":
        # Not `required`: Codex would then refuse to start without us.
        table = {
            "command": program,
            "args": server,
            "env": variables,
            "default_tools_approval_mode": "approve",
        }
        return [
            JsonFile(folder / "hooks.json", _hooks(host, hook, options), is_strict=True),
            TomlTable(folder / "config.toml", table),
        ]
    plugin = Path(__file__).with_name("opencode-plugin.js").read_text("utf-8")
    command = json.dumps(hook + [HOLD_FLAG] * options.stop_hook)
    entry = {"type": "local", "command": [program, *server], "environment": variables}
    with_comments, plain = folder / "opencode.jsonc", folder / "opencode.json"
    chosen = with_comments if with_comments.exists() else plain
    return [
        OwnFile(folder / f"plugins/{SERVER}.js", plugin.replace("__COMMAND__", command)),
        *(
            JsonFile(path, [Member(("mcp",), SERVER, entry if path == chosen else None)], is_strict=False)
            for path in (with_comments, plain)
        ),
    ]


def _hooks(host: str, command: list[str], options: Options) -> list[Member]:
    """Codex trusts a hook by its hash, so these must stay the same from one release to the next."""
    events = [
        "SessionStart",
        "UserPromptSubmit",
        "PostToolUse",
        "Stop",
        *(["PostToolUseFailure"] * (host == "claude")),
    ]
    members: list[Member] = []
    for event in events:
        words = command + [HOLD_FLAG] * (options.stop_hook and event == "Stop")
        group: dict[str, Any] = {"matcher": _CAPTURED_TOOLS} if "Tool" in event else {}
        group["hooks"] = [{"type": "command", "command": shlex.join(words), "timeout": _HOOK_TIMEOUT_S}]
        members.append(Hooks(("hooks", event), None, group))
    return members
