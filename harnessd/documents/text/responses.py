"""An agent's response: its patch blocks."""

import re
from typing import NamedTuple

from harness_protocol import user_text
from harnessd.documents.text import lines
from harnessd.documents.text.structure import EXCHANGE, NAME, Document, Malformed, fenced

_MARKER = re.compile(rf"<!--\s*(/?)patch:({NAME})\s*-->", re.IGNORECASE)
_SPAN = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)")


class Patch(NamedTuple):
    name: str
    lines: list[str]


def parse(response: str) -> list[Patch]:
    """Text outside any block is part of the answer. Raises Malformed."""
    if "\0" in response:
        raise Malformed("The response has a NUL character, which a document cannot hold.")
    given = lines.split(user_text.without_bom(response).replace("\r\n", "\n"))
    code, _ = fenced(given)
    patches, name, body, opened_at = [], None, list[str](), 0
    for n, line in enumerate(given):
        start = 0
        masked = _SPAN.sub(lambda span: "_" * len(span[0]), line) if "<!--" in line and n not in code else ""
        for marker in _MARKER.finditer(masked):
            body += filter(str.strip, [line[start : marker.start()]])
            if bool(marker[1]) != (name == marker[2].lower()) or (name and not marker[1]):
                problem = (
                    f"opens `{marker[2]}` inside `{name}`"
                    if not marker[1]
                    else f"closes `{marker[2]}`, which is not open"
                )
                raise Malformed(f"Line {n + 1} of the response {problem}.")
            patches += [Patch(name or EXCHANGE, lines.trimmed(body))] if name or lines.trimmed(body) else []
            name, body, opened_at, start = None if marker[1] else marker[2].lower(), [], n, marker.end()
        body += [line[start:]] if not start or line[start:].strip() else []
    if name:
        raise Malformed(
            f"The block `patch:{name}`, on line {opened_at + 1} of the response, is never closed."
        )
    patches += [Patch(EXCHANGE, rest)] if (rest := lines.trimmed(body)) else []
    if not any(patch.lines or patch.name != EXCHANGE for patch in patches):
        raise Malformed("The response is empty.")
    return [_checked(patch) for patch in patches]


def _checked(patch: Patch) -> Patch:
    """Boundaries are the daemon's to place."""
    content = Document(patch.lines)
    try:
        has_markers = bool(content.components)
    except Malformed:
        has_markers = True
    if has_markers or fenced(patch.lines)[1]:
        fault = (
            "a component's marker outside any code fence"
            if has_markers
            else "a code fence that is never closed"
        )
        raise Malformed(f"The response's text for `{patch.name}` has {fault}.")
    return Patch(patch.name, [line for n, line in enumerate(patch.lines) if n not in content.boundaries])
