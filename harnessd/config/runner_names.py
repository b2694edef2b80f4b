"""Recognises in a command the test runners whose results are gathered with no report. Pure."""

import re

# A Makefile may call a runner through a variable, as in `$(GO) test`.
_RUNNERS = {
    "python": r"\b(?:py\.?test|unittest|doctest)\b|\bpython[\d.]*[)}]? (?:-\S+ )*(?:\S*test\S*\.py|manage\.py test)\b",
    "node": r"\b(?:jest|vitest|_?mocha|react-scripts test)\b|\b(?:node|tsx)\b.* --test(?!\S)",
    "go": r"\bgo[)}]? test\b",
    "cargo": r"\bcargo[)}]? (?:\+\S+ )?(?:test|t)(?!\S)",
}
RUNNER = re.compile("|".join(_RUNNERS.values()), re.IGNORECASE)
# These run scripts that were not followed, such as those of each package in a workspace.
_PACKAGE_TESTS = re.compile(r"\b(?:npm|pnpm|yarn|bun run|turbo|lerna|nx)\b.*\b(?:test|t)\b")
_TASK = re.compile(r"^(?:g?make|\$[({]MAKE[)}]|just|task)\b.*(?:test|check)", re.MULTILINE)
_SCRIPT = re.compile(r"\b(?:g?make|just|task|npm|pnpm|yarn|(?:ba)?sh)\b|(?<!\S)\.?[\w.-]+/[\w/.-]*test")


def toolchains_in(script: str) -> set[str]:
    """Name the toolchains whose runners a script may start. It has one step to a line."""
    if _TASK.search(script):
        return set(_RUNNERS)
    found = {name for name, pattern in _RUNNERS.items() if re.search(pattern, script, re.IGNORECASE)}
    if _PACKAGE_TESTS.search(script):
        found.add("node")
    if re.search(r"(?<![\w.])tox(?!\S)", script):
        found.add("python")
    return found


def may_start_runner(command: str) -> bool:
    """Return whether a command names one of the runners, or a script that could start one."""
    is_script = _SCRIPT.search(command) and not re.search(r"lint|format|fmt|type|build", command)
    return bool(is_script or toolchains_in(command))
