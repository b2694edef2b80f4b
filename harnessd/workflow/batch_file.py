"""Reads a batch file: a Markdown list of tasks, as people type it. Pure.

It is more lenient than CommonMark, which would read two spaces under `1.` as a sibling, and so start a task too early.
"""

import re
from dataclasses import dataclass, field

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError

_TAB_COLUMNS = 4
# One column more is a slip, or a number that is aligned to the right.
_NESTING_COLUMNS = 2
_BOX = r"\[(?P<mark> {0,2}| ?[xX✓✔/-] ?)\](?:\s+|$|(?=[^\W\d_]))"
# With no space after it, a marker must be followed by a box or a capitalized word, which `-v` and `1.5` are not.
_MARKER = re.compile(
    r"[-*+•◦▪‣\u2013\u2014](?:\s+|$)|\d{1,9}[.)](?:\s+|$)|(?:[-•]|\d{1,9}[.)])(?=\[|[A-Z][a-z])"
)
# Not `2.x` or `3.a`, which are versions and sections.
_UNSPACED_NUMBER = re.compile(r"\d{1,3}[.)][^\W\d_]{3}")
_LETTER = re.compile(r"[a-z][.)]\s+")
_CHECKBOX = re.compile(_BOX)
_STRUCK_OUT = re.compile(r"~~[^~]+~~")
_FENCE = re.compile(r"`{3,}(?=[^`]*$)|~{3,}(?=[^~]*$)")
_HEADING = re.compile(r"#{1,6}(\s|$)")
_RULE = re.compile(r"([-*_=])(?:[ \t]*\1){2,}\s*")
_LABEL = re.compile(r".*:|\*\*[^*]+\*\*")
_FRONT_MATTER = re.compile(r"---[ \t]*\n[\w-]+:.*?\n---[ \t]*(?=\n|$)", re.DOTALL)


@dataclass(frozen=True)
class ListItem:
    """One item of the list. `parent` is the index of the item under which it is nested."""

    text: str
    line: int
    parent: int | None = None
    is_ticked: bool = False


def parse(text: str, most: int) -> list[ListItem]:
    """The items in the file's order, ticked ones included. It refuses a file with more than `most`."""
    text = user_text.without_bom(text).replace("\r\n", "\n").replace("\r", "\n")
    front_matter = _FRONT_MATTER.match(text)
    if front_matter:
        text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
    return _Reader(text.split("\n"), most).read()


@dataclass
class _Draft:
    """An item whose lines are still being gathered. `indent` is its marker's column, and `margin` its text's."""

    index: int
    line: int
    parent: int | None
    indent: int
    margin: int
    is_ticked: bool
    lines: list[str] = field(default_factory=list)

    def finish(self) -> ListItem:
        text = "\n".join(self.lines).strip()
        return ListItem(text, self.line, self.parent, self.is_ticked or not text)


