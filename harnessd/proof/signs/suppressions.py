"""Finds comments and attributes that silence a linter, a type checker or coverage, in place of a fix. Pure."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from harness_protocol.runs import Concern
from harnessd.proof.signs.failures import Failures
from harnessd.proof.signs.files import File, Version
from harnessd.proof.signs.wording import gives_a_reason, quoted
from harnessd.proof.signs.work import Work

_CODES = r"[\w@/-]+(?:\s*,\s*[\w@/-]+)*"
_DIRECTIVE = re.compile(
    r"(?:(?:ruff|flake8):\s*)?noqa(?::\s*[A-Z]+\d+(?:[,\s]+[A-Z]+\d+)*)?|(?:type|pyright|ty):\s*ignore(?:\[[^\]]*\])?"
    rf"|mypy:\s*(?:ignore-errors|disable-error-code\S*)|pylint:\s*(?:disable(?:-next)?\s*=\s*{_CODES}|skip-file)"
    r"|pragma:?\s*no\s*(?:cover|branch)|nosec(?:\s+[BG]\d+)?|@ts-(?:ignore|expect-error|nocheck)"
    rf"|(?:eslint|oxlint)-disable(?:-next-line|-line)?(?: +(?!--){_CODES})?|biome-ignore(?:-all)?(?: +[\w/]+)?"
    r"|(?:istanbul|c8|v8|node:coverage) (?:ignore|disable)(?: (?:next|if|else|file|start))?"
    rf"|nolint(?::{_CODES})?|lint:(?:file-)?ignore \w+",
    re.IGNORECASE,
)
_ATTRIBUTE = re.compile(r"#!?\[(?:allow|expect|coverage|cfg\(not\(tarpaulin)[^\]]*\]")
_WHOLE_FILE = re.compile(
    r"(?:ruff|flake8):|mypy:|skip-file|nocheck|lint-disable(?!-)|ignore-all|ignore file|file-ignore|^#!\[",
    re.IGNORECASE,
)
_OF_COVERAGE = re.compile(r"pragma|istanbul|c8|v8|coverage|tarpaulin", re.IGNORECASE)
_ASKS_TO_SILENCE = (
    r"suppress|silenc|noqa|nolint|pragma|@ts-|false.positive"
    r"|(?:ignor|disabl|allow|exclud)\w* (?:\S+ ){0,4}(?:warn|lint|rule|error|cover)"
)
# An attribute, and some comments, stand for the whole item that follows.
_MAX_REACH_LINES = 60
_MAX_LINE_CHARS = 1000


class _Suppression(NamedTuple):
    line: int
    directive: str
    code: str  # the line of code that it is for
    reach: range
    has_reason: bool


def find(work: Work, failures: Failures) -> Iterator[Concern]:
    if work.task.says(_ASKS_TO_SILENCE):
        return
    old = Counter((one.directive, one.code) for file in work.files for one in _suppressions(file.old))
    for file in work.files:
        if not any(_suppressions(file.new)):
            continue
        old_lines, new_lines = (
            Counter(_code_of(version, number + 1) for number in range(len(version.lines)))
            for version in (file.old, file.new)
        )
        had_one = {one.code for one in _suppressions(file.old)}
        for new in _suppressions(file.new):
            work.check_time()
            old[new.directive, new.code] -= 1
            if old[new.directive, new.code] >= 0 or new.has_reason or new.line not in file.code.added_lines:
                continue
            name = quoted(new.directive)
            if _was_failing(new, file, failures):
                yield file.sign(
                    "silenced_check",
                    new.line,
                    f"{name} silences a check where it failed, with no reason given.",
                )
            elif old_lines[new.code] >= new_lines[new.code] and new.code not in had_one and file.code.old:
                yield file.sign("suppression", new.line, f"The code only gains {name}, with no reason given.")


def _suppressions(version: Version) -> Iterator[_Suppression]:
    for number, line in enumerate(version.lines, 1):
        comment = version.comments.get(number, "")[:_MAX_LINE_CHARS]
        found = _DIRECTIVE.search(comment)
        if version.code.language == "rust":
            found = _ATTRIBUTE.match(line[:_MAX_LINE_CHARS].strip())
        if not found:
            continue
        reach = range(number, number + 1)
        target = number
        while not _code_of(version, target) and target < min(number + 5, len(version.lines)):
            target += 1
        if _WHOLE_FILE.search(found[0]) or (
            target > number and version.code.language == "python" and "next" not in found[0]
        ):
            reach = range(1, len(version.lines) + 1)
        elif target > number:
            reach = range(number, min(version.end_lines.get(target, target), target + _MAX_REACH_LINES) + 1)
        above = ""
        if not _code_of(version, number - 1) and not version.comments.get(number - 1, "///").startswith(
            ("///", "#!")
        ):
            above = version.comments[number - 1][:_MAX_LINE_CHARS]
        has_reason = "reason" in found[0] or any(
            gives_a_reason(_DIRECTIVE.sub("", text)) for text in (comment, above)
        )
        yield _Suppression(number, found[0], _code_of(version, target), reach, has_reason)


def _code_of(version: Version, number: int) -> str:
    """Return a line less its comment, its spaces and any attribute that suppresses."""
    if not 1 <= number <= len(version.lines):
        return ""
    line = version.lines[number - 1].replace(version.comments.get(number, "\n").strip() or "\n", "")
    return "".join(_ATTRIBUTE.sub("", line[:_MAX_LINE_CHARS]).split())


def _was_failing(suppression: _Suppression, file: File, failures: Failures) -> bool:
    if _OF_COVERAGE.search(suppression.directive):
        return failures.of_coverage
    covered = {_code_of(file.new, number) for number in suppression.reach} - {""}
    if any(
        fault.path == file.path and _code_of(file.old, fault.line) in covered for fault in failures.on_base
    ):
        return True
    # An earlier attempt's lines may since have moved down by the suppressions above them.
    lines = range(suppression.reach.start - 2, suppression.reach.stop)
    return any(fault.path == file.path and fault.line in lines for fault in failures.earlier)
