"""Turns comments on a run's diff into the text of one revision.

A front end names only the rows of the patch that it showed. Their file, line and wording are worked out here, once.
"""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import DiffComment
from harnessd.git import diffs
from harnessd.git.repository import Git

_MAX_DIFFS = 10
_MAX_QUOTED_ROWS = 20
_MAX_QUOTED_CHARS = 500
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_INTRODUCTION = "Act on each of these comments on your diff. Below its place are the lines that it is about."


class PatchRow(NamedTuple):
    """What a row of a patch is about. A heading has no `line`, and a removed line has its number in the old file."""

    path: str
    line: int | None = None
    is_removed: bool = False


def as_instruction(project_git: Git, run_id: str, comments: Sequence[DiffComment], remark: str) -> str:
    """The revision that says `remark`, and then each comment. Does blocking I/O."""
    compared = dict.fromkeys((comment.base, comment.tree) for comment in comments)
    if len(compared) > _MAX_DIFFS:
        message = f"The comments are on more than {_MAX_DIFFS} versions of the diff."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Send fewer at once.")
    sections = [remark.strip(), _INTRODUCTION]
    for base, tree in compared:
        patch = diffs.between(project_git, run_id, base, tree).patch or ""
        sections += describe(patch, [each for each in comments if (each.base, each.tree) == (base, tree)])
    return "\n\n".join(filter(None, sections))


def describe(patch: str, comments: Sequence[DiffComment]) -> list[str]:
    """A section for each comment, in the patch's order."""
    rows = patch.split("\n")[:-1]
    places = _places_of(rows)
    sections = []
    for comment in sorted(comments, key=lambda comment: comment.row):
        if comment.row > len(rows):
            message = f"The diff has {len(rows):,} rows, so there is no row {comment.row:,} to comment on."
            raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Open the diff again.")
        first = comment.row - 1
        path = places[first].path
        chosen = range(first, min(max(comment.row, comment.last_row or 0), len(rows)))
        lines = [index for index in chosen if places[index].line and places[index].path == path]
        quoted = [f"> {rows[index][:_MAX_QUOTED_CHARS].rstrip()}" for index in lines[:_MAX_QUOTED_ROWS]]
        heading = f"### {_name(path, [places[index] for index in lines])}"
        sections.append("\n".join([heading, *quoted, "", comment.text.strip()]).replace("\0", ""))
    return sections


def _name(path: str, places: Sequence[PatchRow]) -> str:
    if not places:
        return path
    present = [place for place in places if not place.is_removed]
    counted = present or places
    name = f"{path}:{counted[0].line}"
    if len(counted) > 1:
        name += f"-{counted[-1].line}"
    return name if present else f"{name} (removed; numbered as before the change)"


def _places_of(rows: Sequence[str]) -> list[PatchRow]:
    places = []
    path = ""
    old_line = new_line = 0
    is_in_hunk = False
    for index, row in enumerate(rows):
        hunk = _HUNK.match(row)
        if row.startswith("diff --git "):
            path = _path_of_file(rows[index : index + 8])
            is_in_hunk = False
        elif hunk:
            old_line, new_line = int(hunk[1]), int(hunk[2])
            is_in_hunk = True
        if not is_in_hunk or hunk or row.startswith("\\"):
            places.append(PatchRow(path))
        elif row.startswith("-"):
            places.append(PatchRow(path, old_line, is_removed=True))
            old_line += 1
        else:
            places.append(PatchRow(path, new_line))
            new_line += 1
            if not row.startswith("+"):
                old_line += 1
    return places


def _path_of_file(header: Sequence[str]) -> str:
    """The new path of the file whose part of the patch starts with these rows."""
    for row in header[1:]:
        if row.startswith(("diff --git ", "@@ ")):
            break
        if row.startswith("rename to "):
            return _unquoted(row.removeprefix("rename to "))
    # Both names are the same, so the second is the latter half, whatever spaces they hold.
    names = header[0].removeprefix("diff --git ")
    return _unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")


def _unquoted(name: str) -> str:
    """Undo git's quoting of a name with unusual characters."""
    if not name.startswith('"'):
        return name
    raw = codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1")
    return raw.decode(errors="replace").replace("\n", "\\n")
