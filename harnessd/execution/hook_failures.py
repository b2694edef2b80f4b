"""Tells a git hook that objects to a change from one that could not pass whatever the change. Pure."""

import re
from collections.abc import Collection

from harnessd.execution.verdicts import CheckOutcome

# Hook managers exit with 1 for a missing program, as for any failure.
_MISSING_PROGRAM = re.compile(
    r"^.*(?:\S: (?:command )?not found|Executable `.+` not found|Command \".+\" not found)$"
    r"|`pre-commit` not found|^(?:/usr/bin/)?env: .+: No such file|spawn \S+ ENOENT|without output \(ENOENT\)"
    r"|could not determine executable to run|npx canceled due to missing|python[\d.]*: No module named",
    re.MULTILINE,
)
_ROUTINE = re.compile(r"(?i)\b(?:passed|skipped|skip)\b|[✔✓]|^\W*$")
_TROUBLE = re.compile(r"(?i)\berror\b|\bfail")


def lacks_program(outcome: CheckOutcome) -> bool:
    """Return whether a hook could not find one of its programs. lefthook's own hook then exits with 0."""
    if outcome.status == 0:
        return "Can't find lefthook in PATH" in outcome.output_excerpt
    return not outcome.tests and bool(_MISSING_PROGRAM.search(outcome.output_excerpt))


def fails_regardless(with_change: CheckOutcome, without: CheckOutcome, changed: Collection[str]) -> bool:
    """Return whether a hook that failed on a change says the same with nothing staged, and nothing of the change."""
    if without.status == 0:
        return False
    said = _lines(with_change)
    said_without = _lines(without)
    if not said_without <= said or (said and not said_without):
        return False
    names = [_without_numbers(path) for path in changed]
    return not any(
        _TROUBLE.search(line) or any(name in line for name in names) for line in said - said_without
    )


def _lines(outcome: CheckOutcome) -> set[str]:
    return {
        _without_numbers(line) for line in outcome.output_excerpt.split("\n") if not _ROUTINE.search(line)
    }


def _without_numbers(text: str) -> str:
    return re.sub(r"\d+", "0", text)
