"""Recognises a command as one of the project's checks or formatters, narrowed to certain tests or files.

The daemon runs the checks anyway, so an agent may too. It may add what selects tests, but no option that
is not listed here, since many runners have options that load code or write files.
"""

import re
from collections.abc import Callable

from harnessd.config.project import JUNIT_MARK

# Says whether a path stays in the worktree.
IsInside = Callable[[str], bool]

# What follows these words on a command line selects tests, rather than naming a program to run.
_RUNNERS = (
    *(("pytest",), ("unittest",), ("jest",), ("vitest",), ("mocha",), ("mypy",), ("eslint",)),
    *((tool, "test") for tool in ("go", "cargo", "npm", "pnpm", "yarn", "bun", "run")),
    ("node", "--test"),
    ("ruff", "check"),
    ("gotestsum",),
)
_LAUNCHERS = ("uv", "poetry", "pdm")
_PYTHON_RUNNERS = ("pytest", "mypy", "ruff")
# Harmless options that take no value, or have it attached.
_SWITCHES = re.compile(
    r"--|-[xqsvl]+|-r[a-zA-Z]{1,5}|--(?:lf|ff|last-failed|exitfirst|verbose|quiet|no-header|no-cov|collect-only"
    r"|co|nocapture|exact|lib|bail|run)|-short|--tb=\w+|--(?:maxfail|durations)=\d+|-count=\d+"
)
# Harmless options that take any value.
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
# Options that are harmless only with certain values.
_WITH_PLAIN_VALUE = {"-p": r"no:\w+", "-W": r"error|ignore|default"}
# The options and variables by which a check asks for its JUnit report.
_REPORT_OPTION = re.compile(rf"""(?: +--?[\w.-]+(?= +["']?{JUNIT_MARK}))? +\S*{JUNIT_MARK}\S*""")
_REPORT_SETTING = re.compile(
    rf"""\b[A-Z_]+=(?:'[^']*{JUNIT_MARK}[^']*'|\S*{JUNIT_MARK}\S*) +|\bJEST_JUNIT_\w+=\S+ +"""
    r"| +--reporters?[= ](?:default|junit|jest-junit|xunit)\b| +--reporter-options?(?= output=)"
)
_FORMATTER_SWITCHES = {"--", "--check", "--diff", "-q", "--quiet", "-l"}


def without_report(check_command: str) -> str:
    """Return a check as an agent should run it: without the report that only the daemon reads."""
    if JUNIT_MARK not in check_command:
        return check_command.strip()
    return _REPORT_OPTION.sub("", _REPORT_SETTING.sub("", check_command)).strip().removesuffix(" --")


def narrows_formatter(words: list[str], formatter: list[str], is_inside: IsInside) -> bool:
    """Whether a command is this formatter, given files in the worktree or harmless switches."""
    takes_paths = formatter[-1:] in (["."], ["./..."])
    stem = formatter[:-1] if takes_paths else formatter
    if words[: len(stem)] != stem:
        return False
    for word in words[len(stem) :]:
        is_path = (takes_paths or _looks_like_path(word)) and _is_target(word, is_inside)
        if word not in _FORMATTER_SWITCHES and not is_path:
            return False
    return True


def narrows_check(words: list[str], check: list[str], is_inside: IsInside) -> bool:
    """Whether a command is this check, limited to certain tests or files."""
    words = _normalize(words, check)
    check = _normalize(check, check)
    stem = _up_to_runner(check)
    if stem is None:
        # An unknown program may be given files, but a bare word could be another target of make's.
        return words[: len(check)] == check and all(
            _looks_like_path(word) and _is_target(word, is_inside) for word in words[len(check) :]
        )
    if words[: len(stem)] != stem:
        return False
    arguments = words[len(stem) :]
    checks_arguments = check[len(stem) :]
    if arguments[: len(checks_arguments)] == checks_arguments:
        arguments = arguments[len(checks_arguments) :]
    return _only_select_tests(arguments, checks_arguments, is_inside)


def _only_select_tests(arguments: list[str], checks_arguments: list[str], is_inside: IsInside) -> bool:
    """Whether each argument selects tests, changes the output, or is a long option that the check has too."""
    remaining = iter(arguments)
    for word in remaining:
        if word in _WITH_PLAIN_VALUE:
            if not re.fullmatch(_WITH_PLAIN_VALUE[word], next(remaining, "")):
                return False
        elif word in _SELECTORS:
            if next(remaining, "-").startswith("-"):
                return False
        elif not (
            _SWITCHES.fullmatch(word)
            or word.partition("=")[0] in _SELECTORS
            or (word in checks_arguments and word.startswith("--") and "=" in word)
            or _is_target(word, is_inside)
        ):
            return False
    return True


def _normalize(words: list[str], check: list[str]) -> list[str]:
    """Return one spelling for `pytest`, `python -m pytest`, `.venv/bin/pytest` and the like.

    A launcher such as `uv run` installs packages, so it is dropped only if the check uses it too.
    """
    if check[1:2] == ["run"] and check[0] in _LAUNCHERS and words[:2] == check[:2]:
        words = words[2:]
    if not words:
        return words
    program = words[0].removeprefix(".venv/bin/")
    if re.fullmatch(r"python[\d.]*", program) and words[1:2] == ["-m"] and len(words) > 2:
        if words[2] in _PYTHON_RUNNERS:
            return words[2:]
        return ["python", *words[1:]]
    if program in _PYTHON_RUNNERS:
        return [program, *words[1:]]
    if words[0] in ("npm", "pnpm", "yarn") and words[1:3] == ["run", "test"]:
        return [words[0], *words[2:]]
    return words


def _up_to_runner(check: list[str]) -> list[str] | None:
    """Return a check's words up to the end of its test runner, or None if it has no known one."""
    names = tuple(word.rpartition("/")[2] for word in check)
    for end in range(1, len(names) + 1):
        if any(names[:end][-len(runner) :] == runner for runner in _RUNNERS):
            return check[:end]
    return None


def _looks_like_path(word: str) -> bool:
    return "." in word or "/" in word


def _is_target(word: str, is_inside: IsInside) -> bool:
    """Whether a word names a file or a test in the worktree, as `tests/test_a.py::test_b` does."""
    path = word.partition("::")[0]
    # `@file` makes several runners read more arguments from that file.
    return not word.startswith(("-", "@", "~")) and "=" not in path and "[" not in path and is_inside(path)
