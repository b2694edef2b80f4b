"""Parses an agent's response into its patch blocks, each of which is text for one component."""

import re
from typing import NamedTuple

from harness_protocol import user_text
from harnessd.documents.text import lines
from harnessd.documents.text.structure import EXCHANGE, NAME, Document, Malformed, fenced

_MARKER = re.compile(rf"<!--\s*(/?)patch:({NAME})\s*-->", re.IGNORECASE)
_SPAN = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)")


class Patch(NamedTuple):
    """The lines that a response has for the component `name`."""

    name: str
    lines: list[str]


def parse(response: str) -> list[Patch]:
    """Split a response into patches. Text outside any block is part of the answer. Raises Malformed."""
    if "\0" in response:
        raise Malformed("The response has a NUL character, which a document cannot hold.")
    given = lines.split(user_text.without_bom(response).replace("\r\n", "\n"))
    code, _ = fenced(given)
    patches = []
    open_name = None
    opened_at = 0
    body: list[str] = []
    for n, line in enumerate(given):
        start = 0
        markers = [] if n in code else _markers_in(line)
        for marker in markers:
            before = line[start : marker.start()]
            if before.strip():
                body.append(before)
            is_closing = bool(marker[1])
            if is_closing and marker[2].lower() != open_name:
                raise Malformed(f"Line {n + 1} of the response closes `{marker[2]}`, which is not open.")
            if not is_closing and open_name:
                raise Malformed(f"Line {n + 1} of the response opens `{marker[2]}` inside `{open_name}`.")
            if open_name or lines.trimmed(body):
                patches.append(Patch(open_name or EXCHANGE, lines.trimmed(body)))
            open_name = None if is_closing else marker[2].lower()
            opened_at = n
            body = []
            start = marker.end()
        if not markers or line[start:].strip():
            body.append(line[start:])
    if open_name:
        raise Malformed(
            f"The block `patch:{open_name}`, on line {opened_at + 1} of the response, is never closed."
        )
    if lines.trimmed(body):
        patches.append(Patch(EXCHANGE, lines.trimmed(body)))
    if not any(patch.lines or patch.name != EXCHANGE for patch in patches):
        raise Malformed("The response is empty.")
    return [_checked(patch) for patch in patches]


def _markers_in(line: str) -> list[re.Match[str]]:
    """Find a line's patch markers, other than those in code spans."""
    if "<!--" not in line:
        return []
    masked = _SPAN.sub(lambda span: "_" * len(span[0]), line)
    return list(_MARKER.finditer(masked))


def _checked(patch: Patch) -> Patch:
    """Refuse text that would break the document's structure, and drop boundaries, which are the daemon's to place."""
    content = Document(patch.lines)
    try:
        has_markers = bool(content.components)
    except Malformed:
        has_markers = True
    subject = f"The response's text for `{patch.name}`"
    if has_markers:
        raise Malformed(f"{subject} has a component's marker outside any code fence.")
    _, unclosed = fenced(patch.lines)
    if unclosed:
        raise Malformed(f"{subject} has a code fence that is never closed.")
    return Patch(patch.name, [line for n, line in enumerate(patch.lines) if n not in content.boundaries])
