"""Takes what a component holds, or the answered part of a conversation, from one document to another."""

from harnessd.documents.text import items, lines
from harnessd.documents.text.structure import EXCHANGE, Document, Malformed


def _place(document: Document, name: str) -> range:
    if name == EXCHANGE and not document.is_inline:
        return range(document.talk.body.start, document.talk.below - document.talk.has_boundary)
    if component := document.component(name):
        return component.body
    known = ", ".join(each.name for each in document.components) or "none"
    raise Malformed(f"It has no component `{name}`. It has: {known}.")


def content(document: Document, name: str) -> list[str]:
    place = _place(document, name)
    return lines.trimmed(document.lines[place.start : place.stop])


def given(document: Document, name: str, moved: list[str]) -> Document:
    """Not twice, so that a move which was cut short can be repeated."""
    if (name == EXCHANGE or document.component(name)) and lines.joined(moved) in lines.joined(
        content(document, name)
    ):
        return document
    if name != EXCHANGE:
        return items.appended(document, name, moved)
    end, closing = (
        _place(document, name).stop,
        [] if document.talk.has_boundary else ["<!-- agent:boundary:00000000 -->"],
    )
    return document.with_lines(range(end, end), [*moved, "", *closing])


def taken(document: Document, name: str, moved: list[str]) -> Document:
    """Whatever has been typed there since stays."""
    place = _place(document, name)
    return document.with_lines(
        place, lines.trimmed(lines.merged(moved, [], document.lines[place.start : place.stop]))
    )