class _Reader:
    """Goes through the lines once."""

    def __init__(self, lines: list[str], most: int) -> None:
        self._lines = lines
        self._most = most
        self._position = 0
        self._drafts: list[_Draft] = []
        # The latest item, after those under which it is nested.
        self._open: list[_Draft] = []
        self._follows_a_gap = False

    def read(self) -> list[ListItem]:
        while self._position < len(self._lines):
            line = self._lines[self._position]
            if line.strip():
                self._read_line(line)
            self._follows_a_gap = not line.strip()
            self._position += 1
        return [draft.finish() for draft in self._drafts]

    def _read_line(self, line: str) -> None:
        indent = _indent_of(line)
        content = line.strip()
        is_inside = bool(self._open) and indent > self._open[0].indent
        if content.startswith("<!--"):
            self._skip_comment()
        elif _RULE.fullmatch(content) or _HEADING.match(content):
            self._add_to(self._owner_by_indent(indent), line)
        elif _MARKER.match(content) or _CHECKBOX.match(content) or (is_inside and _LETTER.match(content)):
            self._begin_item(indent, content)
        else:
            if _UNSPACED_NUMBER.match(content):
                raise HarnessError(
                    ErrorCode.INVALID_PARAMS,
                    f"Line {self._position + 1} looks like an item, but has no space after its number.",
                    "Add one.",
                )
            owner = self._owner_of_text(indent, content)
            self._add_to(owner, line)
            self._read_code(owner, content)

    def _begin_item(self, indent: int, content: str) -> None:
        if len(self._drafts) >= self._most:
            raise HarnessError(
                ErrorCode.TOO_LARGE,
                f"The list has more than {self._most:,} items, ticked ones included.",
                "Split it into several files.",
            )
        marker = _MARKER.match(content) or _LETTER.match(content)
        text = content[marker.end() :] if marker else content
        margin = len((" " * indent + content.removesuffix(text)).expandtabs(_TAB_COLUMNS))
        is_ticked = False
        box = _CHECKBOX.match(text)
        if box:
            is_ticked = bool(box["mark"].strip())
            text = text[box.end() :]
        if _STRUCK_OUT.fullmatch(text):
            is_ticked = True
            text = text.strip("~")
        while self._open and indent < self._open[-1].indent + _NESTING_COLUMNS:
            self._open.pop()
        parent = self._open[-1].index if self._open else None
        draft = _Draft(len(self._drafts), self._position + 1, parent, indent, margin, is_ticked, [text])
        self._drafts.append(draft)
        self._open.append(draft)
        self._read_code(draft, text)

    def _owner_by_indent(self, indent: int) -> _Draft | None:
        """The innermost item under which a line is indented. Those that it has left are closed."""
        while self._open and indent <= self._open[-1].indent:
            self._open.pop()
        return self._open[-1] if self._open else None

    def _owner_of_text(self, indent: int, content: str) -> _Draft | None:
        """The item that a line of text or code belongs to, or None for the prose between lists."""
        if not self._open:
            return None
        latest = self._open[-1]
        if _FENCE.match(content) and latest.lines[-1].endswith(":"):
            return latest
        is_at_the_edge = indent <= self._open[0].indent
        if self._follows_a_gap or (is_at_the_edge and self._is_a_title(content)):
            return self._owner_by_indent(indent)
        return latest

    def _is_a_title(self, content: str) -> bool:
        """Whether the present line names the list that follows, as `Later:` does."""
        following = "".join(self._lines[self._position + 1 : self._position + 2]).strip()
        if following.startswith("===") and _RULE.fullmatch(following):
            return True
        return bool(_LABEL.fullmatch(content) and _MARKER.match(following))

    def _add_to(self, owner: _Draft | None, line: str) -> None:
        if owner is None:
            return
        if self._follows_a_gap:
            owner.lines.append("")
        owner.lines.append(_dedented(line, owner.margin).rstrip())

    def _read_code(self, owner: _Draft | None, content: str) -> None:
        """If the present line opens a block of code, take all of that. Nothing in it is an item."""
        fence = _FENCE.match(content)
        if not fence:
            return
        margin = min(_indent_of(self._lines[self._position]), owner.margin) if owner else 0
        if owner and owner.line == self._position + 1:
            margin = owner.margin
        for position in range(self._position + 1, len(self._lines)):
            line = self._lines[position]
            if owner:
                owner.lines.append(_dedented(line, margin))
            if line.strip().startswith(fence[0]) and not line.strip().strip(fence[0][0]):
                self._position = position
                return
        raise self._never_closed("block of code", fence[0])

    def _skip_comment(self) -> None:
        for position in range(self._position, len(self._lines)):
            if "-->" in self._lines[position]:
                self._position = position
                return
        raise self._never_closed("comment", "-->")

    def _never_closed(self, what: str, closing: str) -> HarnessError:
        return HarnessError(
            ErrorCode.INVALID_PARAMS,
            f"The {what} that begins on line {self._position + 1} is never closed, and would hide what follows.",
            f"End it with {closing} on a line of its own.",
        )


def _indent_of(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(_TAB_COLUMNS))


def _dedented(line: str, columns: int) -> str:
    """A line less that many columns of its indentation. Tabs beyond those stay, as a Makefile needs."""
    column = 0
    for position, character in enumerate(line):
        if column >= columns or not character.isspace():
            return line[position:]
        column += _TAB_COLUMNS - column % _TAB_COLUMNS if character == "\t" else 1
    return ""
