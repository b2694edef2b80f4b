"""Finds the edited test files whose old tests cannot have been affected by the edit. Pure."""

import re

from harnessd.proof.signs.files import File
from harnessd.proof.signs.work import Work
from harnessd.syntax.testcases import Case

_PLAIN_JAVASCRIPT = re.compile(r"""\s*(?:it|test)\((?:'[^'\\]*'|"[^"\\]*"), *(?:async )?(?:function ?)?\(""")
_JAVASCRIPT_END = re.compile(r"\s*\}\);?\s*")


def keeping_old_tests(work: Work) -> set[str]:
    """Name the files that only gain tests with new names, after all their old ones.

    Such tests can do no more to the old ones than a new file could.
    """
    return {file.path for file in work.files if file.code.old and _only_appends(file)}


def _only_appends(file: File) -> bool:
    old, new = file.old, file.new
    if not (old.is_whole and new.is_whole) or old.root.has_error or new.root.has_error:
        return False
    old_names = old.words | {case.name for case in old.cases}
    added = [case for case in new.cases if case.name not in old_names]
    last_old_line = max((case.whole.end_line for case in new.cases if case.name in old_names), default=0)
    lines = list(new.lines)
    for case in reversed(added):
        start = min(term.line for term in (case.whole, *case.whole.marks))
        if start <= last_old_line or not _stands_alone(file, case):
            return False
        lines[start - 1 : case.whole.end_line] = [""] * (case.whole.end_line - start + 1)
    return _trimmed(lines, last_old_line) == _trimmed(old.lines, last_old_line)


def _stands_alone(file: File, case: Case) -> bool:
    """Return whether a test's lines hold nothing else. In JavaScript, nothing on them may run as the file loads."""
    whole = case.whole
    if file.language == "javascript":
        is_plain = _PLAIN_JAVASCRIPT.match(file.new.lines[whole.line - 1]) and len(whole.arguments) == 2
        return bool(is_plain and _JAVASCRIPT_END.fullmatch(file.new.lines[whole.end_line - 1]))
    siblings = whole.parent.parts if whole.parent else []
    return all(
        other is whole or other.end_line < whole.line or other.line > whole.end_line for other in siblings
    )


def _trimmed(lines: list[str], kept: int) -> list[str]:
    """Drop the blank lines after the first `kept`."""
    return lines[:kept] + [line for line in lines[kept:] if line.strip()]
