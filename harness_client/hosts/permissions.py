"""Translates the permission rules of Claude Code, Codex and OpenCode into ours."""

import ast
import glob
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any, TypeVar

from harness_protocol import hosts, jsonc, user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.policy import NewRule

T = TypeVar("T")

_EFFECTS = ("allow", "ask", "deny")
_CODEX_EFFECTS = {"allow": "allow", "prompt": "ask", "forbidden": "deny"}
_MAX_ALTERNATIVES = 200
_MAX_FILE_BYTES = 16 * 1024 * 1024


@dataclass
class HostRules:
    """The rules that were read from one host.

    `places` are where they were looked for, and `skipped` describes those that have no translation.
    """

    places: list[Path]
    rules: list[NewRule] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add(self, effect: Any, rule: str | None, written: str, *, everywhere: bool) -> None:
        """Add a translated rule or, if `rule` is None, note that the host's rule `written` was skipped."""
        if rule and effect in _EFFECTS:
            self.rules.append(NewRule(effect=effect, rule=rule, everywhere=everywhere))
        else:
            self.skipped.append(f"{effect} {written}: no rule of ours means the same")


def read_claude_rules(env: Mapping[str, str], cwd: Path) -> HostRules:
    """Read the `permissions` of Claude Code's user and project settings."""
    user_path = hosts.config_folder("claude", env) / "settings.json"
    found = HostRules(
        [
            user_path,
            *(
                _find_repository_root(cwd) / ".claude" / name
                for name in ("settings.json", "settings.local.json")
            ),
        ]
    )
    for path in found.places:
        for effect, entries in _as_dict(_as_dict(_read(path, jsonc.loads)).get("permissions")).items():
            if effect in _EFFECTS and isinstance(entries, list):
                for entry in map(str, entries):
                    found.add(effect, _translate_claude(entry), entry, everywhere=path == user_path)
            elif effect == "additionalDirectories":
                for folder in map(str, entries):
                    rule = f"outside:{folder}" if folder.startswith(("/", "~/")) else None
                    found.add("allow", rule, folder, everywhere=path == user_path)
    return found


def read_codex_rules(env: Mapping[str, str], cwd: Path) -> HostRules:
    """Read the `prefix_rule` calls in Codex's user and project .rules files."""
    user_path = hosts.config_folder("codex", env) / "rules"
    found = HostRules([user_path, _find_repository_root(cwd) / ".codex/rules"])
    for path in (path for folder in found.places for path in sorted(folder.glob("*.rules"))):
        # Starlark's syntax is a part of Python's. Nothing is evaluated but literals.
        for statement in (_read(path, ast.parse) or ast.Module([], [])).body:
            effect, rules = _translate_codex(statement)
            for rule in rules or [None]:
                found.add(effect, rule, ast.unparse(statement), everywhere=path.parent == user_path)
    return found


def read_opencode_rules(env: Mapping[str, str], cwd: Path) -> HostRules:
    """Read the `permission` table of OpenCode's user and project settings."""
    user_path = hosts.config_folder("opencode", env)
    found = HostRules(
        [
            folder / f"opencode.{suffix}"
            for folder in (user_path, _find_repository_root(cwd))
            for suffix in ("json", "jsonc")
        ]
    )
    for path in found.places:
        for tool, setting in _as_dict(_as_dict(_read(path, jsonc.loads)).get("permission")).items():
            patterns = setting if isinstance(setting, dict) else {"*": setting}
            for pattern, effect in patterns.items():
                # In OpenCode, later rules make exceptions to a catch-all. In our policy, nothing lifts a restriction.
                is_fallback = pattern == "*" and (
                    effect == "ask" or (effect == "deny" and "allow" in patterns.values())
                )
                rule = None if is_fallback else _translate_opencode(tool, pattern)
                found.add(effect, rule, f"{tool} {pattern}", everywhere=path.parent == user_path)
    return found


READERS = {"claude": read_claude_rules, "codex": read_codex_rules, "opencode": read_opencode_rules}


def _translate_claude(entry: str) -> str | None:
    tool, _, pattern = entry.strip().removesuffix(")").partition("(")
    match tool.lower():
        case "bash":
            return _translate_shell(re.sub(r":\*$", " *", pattern))
        case "read" | "glob" | "grep":
            return _translate_path("read", pattern)
        case "edit" | "write" | "multiedit" | "notebookedit":
            return _translate_path("edit", pattern)
        case "webfetch" if "/" not in pattern:
            return f"network:{pattern.removeprefix('domain:') or '*'}"
        case "websearch":
            return "tool:websearch"
    return None


def _translate_codex(statement: ast.stmt) -> tuple[str, list[str | None]]:
    match statement:
        case ast.Expr(ast.Call(ast.Name("prefix_rule"), [], keywords)):
            try:
                given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
                choices = [[word] if isinstance(word, str) else word for word in given["pattern"]]
                commands = islice(product(*choices), _MAX_ALTERNATIVES)
                rules: list[str | None] = [
                    f"shell:{shlex.join(map(glob.escape, words))} *" for words in commands
                ]
                return _CODEX_EFFECTS[given.get("decision", "allow")], rules
            except (KeyError, TypeError, ValueError):
                pass
    return "the rule", []


def _translate_opencode(tool: str, pattern: str) -> str | None:
    pattern = re.sub(r"^\$HOME\b", "~", pattern)
    match tool:
        case "bash":
            return _translate_shell(pattern)
        case "read" | "edit":
            if pattern.startswith("/"):
                pattern = "/" + pattern
            return _translate_path(tool, pattern)
        case "external_directory" if pattern.startswith(("/", "~/")):
            return f"outside:{pattern}"
        case "webfetch" if pattern == "*":
            return "network:*"
        case "websearch" | "skill" if pattern == "*":
            return f"tool:{tool}"
    return None


def _translate_shell(pattern: str) -> str | None:
    """Translate a shell pattern, or return None if it has more than one command. The hosts' last `*` spans words
    too.
    """
    pattern = re.sub(r"(?<=\w)\*$", "* *", pattern)
    try:
        lexer = shlex.shlex(pattern, posix=True, punctuation_chars=True)
        lexer.commenters = ""
        is_compound = any(word and not word.strip("();<>|&") for word in lexer)
    except ValueError:
        return None
    if is_compound:
        return None
    return f"shell:{pattern.strip() or '*'}"


def _translate_path(action: str, pattern: str) -> str | None:
    """Translate a path pattern, in which `//` starts an absolute path, and `/` or `./` one from the project's root."""
    if pattern.startswith(("//", "~/")):
        return f"outside:{action} {pattern.removeprefix('/').removesuffix('/**')}"
    if ".." in pattern.split("/") or pattern.startswith("~") or pattern.endswith("\\"):
        return None
    if pattern.startswith("./"):
        pattern = pattern.removeprefix(".")
    return f"{action}:{pattern or '*'}"


def _find_repository_root(cwd: Path) -> Path:
    return next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)


def _read(path: Path, parse: Callable[[str], T]) -> T | None:
    """Parse a settings file, or return None if there is none."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            message = f"{path} is over {_MAX_FILE_BYTES >> 20} MiB."
            raise HarnessError(ErrorCode.TOO_LARGE, message, "Write the rules that you need under [policy].")
        return parse(user_text.read(path))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, SyntaxError, RecursionError) as error:
        raise HarnessError(
            ErrorCode.INVALID_CONFIG, f"{path} cannot be read: {error}.", "Fix it, and save it as UTF-8."
        ) from None


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
