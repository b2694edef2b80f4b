"""Recognises a command as one of the project's checks or formatters, narrowed to certain tests or files."""

import re
from collections.abc import Callable

from harnessd.config.project import JUNIT_MARK

Inside = Callable[[str], bool]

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
_SWITCHES = re.compile(
    r"--|-[xqsvl]+|-r[a-zA-Z]{1,5}|--(?:lf|ff|last-failed|exitfirst|verbose|quiet|no-header|no-cov|collect-only"
    r"|co|nocapture|exact|lib|bail|run)|-short|--tb=\w+|--(?:maxfail|durations)=\d+|-count=\d+"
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
_WITH_PLAIN_VALUE = {"-p": r"no:\w+", "-W": r"error|ignore|default"}
_REPORT_OPTION = re.compile(rf"""(?: +--?[\w.-]+(?= +["']?{JUNIT_MARK}))? +\S*{JUNIT_MARK}\S*""")
_REPORT_SETTING = re.compile(
    rf"""\b[A-Z_]+=(?:'[^']*{JUNIT_MARK}[^']*'|\S*{JUNIT_MARK}\S*) +|\bJEST_JUNIT_\w+=\S+ +"""
    r"| +--reporters?[= ](?:default|junit|jest-junit|xunit)\b| +--reporter-option(?= output=)"
)
_FORMATTER_SWITCHES = {"--", "--check", "--diff", "-q", "--quiet", "-l"}


def without_report(check_command: str) -> str:
    """A check as an agent should run it: without the report that only the daemon reads."""
    if JUNIT_MARK not in check_command:
        return check_command.strip()
    return _REPORT_OPTION.sub("", _REPORT_SETTING.sub("", check_command)).strip().removesuffix(" --")


def narrows_formatter(words: list[str], formatter: list[str], inside: Inside) -> bool:
    stem = formatter[:-1] if formatter[-1:] in (["."], ["./..."]) else formatter
    return words[: len(stem)] == stem and all(
        word in _FORMATTER_SWITCHES
        or (_is_target(word, inside) and (stem != formatter or re.search(r"[./]", word)))
        for word in words[len(stem) :]
    )


def narrows_check(words: list[str], check: list[str], inside: Inside) -> bool:
    words, check = _plainly(words, check), _plainly(check, check)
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
        if word in _WITH_PLAIN_VALUE:
            if not re.fullmatch(_WITH_PLAIN_VALUE[word], next(remaining, "")):
                return False
        elif word in _SELECTORS:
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


def _plainly(words: list[str], check: list[str]) -> list[str]:
    """One spelling for `pytest`, `python -m pytest` and the like. A launcher that installs must be the check's own."""
    if check[1:2] == ["run"] and check[0] in _LAUNCHERS and words[:2] == check[:2]:
        words = words[2:]
    if (
        words
        and re.fullmatch(r"(?:\.venv/bin/)?python[\d.]*", words[0])
        and words[1:2] == ["-m"]
        and words[2:]
    ):
        words = words[2:] if words[2] in _PYTHON_RUNNERS else ["python", *words[1:]]
    elif words and words[0].removeprefix(".venv/bin/") in _PYTHON_RUNNERS:
        words = [words[0].removeprefix(".venv/bin/"), *words[1:]]
    return (
        [words[0], *words[2:]]
        if words[1:3] == ["run", "test"] and words[0] in ("npm", "pnpm", "yarn")
        else words
    )


def _up_to_runner(check: list[str]) -> list[str] | None:
    names = tuple(word.rpartition("/")[2] for word in check)
    for end in range(1, len(names) + 1):
        if any(names[:end][-len(runner) :] == runner for runner in _RUNNERS):
            return check[:end]
    return None


def _is_target(word: str, inside: Inside) -> bool:
    path = word.partition("::")[0]
    # `@file` makes several runners read more arguments from that file.
    return not word.startswith(("-", "@", "~")) and "=" not in path and "[" not in path and inside(path)
