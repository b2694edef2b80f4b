"""Cuts a host's file of instructions or memories into notes, each of which can be recalled alone. Pure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from harness_protocol.memories import MAX_MEMORY_CHARS, Scope

_FENCE = re.compile(r"\s*(```|~~~)")
_HEADING = re.compile(r"(#{1,6})\s+(.*?)[\s#]*")
_BULLET = re.compile(r"(?:[-*+]|\d{1,3}[.)])\s+")
_STEP = re.compile(r"\d{1,3}[.)]\s")
_COMMENT = re.compile(r"^[ \t]*<!--.*?-->", re.DOTALL | re.MULTILINE)
# A rule, an import, or the name of the file as its title says nothing by itself.
_SAYS_NOTHING = re.compile(r"[\W_]*|(?:See )?@\S+|This file provides guidance to .*")
_FILE_NAME = re.compile(r"(?i)[\w.]+\.md|memory(?: index)?")
_MAX_NOTE_CHARS = MAX_MEMORY_CHARS // 5
_MAX_LEAD_IN_CHARS = 200


@dataclass(frozen=True)
class HostFile:
    """A file that some host reads, and what it applies to.

    `path` is from the project's root or, for a file outside it, begins with `~`. `root` is the file that a host loads
    in order to get this one: itself, or the one that imports it. `loaded_by` is for a file outside the project, and
    names the hosts that load it, and with `-run` those that do in a run too.
    """

    path: str
    root: str
    scope: Scope
    text: str
    changed_at: float
    globs: tuple[str, ...] = ()
    loaded_by: tuple[str, ...] = ()


def split(text: str) -> list[str]:
    """List a file's notes: its paragraphs and the items of its lists, each after its heading and lead-in."""
    notes: list[str] = []
    heading = lead_in = ""
    is_open = False  # whether the last note may take code or further steps
    for block in _blocks(_COMMENT.sub("", text)):
        title = _HEADING.fullmatch(block)
        bullet = _BULLET.match(block)
        if title:
            heading = "" if _FILE_NAME.fullmatch(title[2]) else title[2][:_MAX_LEAD_IN_CHARS].rstrip(":")
            lead_in = ""
            is_open = False
        elif is_open and (_FENCE.match(block) or block.startswith("|") or _STEP.match(block)):
            notes[-1] += f"\n{block}"
        elif not _SAYS_NOTHING.fullmatch(block.removeprefix(bullet[0] if bullet else "")):
            if not bullet:
                lead_in = block if block.endswith(":") and len(block) <= _MAX_LEAD_IN_CHARS else ""
            elif lead_in and notes and notes[-1].endswith(lead_in):
                notes.pop()
            words = block
            if bullet and not _STEP.match(block):
                words = f"{lead_in} {block.removeprefix(bullet[0])}".strip()
            notes.append(
                f"{heading}: {words}" if heading and block[0] not in "`~|" else f"{heading}\n{words}".strip()
            )
            is_open = True
    return [piece for note in notes for piece in _cut(note)]


def _blocks(text: str) -> Iterator[str]:
    """Yield headings, paragraphs, fenced code, and each item of a list with what is indented under it."""
    lines: list[str] = []
    fence = ""
    is_after_a_blank = False
    for line in text.splitlines():
        opening = _FENCE.match(line)
        if fence:
            lines.append(line)
            if opening and opening[1] == fence:
                fence = ""
                is_after_a_blank = True
            continue
        if not line.strip():
            is_after_a_blank = True
            continue
        is_indented = line[0].isspace() and bool(lines) and bool(_BULLET.match(lines[0]))
        begins_a_block = is_after_a_blank or opening or _BULLET.match(line) or _HEADING.fullmatch(line)
        if lines and not is_indented and begins_a_block:
            yield "\n".join(lines).strip()
            lines = []
        lines.append(line.rstrip())
        fence = opening[1] if opening and line.count(opening[1]) == 1 else ""
        is_after_a_blank = bool(_HEADING.fullmatch(line))
    if lines:
        yield "\n".join(lines).strip()


def _cut(note: str) -> Iterator[str]:
    """Cut a very long note at the ends of lines, or else of words."""
    while len(note) > _MAX_NOTE_CHARS:
        end = max(note.rfind("\n", 0, _MAX_NOTE_CHARS), 0) or note.rfind(" ", 0, _MAX_NOTE_CHARS)
        if end <= 0:
            end = _MAX_NOTE_CHARS
        yield note[:end]
        note = note[end:].lstrip()
    yield note
