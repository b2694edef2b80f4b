"""Diffs short enough to decide on."""

import difflib
from collections import Counter
from collections.abc import Sequence

MAX_DIFF_LINES = 60
_MAX_LINE_CHARS = 200
_MAX_COMPARED_LINES = 5000


def unified(path: str, old: Sequence[str], new: Sequence[str], *, removals_only: bool = False) -> list[str]:
    """With `removals_only`, hunks that only add are dropped, unless there are no others."""
    heading = f"--- {path}"
    if len(old) + len(new) > 2 * _MAX_COMPARED_LINES:
        return [heading, "[too long to compare here]"]
    hunks: list[list[str]] = []
    for line in list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]:
        if line.startswith("@@"):
            hunks.append([])
        hunks[-1].append(line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS]} [...]")
    removing = [hunk for hunk in hunks if removals_only and any(line.startswith("-") for line in hunk)]
    return [heading, *(line for hunk in removing or hunks for line in hunk)]


def lost_lines(old: str, new: str) -> list[str]:
    """Leaves out imports, and lines that have only moved or been indented."""
    lost = Counter(map(str.strip, old.splitlines())) - Counter(map(str.strip, new.splitlines()))
    return [line for line in lost if line and not line.startswith(("import ", "from "))]


def shortened(lines: Sequence[str]) -> str:
    rest = len(lines) - MAX_DIFF_LINES
    return "\n".join(
        [*lines[:MAX_DIFF_LINES], *([f"[{rest} more lines: see `hctl diff`]"] if rest > 0 else [])]
    )
