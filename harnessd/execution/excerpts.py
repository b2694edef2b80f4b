"""Picks the part of a failure that helps to repair it. Pure."""

import re
from collections.abc import Sequence

from harnessd.execution.junit import TestResult

MAX_EXCERPT_CHARS = 8000
_MAX_LINE_CHARS = 400
_DETAILED_TESTS = 5
_NAMED_TESTS = 30
_LAST_LINES = 30
_LINES_BEFORE = 3
_LINES_AFTER = 8

_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f]"
)
_TROUBLE = re.compile(
    r"^E  |^not ok|[✖✕●]|\bFAIL|\bERROR\b|Error\b|Exception\b|Traceback|\bpanic(?:ked)?\b"
    r"|(?i:\b(?:error|fatal)(?:\[\w+\]| TS\d+)?:|\bassert(?:ion)? ?fail)"
)


def from_tests(failures: Sequence[TestResult]) -> str:
    """Show the first few failed tests in detail, and the rest by name."""
    detailed = failures[:_DETAILED_TESTS]
    rest = failures[_DETAILED_TESTS:]
    share = MAX_EXCERPT_CHARS // len(detailed)
    parts = [f"FAILED {test.id[:_MAX_LINE_CHARS]}\n{from_output(test.detail, share)}" for test in detailed]
    if rest:
        names = [test.id[:_MAX_LINE_CHARS] for test in rest[:_NAMED_TESTS]]
        if len(rest) > _NAMED_TESTS:
            names.append(f"and {len(rest) - _NAMED_TESTS} more")
        parts.append("\n".join(["Also failed:", *names]))
    return "\n\n".join(parts)


def from_output(output: str, max_chars: int = MAX_EXCERPT_CHARS) -> str:
    """Show all of a short output. Of a long one, show the end and what surrounds the first signs of trouble."""
    lines = [_clean(line) for line in output.strip("\n").split("\n")]
    if sum(map(len, lines)) + len(lines) <= max_chars:
        return "\n".join(lines)

    chosen: set[int] = set()
    used_chars = 0

    def choose(numbers: Sequence[int], limit_chars: int) -> bool:
        """Add these lines in order until the limit is reached, and return whether all had room."""
        nonlocal used_chars
        for number in numbers:
            if 0 <= number < len(lines) and number not in chosen:
                if used_chars + len(lines[number]) + 1 > limit_chars:
                    return False
                used_chars += len(lines[number]) + 1
                chosen.add(number)
        return True

    from_the_end = range(len(lines) - 1, -1, -1)
    choose(from_the_end[:_LAST_LINES], max_chars // 3)
    for number, line in enumerate(lines):
        around = [number, *range(number - _LINES_BEFORE, number + _LINES_AFTER + 1)]
        if _TROUBLE.search(line) and not choose(around, max_chars):
            break
    choose(from_the_end, max_chars // 2)
    shown = []
    for number in sorted(chosen):
        if number > 0 and number - 1 not in chosen:
            shown.append("[...]")
        shown.append(lines[number])
    return "\n".join(shown)


def without_escapes(output: str) -> str:
    """Strip an output of colours and other terminal escapes."""
    return _ESCAPES.sub("", output)


def _clean(line: str) -> str:
    """Strip a line of terminal escapes, and cut out its middle if it is long."""
    # After a carriage return, a terminal shows only what follows.
    line = _ESCAPES.sub("", line.rstrip("\r").rpartition("\r")[2])
    if len(line) <= _MAX_LINE_CHARS:
        return line
    half = _MAX_LINE_CHARS // 2
    return f"{line[:half]} [...] {line[-half:]}"
