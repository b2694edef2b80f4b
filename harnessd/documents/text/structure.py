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
    """A document or a response cannot be used as it is. The message is a sentence that names the cause."""


class Component(NamedTuple):
    """A named part of a document, between `<!-- agent:NAME -->` and its closing marker. `body` leaves those out."""

    name: str
    mode: str
    max_lines: int | None
    body: range


class ConversationSpan(NamedTuple):
    """Where the conversation is. New prompts begin at `new_from`, after any boundary or `## User`."""

    body: range
    new_from: int
    has_boundary: bool

    @property
    def history(self) -> range:
        """The lines that have been answered: those above the boundary."""
        if self.has_boundary:
            return range(self.body.start, self.new_from - 1)
        return range(self.body.start, self.new_from)


def fenced(lines: Sequence[str]) -> tuple[set[int], list[int]]:
    """Find the numbers of the lines in fenced blocks, and of the fences that are never closed, which are only text."""
    fences = []
    for number, line in enumerate(lines):
        if "```" in line or "~~~" in line:
            match = _FENCE.fullmatch(line)
            if match:
                fences.append(_Fence(number, match[1], match[2].strip()))
    code: set[int] = set()
    unclosed = []
    # If a fence is never closed, nor is any longer one after it. Knowing that keeps this from being quadratic.
    shortest_unclosed = {"`": 10**9, "~": 10**9}
    index = 0
    while index < len(fences):
        opening = fences[index]
        kind = opening.marks[0]
        closing = None
        if len(opening.marks) < shortest_unclosed[kind]:
            closing = _find_closing(fences, index)
        if closing is None:
            unclosed.append(opening.line)
            shortest_unclosed[kind] = min(len(opening.marks), shortest_unclosed[kind])
            index += 1
        else:
            code.update(range(opening.line, fences[closing].line + 1))
            index = closing + 1
    return code, unclosed


class _Fence(NamedTuple):
    """A line that may open or close a block of code."""

    line: int
    marks: str  # the backticks or tildes
    info: str  # what follows them


def _find_closing(fences: Sequence[_Fence], opening: int) -> int | None:
    for index in range(opening + 1, len(fences)):
        if fences[index].marks.startswith(fences[opening].marks) and not fences[index].info:
            return index
    return None


