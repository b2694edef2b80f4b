"""Takes what a component holds, or the answered part of a conversation, from one document to another."""

from collections.abc import Sequence

from harnessd.documents.text import items, lines
from harnessd.documents.text.changes import Prompt
from harnessd.documents.text.structure import EXCHANGE, Document, Malformed


def _place(document: Document, name: str) -> range:
    """The lines of a component or, for the exchange, those that have been answered."""
    if name == EXCHANGE:
        return document.conversation.history
    component = document.component(name)
    if component:
        return component.body
    known = ", ".join(other.name for other in document.components) or "none"
    raise Malformed(f"It has no component `{name}`. It has: {known}.")


def _closing(document: Document) -> list[str]:
    """The boundary that must be put under the answered part, if the document has none."""
    if document.conversation.has_boundary:
        return []
    return ["## User" if document.is_inline else "<!-- agent:boundary:00000000 -->"]


def content(document: Document, name: str, prompts: Sequence[Prompt] = ()) -> list[str]:
    """The lines that would move. Raises for an open prompt, which would count as answered where it arrived."""
    place = _place(document, name)
    among = [prompt.place.start for prompt in prompts if prompt.place.start in place]
    if among:
        raise Malformed(f"What you wrote on line {among[0] + 1} has no answer yet. Send the document first.")
    return lines.trimmed(document.lines[place.start : place.stop])


def given(document: Document, name: str, moved: list[str], *, is_inline: bool) -> Document:
    """Add moved lines to the target, but never twice, so that a move can be repeated. `is_inline` is the source's."""
    if (name == EXCHANGE or document.component(name)) and lines.holds(content(document, name), moved):
        return document
    if name != EXCHANGE:
        return items.appended(document, name, moved)
    if is_inline != document.is_inline:
        raise Malformed("An exchange cannot move between an inline document and one with components.")
    end = _place(document, name).stop
    return document.with_lines(range(end, end), [*moved, "", *_closing(document)])


def taken(document: Document, name: str, moved: list[str]) -> Document:
    """Remove moved lines from the source. Whatever has been typed there since stays."""
    place = _place(document, name)
    left = lines.trimmed(lines.merged(moved, [], document.lines[place.start : place.stop]))
    if name == EXCHANGE:
        left = _closing(document) + left
    return document.with_lines(place, left)
