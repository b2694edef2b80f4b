"""Reads a document's frontmatter, code, components and conversation. It rewrites nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

EXCHANGE = "exchange"
NAME = r"[a-zA-Z0-9][a-zA-Z0-9-]*"
BOUNDARY = re.compile(r"\s*<!--\s*agent:boundary:[0-9a-f]{8}(:\S*?)?\s*-->\s*", re.IGNORECASE)
_MARKER = re.compile(rf"\s*<!--\s*(/?)agent:({NAME})(\s[^>]*)?-->\s*", re.IGNORECASE)
_FENCE = re.compile(r"[\s>]*(?:(?:[-*+]|\d{1,9}[.)])\s+)?(`{3,}(?=[^`]*$)|~{3,})(.*)")
# As in Markdown, only a comment that begins its line may go on past a blank one.
_SPAN_OR_COMMENT = re.compile(
    r"(?<!`)(`+)(?!`)[^\n]*?(?<!`)\1(?!`)|^([ \t]*)<!--(?:(?!<!--).)*?-->|<!--(?:(?!<!--|\n[ \t]*\n).)*?-->",
    re.DOTALL | re.MULTILINE,
)
_SPEAKER = re.compile(r"##\s+(user|assistant)\s*", re.IGNORECASE)
_KEY = re.compile(r"""(\w+)\s*:\s*["']?([^"'#]*)""")
_MODES = ("replace", "append", "prepend")
# No document has this character.
_CONTINUED = "\0"


class Malformed(Exception):
    """Its text is a sentence that names the cause."""


class Component(NamedTuple):
    """`body` leaves its markers out."""

    name: str
    mode: str
    max_lines: int | None
    body: range


class Talk(NamedTuple):
    """Where the conversation is. New prompts begin at `below`, after a boundary or `## User` if there is one."""

    body: range
    below: int
    has_boundary: bool


def fenced(lines: Sequence[str]) -> tuple[set[int], list[int]]:
    """The lines of each fenced block, and the fences that are never closed, which are only text."""
    fences = [
        (n, found)
        for n, line in enumerate(lines)
        if ("```" in line or "~~~" in line) and (found := _FENCE.fullmatch(line))
    ]
    code: set[int] = set()
    unclosed, place = [], 0
    shortest_unclosed = {"`": 10**9, "~": 10**9}
    while place < len(fences):
        start, fence = fences[place][0], fences[place][1][1]
        later = range(place + 1, len(fences)) if len(fence) < shortest_unclosed[fence[0]] else ()
        closing = next(
            (k for k in later if fences[k][1][1].startswith(fence) and not fences[k][1][2].strip()), None
        )
        if closing is None:
            unclosed.append(start)
            shortest_unclosed[fence[0]] = min(len(fence), shortest_unclosed[fence[0]])
        else:
            code.update(range(start, fences[closing][0] + 1))
        place = (closing or place) + 1
    return code, unclosed


@dataclass(frozen=True)
class Document:
    """Reading `components` or `talk` raises Malformed."""

    lines: Sequence[str]

    @cached_property
    def _start(self) -> int:
        filled = [(n, text) for n, line in enumerate(self.lines[:500]) if (text := line.rstrip())]
        ends = (n for n, text in filled[1:] if text in ("---", "..."))
        return next(ends, -1) + 1 if filled and filled[0][1] == "---" else 0

    @cached_property
    def fields(self) -> dict[str, str]:
        found = filter(None, map(_KEY.match, self.lines[: self._start]))
        return {each[1].lower(): value for each in found if (value := each[2].strip()) not in ("null", "~")}

    @cached_property
    def _fences(self) -> tuple[set[int], list[int]]:
        return fenced(self.lines)

    @property
    def code(self) -> set[int]:
        return self._fences[0]

    @cached_property
    def _commented(self) -> list[int]:
        return [n for n, line in enumerate(self.lines) if "<!--" in line and n not in self.code]

    @cached_property
    def boundaries(self) -> list[int]:
        return [n for n in self._commented if BOUNDARY.fullmatch(self.lines[n])]

    @cached_property
    def components(self) -> list[Component]:
        found, opened = [], list[tuple[int, str, str]]()
        for n in self._commented:
            if not (marker := _MARKER.fullmatch(self.lines[n])):
                continue
            name = marker[2].lower()
            if not marker[1]:
                opened.append((n, name, marker[3] or ""))
            elif opened and opened[-1][1] == name:
                start, _, attributes = opened.pop()
                found.append(_component(name, attributes, range(start + 1, n)))
            else:
                expected = (
                    f", while `{opened[-1][1]}` is open since line {opened[-1][0] + 1}" if opened else ""
                )
                raise Malformed(
                    f"Line {n + 1} closes the component `{name}`, which is not open{expected}."
                    + self._crowded(f"agent:{name}")
                )
        if opened:
            n, name, _ = opened[-1]
            is_hidden = any(f"/agent:{name}" in self.lines[each].lower() for each in self.code)
            why = ": its closing marker is inside a code fence" * is_hidden
            raise Malformed(
                f"The component `{name}`, on line {n + 1}, is never closed{why}."
                + self._crowded(f"/agent:{name}")
            )
        return sorted(found, key=lambda component: component.body.start)

    def _crowded(self, marker: str) -> str:
        pattern = re.compile(rf"(?<!`)<!--\s*{marker}(\s[^>]*)?-->", re.IGNORECASE)
        for n in self._commented:
            if pattern.search(self.lines[n]) and not _MARKER.fullmatch(self.lines[n]):
                return f" The marker on line {n + 1} needs a line to itself."
        return ""

    def component(self, name: str) -> Component | None:
        names = ("backlog", "pending") if name.lower() in ("backlog", "pending") else (name.lower(),)
        return next(
            (each for wanted in (name.lower(), *names) for each in self.components if each.name == wanted),
            None,
        )

    @cached_property
    def is_inline(self) -> bool:
        stated = self.fields.get("agent_doc_format", "").lower()
        if stated not in ("", "template", "inline", "append"):
            raise Malformed(f"Its agent_doc_format is {stated!r}, and not template or inline.")
        return stated != "template" if stated else self.component(EXCHANGE) is None and bool(self.speakers)

    @cached_property
    def speakers(self) -> list[tuple[int, str]]:
        headings = (
            (n, _SPEAKER.fullmatch(line)) for n, line in enumerate(self.lines) if line.startswith("##")
        )
        return [(n, found[1].lower()) for n, found in headings if found and n not in self.code]

    @cached_property
    def talk(self) -> Talk:
        if self.is_inline and self.components is not None:
            body = range(self.speakers[0][0] if self.speakers else self._start, len(self.lines))
            answered = max((n for n, who in self.speakers if who == "assistant"), default=-1)
            marks = [n for n, _ in self.speakers if n > answered]
            has_history = answered >= 0
        elif exchange := self.component(EXCHANGE):
            body, marks = exchange.body, [n for n in self.boundaries if n in exchange.body]
            has_history = not marks and any(self.lines[n].startswith("### Re:") for n in body)
        elif len(self.lines) == 1 and "\r" in self.lines[0]:
            raise Malformed("Its lines end with CR alone, and not with LF or CRLF.")
        else:
            raise Malformed("It has neither an `<!-- agent:exchange -->` component nor a `## User` heading.")
        return Talk(body, marks[0] + 1 if marks else body.stop if has_history else body.start, bool(marks))

    def require_closed_fences(self) -> None:
        if opened := [n for n in self._fences[1] if n in self.talk.body]:
            raise Malformed(f"The code fence on line {opened[0] + 1} is never closed.")

    def body_of(self, component: Component) -> list[str]:
        return list(self.lines[component.body.start : component.body.stop])

    def with_lines(self, place: range, lines: Sequence[str]) -> "Document":
        return Document([*self.lines[: place.start], *lines, *self.lines[place.stop :]])

    def is_mid_block(self, n: int) -> bool:
        """Whether a line put before this one would be inside code or a comment."""
        return (n in self.code and n - 1 in self.code) or n in self._uncommented[1]

    @cached_property
    def visible(self) -> list[str]:
        """Line for line, less comments, boundaries and ` (HEAD)`, which are not content."""
        return [
            line.rstrip().removesuffix(" (HEAD)") if line.startswith("###") else line.rstrip()
            for line in self._uncommented[0]
        ]

    @cached_property
    def _uncommented(self) -> tuple[list[str], set[int]]:
        """The lines less their comments, and those that begin inside one."""
        shown, continued = list(self.lines), set[int]()
        kept = {n for each in self.components for n in (each.body.start - 1, each.body.stop)}
        kept.update(n for n, _ in (self.speakers if self.is_inline else ()))
        marked = set(self._commented) - kept
        for is_prose, group in groupby(range(len(shown)), lambda n: n not in self.code and n not in kept):
            if is_prose and not marked.isdisjoint(places := list(group)):
                text = _SPAN_OR_COMMENT.sub(_unless_a_comment, "\n".join(shown[places[0] : places[-1] + 1]))
                for n, line in zip(places, text.split("\n"), strict=True):
                    shown[n] = line.removeprefix(_CONTINUED)
                    if line.startswith(_CONTINUED):
                        continued.add(n)
        return shown, continued


def _unless_a_comment(found: re.Match[str]) -> str:
    return found[0] if found[1] else (found[2] or "") + f"\n{_CONTINUED}" * found[0].count("\n")


def _component(name: str, attributes: str, body: range) -> Component:
    given = dict(re.findall(r"""(\w+)=["']?([^\s"']*)""", attributes.lower()))
    mode = (
        given.get("patch") or given.get("mode") or ("append" if name in (EXCHANGE, "findings") else "replace")
    )
    most = given.get("max_lines", "0")
    if mode not in _MODES or not re.fullmatch("[0-9]{1,9}", most):
        wrong = (
            f"the mode {mode!r}, and not {' or '.join(_MODES)}" if mode not in _MODES else f"max_lines={most}"
        )
        raise Malformed(f"The component `{name}`, on line {body.start}, has {wrong}.")
    return Component(name, mode, int(most) or None, body)
