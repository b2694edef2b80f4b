"""Reads JSON that may have comments, and edits it in place. Adding and then removing leaves the same text."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness_protocol import user_text

Keys = Sequence[str]

_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_TOKEN = re.compile(rf"{_STRING}|{_COMMENT}|[][{{}}:,]|[^][{{}}:,\s\ufeff/]+", re.DOTALL)
_EXTRAS = (re.compile(rf"({_STRING})|{_COMMENT}", re.DOTALL), re.compile(rf"({_STRING})|,(?=\s*[}}\]])"))


@dataclass
class _Node:
    """Where one JSON value lies in the text."""

    start: int
    end: int
    lead: int  # where its key starts, or else `start`
    key: str | None = None
    comma: int | None = None  # where the comma after it is
    children: list["_Node"] = field(default_factory=list)


def loads(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas. A blank text is an empty object. Raises ValueError."""
    text = user_text.without_bom(text)
    for pattern in _EXTRAS:
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return json.loads(text if text.strip() else "{}")


def append(text: str, keys: Keys, key: str | None, value: object) -> str:
    """Add a value as the last member of the object at `keys` or, without a `key`, as the last item of that array."""
    parent = _find(text, keys)
    first_indent = re.search(r"\n([ \t]+)\S", text)
    unit = first_indent[1] if first_indent else "  "
    newline = "\r\n" if "\r\n" in text else "\n"
    outer = newline + unit * len(keys)
    member = json.dumps(value, indent=unit, ensure_ascii=False)
    if key:
        member = f"{json.dumps(key)}: {member}"
    member = outer + unit + member.replace("\n", outer + unit)

    # Insert after any comment, which belongs to what is before it.
    at = len(text[: parent.end - 1].rstrip())
    if not parent.children:
        if at == parent.end - 1:
            member += outer
        return f"{text[:at]}{member}{text[at:]}"
    last = parent.children[-1]
    if last.comma is None:
        return f"{text[: last.end]},{text[last.end : at]}{member}{text[at:]}"
    return f"{text[:at]}{member},{text[at:]}"


def remove(text: str, keys: Keys, which: str | int) -> str:
    """Remove a member by its key, or an item by its index, from the object or array at `keys`."""
    parent = _find(text, keys)
    if isinstance(which, int):
        place = which
    else:
        place = max(index for index, child in enumerate(parent.children) if child.key == which)
    node = parent.children[place]
    start = len(text[: node.lead].rstrip())

    # One comma goes with it: its own, or else the one before it.
    before = text[:start]
    rest = text[node.end :]
    if node.comma is not None:
        rest = text[node.end : node.comma] + text[node.comma + 1 :]
    elif place:
        comma = parent.children[place - 1].comma
        if comma is not None:
            before = text[:comma] + text[comma + 1 : start]

    if len(parent.children) == 1 and start == parent.start + 1 and rest.lstrip()[0] in "]}":
        rest = rest.lstrip()
    # Nothing may be drawn into a comment that now ends the line.
    ends_in_comment = re.search(r"//[^\n\"]*\Z", before)
    if ends_in_comment and not rest.lstrip(" \t").startswith(("\r", "\n")):
        before += "\n"
    return before + rest


def _find(text: str, keys: Keys) -> _Node:
    tokens = (token for token in _TOKEN.finditer(text) if not token[0].startswith("/"))
    node = _parse(next(tokens), tokens)
    for key in keys:
        node = [child for child in node.children if child.key == key][-1]
    return node


def _parse(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    """Parse the value that starts at the token `first`. The text must be one that `loads` accepts."""
    node = _Node(first.start(), first.end(), first.start())
    while first[0] in ("{", "[") and (token := next(tokens)):
        if token[0] in ("}", "]"):
            node.end = token.end()
            break
        if token[0] == ",":
            node.children[-1].comma = token.start()
        elif first[0] == "[":
            node.children.append(_parse(token, tokens))
        else:
            next(tokens)  # the colon
            child = _parse(next(tokens), tokens)
            child.key = json.loads(token[0])
            child.lead = token.start()
            node.children.append(child)
    return node
