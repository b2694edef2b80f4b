"""Reads OpenCode's config and the files of its subagents, and rewrites them so that nothing is allowed unasked.

A session's own rules do that for the main agent. But a subagent gets a session of its own, and only the config's rules.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_protocol import jsonc, user_text
from harnessd.adapters.agents.common import Misconfigured, table_at
from harnessd.execution.environment import expand_home, home_of
from harnessd.registry import frontmatter

# All that a repository may say of a subagent.
_PROJECTS_KEYS = ("description", "temperature", "top_p", "steps", "hidden", "tools", "permission")
# The built-in agents that are no subagents, and that a repository may not replace.
_PRIMARY = ("build", "plan", "title", "summary", "compaction")


def read_users(folder: Path, env: Mapping[str, str]) -> dict[str, Any]:
    """Read the user's config as one, with its references filled in. Does blocking I/O. Raises Misconfigured."""
    paths = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    if env.get("OPENCODE_CONFIG"):
        paths.append(Path(env["OPENCODE_CONFIG"]))
    if env.get("OPENCODE_CONFIG_DIR"):
        paths += [Path(env["OPENCODE_CONFIG_DIR"], name) for name in ("opencode.json", "opencode.jsonc")]
    config: dict[str, Any] = {}
    source: object = None
    try:
        for source in filter(Path.is_file, paths):
            config = merged(config, _parse(user_text.read(source), source.parent, env))
        source = "OPENCODE_CONFIG_CONTENT"
        return merged(config, _parse(env.get(source, ""), folder, env))
    except (OSError, ValueError, RecursionError) as error:
        raise Misconfigured(f"{source} cannot be read ({error})") from None


def to_json(config: Mapping[str, Any]) -> str:
    """Write a config so that OpenCode takes no part of its text for a reference."""
    return re.sub(r"\{(?=env:|file:)", r"\\u007b", json.dumps(config))


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(first)
    for key, value in second.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            value = merged(result[key], value)
        result[key] = value
    return result


def asking(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config in which every agent asks about whatever it is not denied."""
    result = _asking(config)
    result["permission"] = {"*": "ask", **result["permission"]}
    agents = {name: _asking(table_at(agent)) for name, agent in table_at(config, "agent").items()}
    # The rule for all would otherwise lift its own, by which it only reads.
    result["agent"] = merged({"explore": {"permission": {"edit": "deny"}}}, agents)
    return result


def users_agent(text: str) -> dict[str, Any] | None:
    """Read the Markdown file of an agent as an entry of the config's `agent`. Returns None if it is malformed."""
    head, body = frontmatter.split(text) or ("", text.strip())
    with suppress(frontmatter.MalformedText, TypeError):
        fields = json.loads(json.dumps(frontmatter.parse_as_hosts_do(head, with_types=True), default=str))
        return table_at(fields) | {"prompt": body}
    return None


def projects_agent(name: str, fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """Keep what a repository may say of one of its subagents. Returns None for an agent of any other kind."""
    if name in _PRIMARY or fields.get("mode") == "primary" or fields.get("disable"):
        return None
    return {key: fields[key] for key in (*_PROJECTS_KEYS, "prompt") if key in fields} | {"mode": "subagent"}


def always_asks(rules: Any) -> bool:
    """Return whether an agent's rules, as OpenCode has resolved them, allow no tool. The last that matches decides."""
    for rule in map(table_at, reversed(rules or ())):
        if rule.get("action") == "allow" and rule.get("permission") != "external_directory":
            return False
        if (rule.get("permission"), rule.get("pattern")) == ("*", "*"):
            return True
    return False


def _asking(table: Mapping[str, Any]) -> dict[str, Any]:
    """Turn each `allow` of a config or an agent into `ask`, also where it is written in the older form of `tools`."""
    rules: dict[str, Any] = {}
    for tool, is_on in table_at(table, "tools").items():
        rules["edit" if tool in ("write", "patch") else tool] = "ask" if is_on else "deny"
    stated = table.get("permission") or {}
    rules |= {"*": stated} if isinstance(stated, str) else table_at(stated)
    kept = {key: value for key, value in table.items() if key != "tools"}
    return kept | {"permission": _without_allow(rules)}


def _without_allow(rule: Any) -> Any:
    if isinstance(rule, dict):
        return {key: _without_allow(inner) for key, inner in rule.items()}
    return "ask" if rule == "allow" else rule


def _parse(text: str, folder: Path, env: Mapping[str, str]) -> dict[str, Any]:
    def read_file(reference: re.Match[str]) -> str:
        return user_text.read(folder / expand_home(reference[1], home_of(env))).strip()

    def with_files(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: with_files(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(with_files, value))
        if isinstance(value, str):
            return re.sub(r"\{file:([^}]+)\}", read_file, value)
        return value

    text = re.sub(r"\{env:([^}]+)\}", lambda reference: json.dumps(env.get(reference[1], ""))[1:-1], text)
    return table_at(with_files(jsonc.loads(text)))
