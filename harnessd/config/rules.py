"""Policy rules as they are written: `action` or `action:pattern`."""

import difflib
import re
import shlex
from pathlib import Path
from typing import Literal

from msgspec import Struct

from harnessd.config import toml_file
from harnessd.config.patterns import matcher
from harnessd.config.values import Words

Effect = Literal["allow", "ask", "deny"]

EFFECTS: tuple[Effect, ...] = ("allow", "ask", "deny")
ACTIONS = ("read", "edit", "shell", "network", "git", "memory", "outside", "tool")
_LOOKALIKE = re.compile(r"[\xa0\u200b\u202f\u3000]|(?<= )[\u2010-\u2014](?=\w)")


class RuleLists(Struct, kw_only=True):
    """Rules, in one list for each effect."""

    allow: Words = []
    ask: Words = []
    deny: Words = []


class PolicyConfig(RuleLists, kw_only=True):
    """The `[policy]` table. `agents` holds further rules, by the name of an agent or of its host."""

    agents: dict[str, RuleLists] = {}


def split(rule: str) -> tuple[str, str]:
    """Split a rule into its action and its pattern. The pattern is empty if the rule covers the whole action."""
    action, _, pattern = rule.partition(":")
    pattern = pattern.strip()
    if pattern == "*":
        pattern = ""
    return action.strip().lower(), pattern


def split_outside(pattern: str) -> tuple[str, str]:
    """Split an `outside` pattern into its verb and its path. The verb is `read`, `edit`, or empty for both."""
    verb, _, path = pattern.partition(" ")
    if verb.lower() in ("read", "edit"):
        return verb.lower(), path.strip()
    return "", pattern


def fix_for(rule: str) -> str | None:
    """Say how to fix a malformed rule. Return None for a valid one."""
    action, pattern = split(rule)
    if action not in ACTIONS:
        close = difflib.get_close_matches(action, ACTIONS, n=1)
        form = f'Write it as "action:pattern", such as "shell:npm install *". The actions are {", ".join(ACTIONS)}.'
        return f"Did you mean `{close[0]}`? {form}" if close else form
    if action == "outside":
        _, path = split_outside(pattern)
        if path and not path.startswith(("/", "~")):
            return 'Start the path with / or ~, as in "outside:read ~/notes".'
    if action in ("read", "edit") and (pattern.startswith("~") or ".." in pattern.split("/")):
        return f'`{action}` is for paths in the worktree. For others, write "outside:{action} ~/path".'
    if action == "network" and "/" in pattern:
        return 'Give only the host, as in "network:*.example.com".'
    try:
        if action in ("read", "edit"):
            matcher([pattern])
        elif action in ("shell", "git", "memory"):
            shlex.split(pattern)
    except ValueError:
        return "Close its quotes, and end it with something other than a backslash."
    return None


def _fix_for_lookalike(rule: str) -> str | None:
    """Say how to fix a rule with a character that only looks like a space or a hyphen.

    Such a rule, pasted from a web page, looks right and stops nothing.
    """
    action, pattern = split(rule)
    odd = _LOOKALIKE.search(pattern)
    if odd and action in ("shell", "git", "memory"):
        return f"It holds {toml_file.described(odd[0])}. Use a plain space or `-`, or `?` for any character."
    return None


def validate(path: Path, policy: PolicyConfig, key: str = "policy") -> None:
    """Raise INVALID_CONFIG for the first malformed rule."""
    tables = {key: policy, **{f"{key}.agents.{name}": rules for name, rules in policy.agents.items()}}
    for table, rules in tables.items():
        for effect in EFFECTS:
            for rule in getattr(rules, effect):
                fix = fix_for(rule)
                if not fix and effect != "allow":
                    fix = _fix_for_lookalike(rule)
                if fix:
                    raise toml_file.invalid(path, f"{table}.{effect}", f"cannot hold {rule!r}", fix)
