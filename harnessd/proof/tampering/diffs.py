"""Makes diffs that are short enough for a person to decide on. Pure."""

import difflib
from collections.abc import Sequence

MAX_DIFF_LINES = 60
_MAX_LINE_CHARS = 200
_MAX_COMPARED_LINES = 5000


def unified(path: str, old: Sequence[str], new: Sequence[str], *, removals_only: bool = False) -> list[str]:
    """Compare two versions of a file. With `removals_only`, hunks that only add are dropped, unless all do."""
    heading = f"--- {path}"
    if len(old) + len(new) > 2 * _MAX_COMPARED_LINES:
        return [heading, "[too long to compare here]"]
    hunks: list[list[str]] = []
    for line in list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]:
        if line.startswith("@@"):
            hunks.append([])
        if len(line) > _MAX_LINE_CHARS:
            hunks[-1].append(f"{line[:_MAX_LINE_CHARS]} [...]")
        else:
            hunks[-1].append(line)
    removing = [hunk for hunk in hunks if removals_only and any(line.startswith("-") for line in hunk)]
    return [heading, *(line for hunk in removing or hunks for line in hunk)]


def shortened(lines: Sequence[str]) -> str:
    """Join the first lines of a diff, and say how many more there are."""
    shown = list(lines[:MAX_DIFF_LINES])
    if len(lines) > MAX_DIFF_LINES:
        shown.append(f"[{len(lines) - MAX_DIFF_LINES} more lines: see `hctl diff`]")
    return "\n".join(shown)