@dataclass(frozen=True)
class Document:
    """A document's lines, and what is parsed from them on demand. `components` and `conversation` raise Malformed."""

    lines: Sequence[str]

    @cached_property
    def _start(self) -> int:
        """The number of the first line after the frontmatter."""
        filled = [(n, line.rstrip()) for n, line in enumerate(self.lines[:500]) if line.strip()]
        if filled and filled[0][1] == "---":
            for n, text in filled[1:]:
                if text in ("---", "..."):
                    return n + 1
        return 0

    @cached_property
    def fields(self) -> dict[str, str]:
        """The frontmatter's plain keys and values."""
        fields = {}
        for line in self.lines[: self._start]:
            match = _KEY.match(line)
            if match and match[2].strip() not in ("null", "~"):
                fields[match[1].lower()] = match[2].strip()
        return fields

    @cached_property
    def _fences(self) -> tuple[set[int], list[int]]:
        return fenced(self.lines)

    @property
    def code(self) -> set[int]:
        """The numbers of the lines in fenced blocks."""
        return self._fences[0]

    @cached_property
    def _commented(self) -> list[int]:
        return [n for n, line in enumerate(self.lines) if "<!--" in line and n not in self.code]

    @cached_property
    def boundaries(self) -> list[int]:
        """The numbers of the boundary lines, each of which marks the end of what has been answered."""
        return [n for n in self._commented if BOUNDARY.fullmatch(self.lines[n])]

    @cached_property
    def components(self) -> list[Component]:
        """The components, in the order in which they open. They may be nested."""
        found = []
        opened: list[tuple[int, str, str]] = []  # the line, name and attributes of each
        for n in self._commented:
            marker = _MARKER.fullmatch(self.lines[n])
            if not marker:
                continue
            name = marker[2].lower()
            if not marker[1]:
                opened.append((n, name, marker[3] or ""))
            elif opened and opened[-1][1] == name:
                start, _, attributes = opened.pop()
                found.append(_component(name, attributes, range(start + 1, n)))
            else:
                message = f"Line {n + 1} closes the component `{name}`, which is not open"
                if opened:
                    start, open_name, _ = opened[-1]
                    message += f", while `{open_name}` is open since line {start + 1}"
                raise Malformed(f"{message}.{self._hint_if_not_alone(f'agent:{name}')}")
        if opened:
            n, name, _ = opened[-1]
            message = f"The component `{name}`, on line {n + 1}, is never closed"
            if any(f"/agent:{name}" in self.lines[number].lower() for number in self.code):
                message += ": its closing marker is inside a code fence"
            raise Malformed(f"{message}.{self._hint_if_not_alone(f'/agent:{name}')}")
        return sorted(found, key=lambda component: component.body.start)

    def _hint_if_not_alone(self, marker: str) -> str:
        pattern = re.compile(rf"(?<!`)<!--\s*{marker}(\s[^>]*)?-->", re.IGNORECASE)
        for n in self._commented:
            if pattern.search(self.lines[n]) and not _MARKER.fullmatch(self.lines[n]):
                return f" The marker on line {n + 1} needs a line to itself."
        return ""

    def component(self, name: str) -> Component | None:
        """Find a component by its name. `backlog` and `pending` stand in for each other."""
        names = [name.lower()]
        if names[0] in ("backlog", "pending"):
            names += ["backlog", "pending"]
        for wanted in names:
            for component in self.components:
                if component.name == wanted:
                    return component
        return None

    @cached_property
    def is_inline(self) -> bool:
        """Whether the conversation is under `## User` and `## Assistant` headings, and not in a component."""
        stated = self.fields.get("agent_doc_format", "").lower()
        if stated not in ("", "template", "inline", "append"):
            raise Malformed(f"Its agent_doc_format is {stated!r}, and not template or inline.")
        if stated:
            return stated != "template"
        return self.component(EXCHANGE) is None and bool(self.speakers)

    @cached_property
    def speakers(self) -> list[tuple[int, str]]:
        """The line number and the speaker of each `## User` and `## Assistant` heading."""
        headings = (
            (n, _SPEAKER.fullmatch(line)) for n, line in enumerate(self.lines) if line.startswith("##")
        )
        return [(n, found[1].lower()) for n, found in headings if found and n not in self.code]

    @cached_property
    def conversation(self) -> ConversationSpan:
        """Locate the conversation. Without a boundary, all of it is new, unless it holds an answer."""
        is_inline = self.is_inline
        exchange = self.component(EXCHANGE)
        if is_inline:
            start = self.speakers[0][0] if self.speakers else self._start
            body = range(start, len(self.lines))
            last_answer = max((n for n, who in self.speakers if who == "assistant"), default=-1)
            marks = [n for n, _ in self.speakers if n > last_answer]
            has_history = last_answer >= 0
        elif exchange:
            body = exchange.body
            marks = [n for n in self.boundaries if n in body]
            has_history = not marks and any(self.lines[n].startswith("### Re:") for n in body)
        elif len(self.lines) == 1 and "\r" in self.lines[0]:
            raise Malformed("Its lines end with CR alone, and not with LF or CRLF.")
        else:
            raise Malformed("It has neither an `<!-- agent:exchange -->` component nor a `## User` heading.")
        if marks:
            return ConversationSpan(body, marks[0] + 1, has_boundary=True)
        if has_history:
            return ConversationSpan(body, body.stop, has_boundary=False)
        return ConversationSpan(body, body.start, has_boundary=False)

    def require_closed_fences(self) -> None:
        _, unclosed = self._fences
        for n in unclosed:
            if n in self.conversation.body:
                raise Malformed(f"The code fence on line {n + 1} is never closed.")

    def body_of(self, component: Component) -> list[str]:
        return list(self.lines[component.body.start : component.body.stop])

    def with_lines(self, place: range, lines: Sequence[str]) -> "Document":
        return Document([*self.lines[: place.start], *lines, *self.lines[place.stop :]])

    def is_mid_block(self, n: int) -> bool:
        """Whether a line put before this one would be inside code or a comment."""
        if n in self.code and n - 1 in self.code:
            return True
        _, inside_comment = self._uncommented
        return n in inside_comment

    @cached_property
    def visible(self) -> list[str]:
        """Line for line, less comments, boundaries and ` (HEAD)`, which are not content."""
        uncommented, _ = self._uncommented
        return [_without_head_mark(line.rstrip()) for line in uncommented]

    @cached_property
    def _uncommented(self) -> tuple[list[str], set[int]]:
        """The lines less their comments, and the numbers of those that begin inside one."""
        shown = list(self.lines)
        continued = set()
        # Markers and headings stay, and no comment reaches across one.
        kept = {n for component in self.components for n in (component.body.start - 1, component.body.stop)}
        if self.is_inline:
            kept.update(n for n, _ in self.speakers)
        commented = set(self._commented) - kept
        for is_prose, group in groupby(range(len(shown)), lambda n: n not in self.code and n not in kept):
            numbers = list(group)
            if not is_prose or commented.isdisjoint(numbers):
                continue
            text = _SPAN_OR_COMMENT.sub(_blank_if_comment, "\n".join(shown[numbers[0] : numbers[-1] + 1]))
            for n, line in zip(numbers, text.split("\n"), strict=True):
                shown[n] = line.removeprefix(_CONTINUED)
                if line.startswith(_CONTINUED):
                    continued.add(n)
        return shown, continued


def _without_head_mark(line: str) -> str:
    if line.startswith("###"):
        return line.removesuffix(" (HEAD)")
    return line


def _blank_if_comment(found: re.Match[str]) -> str:
    """Keep a code span. Of a comment, keep only its indent and its line breaks."""
    if found[1]:
        return found[0]
    return (found[2] or "") + f"\n{_CONTINUED}" * found[0].count("\n")


def _component(name: str, attributes: str, body: range) -> Component:
    given = dict(re.findall(r"""(\w+)=["']?([^\s"']*)""", attributes.lower()))
    default_mode = "append" if name in (EXCHANGE, "findings") else "replace"
    mode = given.get("patch") or given.get("mode") or default_mode
    max_lines = given.get("max_lines", "0")
    subject = f"The component `{name}`, on line {body.start},"
    if mode not in _MODES:
        raise Malformed(f"{subject} has the mode {mode!r}, and not {' or '.join(_MODES)}.")
    if not re.fullmatch("[0-9]{1,9}", max_lines):
        raise Malformed(f"{subject} has max_lines={max_lines}.")
    return Component(name, mode, int(max_lines) or None, body)
