"""Reads JSON that may have comments, and edits it in place. Adding and then removing leaves the same text."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Keys = Sequence[str]

_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_TOKEN = re.compile(rf"{_STRING}|{_COMMENT}|[][{{}}:,]|[^][{{}}:,\s\ufeff/]+", re.DOTALL)
_EXTRAS = (re.compile(rf"({_STRING})|{_COMMENT}", re.DOTALL), re.compile(rf"({_STRING})|,(?=\s*[}}\]])"))


@dataclass
class _Node:
    """`lead` is where its key starts, if it has one, and `comma` where the one after it is."""

    start: int
    end: int
    lead: int
    key: str | None = None
    comma: int | None = None
    children: list["_Node"] = field(default_factory=list)


def loads(text: str) -> Any:
    """Raises ValueError."""
    text = text.removeprefix("\ufeff")
    for pattern in _EXTRAS:
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return json.loads(text if text.strip() else "{}")


def append(text: str, keys: Keys, key: str | None, value: object) -> str:
    """As the last member of the object at `keys` or, without a `key`, the last item of that array."""
    parent = _find(text, keys)
    unit = found[1] if (found := re.search(r"\n([ \t]+)\S", text)) else "  "
    newline = "\r\n" if "\r\n" in text else "\n"
    outer = newline + unit * len(keys)
    member = (f"{json.dumps(key)}: " if key else "") + json.dumps(value, indent=unit, ensure_ascii=False)
    member = outer + unit + member.replace("\n", outer + unit)
    # After any comment, which belongs to what is before it.
    at = len(text[: parent.end - 1].rstrip())
    closing = outer if text[at : parent.end - 1] == "" and not parent.children else ""
    last = parent.children[-1] if parent.children else None
    if last and last.comma is None:
        return f"{text[: last.end]},{text[last.end : at]}{member}{text[at:]}"
    return f"{text[:at]}{member}{',' if last else ''}{closing}{text[at:]}"


def remove(text: str, keys: Keys, which: str | int) -> str:
    """A member, by its key, or an item, by its place."""
    parent = _find(text, keys)
    place = (
        which
        if isinstance(which, int)
        else max(n for n, each in enumerate(parent.children) if each.key == which)
    )
    node, start = parent.children[place], len(text[: parent.children[place].lead].rstrip())
    rest = text[node.end :] if node.comma is None else text[node.end : node.comma] + text[node.comma + 1 :]
    if node.comma is None and place and (comma := parent.children[place - 1].comma) is not None:
        before = text[:comma] + text[comma + 1 : start]
    else:
        before = text[:start]
    if len(parent.children) == 1 and start == parent.start + 1 and rest.lstrip()[0] in "]}":
        rest = rest.lstrip()
    # Nothing may be drawn into a comment that now ends the line.
    is_exposed = re.search(r"//[^\n\"]*\Z", before) and not rest.lstrip(" \t").startswith(("\r", "\n"))
    return before + "\n" * bool(is_exposed) + rest


def _find(text: str, keys: Keys) -> _Node:
    tokens = (token for token in _TOKEN.finditer(text) if not token[0].startswith("/"))
    node = _parse(next(tokens), tokens)
    for key in keys:
        node = [child for child in node.children if child.key == key][-1]
    return node


def _parse(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    """Only for text that `loads` accepts."""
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
            next(tokens)
            node.children.append(child := _parse(next(tokens), tokens))
            child.key, child.lead = json.loads(token[0]), token.start()
    return node
