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

from harness_client.hosts import jsonc
from harness_protocol import hosts
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.policy import NewRule

T = TypeVar("T")

_EFFECTS = ("allow", "ask", "deny")
_CODEX_EFFECTS = {"allow": "allow", "prompt": "ask", "forbidden": "deny"}
_MAX_ALTERNATIVES = 200
_MAX_FILE_BYTES = 16 * 1024 * 1024


@dataclass
class Found:
    """`places` are where rules were looked for, and `skipped` says which have no translation."""

    places: list[Path]
    rules: list[NewRule] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add(self, effect: Any, rule: str | None, written: str, *, everywhere: bool) -> None:
        if rule and effect in _EFFECTS:
            self.rules.append(NewRule(effect=effect, rule=rule, everywhere=everywhere))
        else:
            self.skipped.append(f"{effect} {written}: no rule of ours means the same")


def of_claude(env: Mapping[str, str], cwd: Path) -> Found:
    users = hosts.config_folder("claude", env) / "settings.json"
    found = Found(
        [users, *(_root(cwd) / ".claude" / name for name in ("settings.json", "settings.local.json"))]
    )
    for path in found.places:
        for effect, entries in _table(_table(_read(path, jsonc.loads)).get("permissions")).items():
            for entry in entries if effect in _EFFECTS and isinstance(entries, list) else ():
                found.add(effect, _from_claude(str(entry)), str(entry), everywhere=path == users)
            for folder in map(str, entries) if effect == "additionalDirectories" else ():
                rule = f"outside:{folder}" if folder.startswith(("/", "~/")) else None
                found.add("allow", rule, folder, everywhere=path == users)
    return found


def of_codex(env: Mapping[str, str], cwd: Path) -> Found:
    users = hosts.config_folder("codex", env) / "rules"
    found = Found([users, _root(cwd) / ".codex/rules"])
    for path in (path for folder in found.places for path in sorted(folder.glob("*.rules"))):
        # Starlark's syntax is a part of Python's. Nothing is evaluated but literals.
        for statement in (_read(path, ast.parse) or ast.Module([], [])).body:
            effect, rules = _from_codex(statement)
            for rule in rules or [None]:
                found.add(effect, rule, ast.unparse(statement), everywhere=path.parent == users)
    return found


def of_opencode(env: Mapping[str, str], cwd: Path) -> Found:
    users = hosts.config_folder("opencode", env)
    found = Found(
        [folder / f"opencode.{suffix}" for folder in (users, _root(cwd)) for suffix in ("json", "jsonc")]
    )
    for path in found.places:
        for tool, setting in _table(_table(_read(path, jsonc.loads)).get("permission")).items():
            patterns = setting if isinstance(setting, dict) else {"*": setting}
            for pattern, effect in patterns.items():
                # There, later rules make exceptions to such a one; here, nothing lifts a restriction.
                is_fallback = pattern == "*" and (
                    effect == "ask" or (effect == "deny" and "allow" in patterns.values())
                )
                rule = None if is_fallback else _from_opencode(tool, pattern)
                found.add(effect, rule, f"{tool} {pattern}", everywhere=path.parent == users)
    return found


READERS = {"claude": of_claude, "codex": of_codex, "opencode": of_opencode}


def _from_claude(entry: str) -> str | None:
    tool, _, pattern = entry.strip().removesuffix(")").partition("(")
    match tool.lower():
        case "bash":
            return _shell(re.sub(r":\*$", " *", pattern))
        case "read" | "glob" | "grep":
            return _path("read", pattern)
        case "edit" | "write" | "multiedit" | "notebookedit":
            return _path("edit", pattern)
        case "webfetch" if "/" not in pattern:
            return f"network:{pattern.removeprefix('domain:') or '*'}"
        case "websearch":
            return "tool:websearch"
    return None


def _from_codex(statement: ast.stmt) -> tuple[str, list[str | None]]:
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


def _from_opencode(tool: str, pattern: str) -> str | None:
    pattern = re.sub(r"^\$HOME\b", "~", pattern)
    match tool:
        case "bash":
            return _shell(pattern)
        case "read" | "edit":
            return _path(tool, "/" * pattern.startswith("/") + pattern)
        case "external_directory" if pattern.startswith(("/", "~/")):
            return f"outside:{pattern}"
        case "webfetch" if pattern == "*":
            return "network:*"
        case "websearch" | "skill" if pattern == "*":
            return f"tool:{tool}"
    return None


def _shell(pattern: str) -> str | None:
    """A rule is about one command. Their last `*` also stands for further words."""
    pattern = re.sub(r"(?<=\w)\*$", "* *", pattern)
    try:
        lexer = shlex.shlex(pattern, posix=True, punctuation_chars=True)
        lexer.commenters = ""
        is_compound = any(word and not word.strip("();<>|&") for word in lexer)
    except ValueError:
        return None
    return None if is_compound else f"shell:{pattern.strip() or '*'}"


def _path(action: str, pattern: str) -> str | None:
    """`//` starts an absolute path, and `/` or `./` one from the project's root."""
    if pattern.startswith(("//", "~/")):
        return f"outside:{action} {pattern.removeprefix('/').removesuffix('/**')}"
    if ".." in pattern.split("/") or pattern.startswith("~") or pattern.endswith("\\"):
        return None
    return f"{action}:{pattern.removeprefix('.') if pattern.startswith('./') else pattern or '*'}"


def _root(cwd: Path) -> Path:
    return next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)


def _read(path: Path, parse: Callable[[str], T]) -> T | None:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            message = f"{path} is over {_MAX_FILE_BYTES >> 20} MiB."
            raise HarnessError(ErrorCode.TOO_LARGE, message, "Write the rules that you need under [policy].")
        return parse(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, SyntaxError, RecursionError) as error:
        raise HarnessError(
            ErrorCode.INVALID_CONFIG, f"{path} cannot be read: {error}.", "Mend it, and save it as UTF-8."
        ) from None


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
