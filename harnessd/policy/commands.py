"""Recognises a shell command as one of the project's checks, whole or narrowed to certain tests.

Anything that this does not fully understand is not a check.
"""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from harnessd.config.project import JUNIT_MARK

Inside = Callable[[str], Path | None]

# What follows these words on a command line selects tests, rather than naming a program to run.
_RUNNERS = (
    *(("pytest",), ("unittest",), ("jest",), ("vitest",), ("mocha",), ("mypy",), ("eslint",)),
    *((tool, "test") for tool in ("go", "cargo", "npm", "pnpm", "yarn", "bun", "run")),
    ("node", "--test"),
    ("ruff", "check"),
    ("gotestsum",),
)
_SWITCHES = re.compile(
    r"--|-[xqsvl]+|-r[a-zA-Z]{1,5}|--(?:lf|ff|last-failed|exitfirst|verbose|quiet|no-header|no-cov|collect-only"
    r"|co|nocapture|exact|lib|bail|run)|-short|--tb=\w+|--maxfail=\d+|-count=\d+"
)
_SELECTORS = {
    "-k",
    "-m",
    "-t",
    "-run",
    "--grep",
    "--tb",
    "--test",
    "--testNamePattern",
    "--test-name-pattern",
}
# A word with no expansion or operator in it: plain characters, and quoted text.
_WORD = r"""(?:[\w@%+=:,./\[\]-]|'[^']*'|"[^"$`\\]*")++"""
_SIMPLE_COMMAND = re.compile(rf"{_WORD}(?: +{_WORD})*+")
_WRAPPED = re.compile(
    rf"(?:cd +(?P<folder>{_WORD}) *&& *)?(?P<command>.*?)"
    r"(?: +2>&1)?(?: *\| *(?:tail|head)(?: +(?:-n *|-)\d+)?)?",
    re.DOTALL,
)
_REPORT_OPTION = re.compile(rf"""(?: +--?[\w.-]+(?= +["']?{JUNIT_MARK}))? +\S*{JUNIT_MARK}\S*""")
_REPORT_SETTING = re.compile(
    rf"""\b[A-Z_]+=(?:'[^']*{JUNIT_MARK}[^']*'|\S*{JUNIT_MARK}\S*) +|\bJEST_JUNIT_\w+=\S+ +"""
    r"| +--reporters?[= ](?:default|junit|jest-junit|xunit)\b| +--reporter-option(?= output=)"
)
_MAX_COMMAND_CHARS = 8192


def plain_form(check_command: str) -> str:
    """A check as an agent should run it: without the report that only the daemon reads."""
    if JUNIT_MARK not in check_command:
        return check_command.strip()
    return _REPORT_OPTION.sub("", _REPORT_SETTING.sub("", check_command)).strip().removesuffix(" --")


def is_check(command: str, check_commands: Sequence[str], inside: Inside) -> bool:
    checks = [plain_form(check) for check in check_commands]
    command = command.strip()
    if command in checks:
        return True
    if len(command) > _MAX_COMMAND_CHARS:
        return False
    folder, command = _unwrapped(command)
    checks = [
        check for there, check in map(_unwrapped, checks) if inside(there) == inside(folder) is not None
    ]
    if command in checks:
        return True
    words = _words(command)
    parts = [_words(part.strip()) for check in checks for part in _independent_parts(check)]

    def inside_from_there(path: str) -> Path | None:
        return inside(os.path.join(folder, path))

    return bool(words) and any(part and _narrows(words, part, inside_from_there) for part in parts)


def _unwrapped(command: str) -> tuple[str, str]:
    """The folder that a command changes to, and the rest of it less what only trims its output."""
    wrapped = _WRAPPED.fullmatch(command)
    assert wrapped, "the pattern matches any text"
    return shlex.split(wrapped["folder"] or ".")[0], wrapped["command"]


def _words(command: str) -> list[str]:
    return shlex.split(command) if _SIMPLE_COMMAND.fullmatch(command) else []


def _independent_parts(check: str) -> list[str]:
    """Each command of `a && b`, unless one of them would mean something else alone."""
    parts = check.split("&&")
    return parts if all(_words(part.strip())[:1] not in ([], ["cd"]) for part in parts) else [check]


def _narrows(words: list[str], check: list[str], inside: Inside) -> bool:
    stem = _up_to_runner(check)
    if stem is None:
        # An unknown program may be given files, but a bare word could be another target of make's.
        extra = words[len(check) :]
        return words[: len(check)] == check and all(
            re.search(r"[./]", word) and _is_target(word, inside) for word in extra
        )
    if words[: len(stem)] != stem:
        return False
    rest, own = words[len(stem) :], check[len(stem) :]
    if rest[: len(own)] == own:
        rest = rest[len(own) :]
    remaining = iter(rest)
    for word in remaining:
        if word in _SELECTORS:
            if next(remaining, "-").startswith("-"):
                return False
        elif not (
            _SWITCHES.fullmatch(word)
            or word.partition("=")[0] in _SELECTORS
            or (word in own and word.startswith("--") and "=" in word)
            or _is_target(word, inside)
        ):
            return False
    return True


def _up_to_runner(check: list[str]) -> list[str] | None:
    names = tuple(word.rpartition("/")[2] for word in check)
    for end in range(1, len(names) + 1):
        if any(names[:end][-len(runner) :] == runner for runner in _RUNNERS):
            return check[:end]
    return None


def _is_target(word: str, inside: Inside) -> bool:
    path = word.partition("::")[0]
    # `@file` makes several runners read more arguments from that file.
    return (
        not word.startswith(("-", "@", "~"))
        and "=" not in path
        and "[" not in path
        and inside(path) is not None
    )
