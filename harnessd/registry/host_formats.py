"""Translates an agent that was written for Claude Code, Codex or OpenCode into our keys. Pure.

What a host loads, we load. Whatever narrows the agent is kept, or else narrowed further. The rest is ignored, and
named. Only a key that looks like a misspelling of ours is left for validation to refuse, since ignoring `tool:` would
give the agent every tool.
"""

import difflib
import re
from collections.abc import Collection
from typing import Any, Literal

from harnessd.config import rules

Tool = Literal["read", "edit", "shell", "network"]

TOOLS: tuple[Tool, ...] = ("read", "edit", "shell", "network")
# Our name for each tool that the hosts call otherwise.
_OUR_TOOL: dict[str, str] = {
    **{tool: tool for tool in TOOLS},
    **dict.fromkeys(("grep", "glob", "ls", "list", "notebookread"), "read"),
    **dict.fromkeys(("write", "multiedit", "notebookedit", "patch", "apply_patch"), "edit"),
    **dict.fromkeys(("webfetch", "websearch"), "network"),
    **dict.fromkeys(("bash", "powershell"), "shell"),
}
_STEP_KEYS = ("maxturns", "maxsteps", "steps")
# The hosts' keys that look like misspellings of ours.
_LOOKALIKES = ("hooks", "models")
_MISSPELT_ABOVE = 0.8
_LISTED_TOOL = re.compile(r"([^\s,\uff0c\u3001()]+)(\([^)]*\))?")


def translate(written: dict[str, Any], our_keys: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the frontmatter with our keys alone, and a phrase for each thing in it that is ignored."""
    table = dict(written)
    ignored: list[str] = []
    _translate_tools(table, ignored)
    for key in _STEP_KEYS:
        if key in table:
            table.setdefault("max_steps", table.pop(key))
    if str(table.get("model")).lower() == "inherit":
        del table["model"]
    # To Claude Code this names the folder of the agent's own notes.
    if str(table.get("memory")).lower() in ("user", "local"):
        ignored.append(f"`memory: {table.pop('memory')}`")
    for key in list(table):
        name = key.replace("-", "_")
        is_misspelt = difflib.get_close_matches(name, our_keys, cutoff=_MISSPELT_ABOVE)
        if name not in our_keys and (not is_misspelt or name in _LOOKALIKES):
            del table[key]
            ignored.append(f"the key `{key}`")
    return table, ignored


def _translate_tools(table: dict[str, Any], ignored: list[str]) -> None:
    """Reduce every key that grants or withholds tools to `tools` and `permissions`."""
    granted: list[str] = list(TOOLS)
    withheld = [name for name, _ in _listed(table.pop("disallowedtools", []))]
    tools = table.get("tools")
    if isinstance(tools, dict):
        switches = {name.lower(): str(value).lower() != "false" for name, value in tools.items()}
        withheld += [name for name, is_on in switches.items() if not is_on and name != "*"]
        if not switches.get("*", True):
            granted = _grant([(name, "") for name, is_on in switches.items() if is_on], ignored)
    elif tools is not None:
        granted = _grant(_listed(tools), ignored)
    if "permission" in table and not _looks_like_our_rules(table["permission"]):
        withheld += _translate_permission(table, ignored)
    for key, read_only in (("permissionmode", "plan"), ("sandbox_mode", "read-only")):
        if table.get(key) == read_only:
            del table[key]
            withheld.append("edit")
    if table.get("web_search") == "disabled":
        del table["web_search"]
        withheld.append("network")
    for name in withheld:
        tool = _OUR_TOOL.get(name.lower())
        # Without one way to search, an agent may still read.
        if tool is None or (tool == "read" and name.lower() != "read"):
            ignored.append(f"the ban on the tool `{name}`")
        elif tool in granted:
            granted.remove(tool)
    table["tools"] = granted


def _listed(value: Any) -> list[tuple[str, str]]:
    """Read a list of tools, each with what follows it in brackets."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return _LISTED_TOOL.findall(text)


def _grant(listed: list[tuple[str, str]], ignored: list[str]) -> list[str]:
    granted: list[str] = []
    for name, limit in listed:
        if name.lower() in ("*", "all"):
            granted += TOOLS
        elif name.lower() not in _OUR_TOOL:
            ignored.append(f"the tool `{name}`")
        else:
            granted.append(_OUR_TOOL[name.lower()])
            if limit:
                ignored.append(f"the limit in `{name}{limit}`: it has all of `{granted[-1]}`")
    return list(dict.fromkeys(granted))


def _looks_like_our_rules(permission: Any) -> bool:
    return isinstance(permission, dict) and bool(permission.keys() & set(rules.EFFECTS))


def _translate_permission(table: dict[str, Any], ignored: list[str]) -> list[str]:
    """Turn OpenCode's `permission` into rules, and return the tools that it denies altogether."""
    permission = table.pop("permission")
    if not isinstance(permission, dict):
        permission = {"*": permission}
    named = {_OUR_TOOL.get(name.lower()) for name in permission}
    settings: list[tuple[str, Any]] = [
        (tool, permission["*"]) for tool in TOOLS if "*" in permission and tool not in named
    ]
    settings += [(name, setting) for name, setting in permission.items() if name != "*"]
    withheld: list[str] = []
    lists: dict[str, list[str]] = {}
    for name, setting in settings:
        tool = _OUR_TOOL.get(name.lower())
        patterns = setting if isinstance(setting, dict) else {"*": setting}
        for pattern, effect in patterns.items():
            rule = tool if pattern == "*" else f"{tool}:{pattern}"
            if pattern == "*" and effect == "deny":
                withheld.append(name)
            elif tool and rule and effect in ("ask", "deny") and not rules.fix_for(rule):
                lists.setdefault(effect, []).append(rule)
            elif effect != "allow" or pattern != "*":
                ignored.append(f"the permission `{name} {pattern}: {effect}`")
    if lists and "permissions" in table:
        table["permission"] = permission  # refused, since one of the two would be lost
    elif lists:
        table["permissions"] = lists
    return withheld
