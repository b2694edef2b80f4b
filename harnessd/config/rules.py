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
    allow: Words = []
    ask: Words = []
    deny: Words = []


class PolicyConfig(RuleLists, kw_only=True):
    """`agents` holds further rules, by the name of an agent or of its host."""

    agents: dict[str, RuleLists] = {}


def split(rule: str) -> tuple[str, str]:
    """The action and the pattern, which is empty if the rule covers the whole action."""
    action, _, pattern = rule.partition(":")
    return action.strip().lower(), "" if pattern.strip() == "*" else pattern.strip()


def split_outside(pattern: str) -> tuple[str, str]:
    """`read`, `edit` or nothing for both, and then the path."""
    verb, _, path = pattern.partition(" ")
    return (verb.lower(), path.strip()) if verb.lower() in ("read", "edit") else ("", pattern)


def fix_for(rule: str) -> str | None:
    """How to mend a rule, if it needs it."""
    action, pattern = split(rule)
    if action not in ACTIONS:
        close = difflib.get_close_matches(action, ACTIONS, n=1)
        form = f'Write it as "action:pattern", such as "shell:npm install *". The actions are {", ".join(ACTIONS)}.'
        return f"Did you mean `{close[0]}`? {form}" if close else form
    if action == "outside" and (path := split_outside(pattern)[1]) and not path.startswith(("/", "~")):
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


def _lookalike_in(rule: str) -> str | None:
    """Pasted from a page, such a rule looks right and stops nothing."""
    action, pattern = split(rule)
    if action in ("shell", "git", "memory") and (odd := _LOOKALIKE.search(pattern)):
        return f"It holds {toml_file.described(odd[0])}. Use a plain space or `-`, or `?` for any character."
    return None


def validate(path: Path, policy: PolicyConfig, key: str = "policy") -> None:
    tables = {key: policy, **{f"{key}.agents.{name}": rules for name, rules in policy.agents.items()}}
    for table, rules in tables.items():
        for effect in EFFECTS:
            for rule in getattr(rules, effect):
                if fix := fix_for(rule) or (effect != "allow" and _lookalike_in(rule)):
                    raise toml_file.invalid(path, f"{table}.{effect}", f"cannot hold {rule!r}", fix)
