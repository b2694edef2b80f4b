"""Cuts a text into parts small enough to rank and to quote. Pure. Each part is an exact slice of the text."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

from harnessd.memory import file_roles
from harnessd.syntax import definitions
from harnessd.syntax.definitions import Definition

MAX_PART_CHARS = 1500
# A definition of this size gets a part to itself.
_ENOUGH_CHARS = 500
_MAX_DEPTH = 8

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MODIFIERS = (
    r"(?:(?:export|default|pub(?:\([\w ]+\))?|public|private|protected|internal|static|abstract|final|async"
    r"|unsafe|open|data|sealed|declare|local)[ \t]+){0,5}"
)
_KEYWORDS = r"def|class|fn|fun|func|function\*?|struct|enum|trait|interface|impl|module|object|record|type"
_KINDS_BY_KEYWORD: dict[str | None, str] = {
    None: "variable",
    **dict.fromkeys(("def", "fn", "fun", "func", "function", "function*"), "function"),
    **{keyword: keyword for keyword in ("class", "struct", "enum", "trait", "interface", "impl", "module")},
}
_DEFINITION = re.compile(
    rf"^[ \t]*{_MODIFIERS}(?P<keyword>{_KEYWORDS})[ \t]+(?:\([^)\n]{{0,80}}\)[ \t]*)?(?P<name>\w+)"
    rf"|^{_MODIFIERS}(?:(?:const|let|var)[ \t]+)?(?P<variable>\w+)(?::[^=\n]{{1,80}})?[ \t]*=(?!=)",
    re.MULTILINE,
)
# A comment or a decorator, which belongs to the line after it.
_LEADS_IN = re.compile(r"@|#|//|/\*|\*|--|;;")
# A line that continues or closes the statement before it.
_CARRIES_ON = re.compile(r"[)\]}{]|(?:else|elif|except|finally|catch|end)\b")
_HEADING = re.compile(r"(#{1,6}) +\S")
_UNDERLINE = re.compile(r"([=~^-])\1{2,}\s*$")

# A cut of a smaller depth is preferred. In prose, headings have the depths 1 to 6; in code, a definition has
# the number of those around it.
_DEEPEST_HEADING = 6
_PARAGRAPH_DEPTH = 7
_FENCED_PARAGRAPH_DEPTH = 8
_STATEMENT_DEPTH = 1000
# Of two statements with one indent, a cut before the one that follows a blank line is preferred.
_BLANK_LINE_GAIN = 1


class TextPart(NamedTuple):
    """A slice of a text. Its lines count from 1."""

    text: str
    start_line: int
    end_line: int
    within: str = ""  # the definitions or headings around it
    defines: Sequence[Definition] = ()  # those whose names are in it


def defined_in(text: str) -> list[str]:
    """List the names of the functions, types and top-level variables that some code defines."""
    return [name or variable for _, name, variable in _DEFINITION.findall(text)]


def end_of_definition(lines: Sequence[str], start: int) -> int:
    """Return the number, from 1, of the last line of the definition at the index `start`, going by indentation."""
    indent = len(lines[start]) - len(lines[start].lstrip())
    last = start
    for index in range(start + 1, len(lines)):
        code = lines[index].lstrip()
        if not code:
            continue
        depth = len(lines[index]) - len(code)
        if depth < indent or (depth == indent and not _CARRIES_ON.match(code)):
            break
        last = index
    return last + 1


def definitions_in(path: str, text: str) -> list[Definition]:
    """List what a file defines: by its syntax tree or, where there is no grammar, by keywords and indentation."""
    parsed = definitions.in_file(path, text)
    if parsed is not None:
        return parsed
    if file_roles.is_prose(path):
        return []
    lines = _LINE.findall(text)
    found = []
    around: list[Definition] = []
    for index, line in enumerate(lines):
        match = _DEFINITION.match(line[:300])
        if not match:
            continue
        around = [outer for outer in around if outer.end_line > index]
        if len(around) == _MAX_DEPTH:
            continue
        start = index
        while start and _LEADS_IN.match(lines[start - 1].lstrip()):
            start -= 1
        kind = _KINDS_BY_KEYWORD.get(match["keyword"], "type")
        within = tuple(outer.name for outer in around)
        name = match["name"] or match["variable"]
        found.append(Definition(name, kind, index + 1, start + 1, end_of_definition(lines, index), within))
        around.append(found[-1])
    return found


def of_message(text: str) -> list[TextPart]:
    if len(text) <= MAX_PART_CHARS:
        return [TextPart(text, 1, text.count("\n") + 1)]
    return list(_Cutter(text, None).parts())


def of_file(path: str, text: str) -> list[TextPart]:
    if file_roles.is_prose(path):
        return list(_Cutter(text, None).parts())
    return list(_Cutter(text, definitions_in(path, text)).parts())


class _Cutter:
    """Cuts where the structure is shallowest, joins small neighbours, and goes deeper only into what is too big."""

    def __init__(self, text: str, defined: Sequence[Definition] | None) -> None:
        """`defined` is what the text defines, or None for prose."""
        lines: list[str] = _LINE.findall(text)
        self._lines = lines
        self._is_prose = defined is None
        self._defined = sorted(defined or (), key=_line_of_name)
        # The outermost definition that starts at each index of a line.
        self._starts = {each.start_line - 1: each for each in reversed(defined or ())}
        # For each line, the names of the definitions that it is in.
        self._owners: list[tuple[str, ...]] = [()] * len(lines)
        for each in defined or ():
            span = range(each.start_line - 1, min(each.end_line, len(lines)))
            self._owners[span.start : span.stop] = [(*each.within, each.name)] * len(span)
        # CRLF counts as one character, so that it moves no cut.
        self._offsets = [0, *accumulate(len(line) - line.count("\r\n") for line in lines)]
        self._depths = list(_depths_in_prose(lines) if self._is_prose else _depths_in_code(lines))
        for index, each in self._starts.items():
            if index < len(lines):
                self._depths[index] = len(each.within)

    def parts(self) -> Iterator[TextPart]:
        return self._cut(0, len(self._lines), ())

    def _size(self, start: int, end: int) -> int:
        return self._offsets[end] - self._offsets[start]

    def _cut(self, start: int, end: int, within: tuple[str, ...], level: int = 0) -> Iterator[TextPart]:
        """Cut the lines from `start` up to `end` into parts."""
        if self._size(start, end) <= MAX_PART_CHARS or end - start == 1:
            yield from self._emit(start, end, within)
            return
        # The sections from `gathered_from` up to the present one are small, and have not been emitted yet.
        gathered_from = start
        for begin, stop in pairwise([start, *self._find_cuts(start, end, level), end]):
            starts_a_part = (
                self._depths[begin] is not None
                and self._size(gathered_from, begin) >= _ENOUGH_CHARS
                and self._name(begin)
            )
            if starts_a_part or self._size(gathered_from, stop) > MAX_PART_CHARS:
                yield from self._emit(gathered_from, begin, within)
                gathered_from = begin
            if self._size(begin, stop) > MAX_PART_CHARS:
                name = self._name(begin)
                inner = (*within, name) if name and name not in within else within
                yield from self._cut(begin, stop, inner, level + 1)
                gathered_from = stop
        yield from self._emit(gathered_from, end, within)

    def _find_cuts(self, start: int, end: int, level: int) -> Sequence[int]:
        """Return the lines before which the shallowest cuts lie. Where there is no structure, that is every line."""
        inner_lines = range(start + 1, end)
        depths = [depth for depth in self._depths[start + 1 : end] if depth is not None]
        if not depths or level >= _MAX_DEPTH:
            return inner_lines
        shallowest = min(depths)
        return [line for line in inner_lines if self._depths[line] == shallowest]

    def _name(self, start: int) -> str:
        """Return the name of the definition or section that starts here, or "" if none does."""
        if self._is_prose:
            depth = self._depths[start]
            if depth is None or depth > _DEEPEST_HEADING:
                return ""
            return self._lines[start].strip("# \r\n")[:80]
        return self._starts[start].name if start in self._starts else ""

    def _emit(self, start: int, end: int, within: tuple[str, ...]) -> Iterator[TextPart]:
        """Yield some lines as one part, less the blank ones around them. One overlong line makes several."""
        filled = [at for at in range(start, end) if not self._lines[at].isspace()]
        if filled:
            text = "".join(self._lines[filled[0] : filled[-1] + 1])
            if not self._is_prose:
                within = _shared_start(self._owners[filled[0]], self._owners[filled[-1]])
            first = bisect_left(self._defined, start + 1, key=_line_of_name)
            defines = self._defined[first : bisect_right(self._defined, end, key=_line_of_name)]
            for piece in _split_line(text) if len(filled) == 1 else [text]:
                own = [each for each in defines if each.bare_name in piece]
                yield TextPart(piece, filled[0] + 1, filled[-1] + 1, " > ".join(within), own)


def _shared_start(one: Sequence[str], other: Sequence[str]) -> tuple[str, ...]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return tuple(name for name, _ in pairs)


def _line_of_name(definition: Definition) -> int:
    return definition.line


def _split_line(line: str) -> Iterator[str]:
    """Cut a line that is too long, between sentences or words where it has them."""
    start = 0
    while len(line) - start > MAX_PART_CHARS + 2:
        end = _find_break(line, start + MAX_PART_CHARS // 2, start + MAX_PART_CHARS)
        yield line[start:end]
        start = end
    yield line[start:]


def _find_break(line: str, earliest: int, latest: int) -> int:
    for separator in (". ", "。", " ", ","):
        offset = line.rfind(separator, earliest, latest)
        if offset >= 0:
            return offset + len(separator)
    return latest


def _depths_in_code(lines: Sequence[str]) -> Iterator[int | None]:
    """Yield, for each line, the depth of a cut before it as a statement, or None where there must be none.

    Comments and decorators stay with what they lead to.
    """
    previous = ""
    for line in lines:
        code = line.lstrip()
        indent = len(line) - len(code)
        if not code or _CARRIES_ON.match(code) or _LEADS_IN.match(previous):
            yield None
        elif not previous:
            yield _STATEMENT_DEPTH - _BLANK_LINE_GAIN + indent
        else:
            yield _STATEMENT_DEPTH + indent
        previous = code


def _depths_in_prose(lines: Sequence[str]) -> Iterator[int | None]:
    """Yield, for each line, the depth of a cut before it. Only a heading or a paragraph's start has one."""
    is_fenced = False
    for previous, line, following in zip(["\n", *lines], lines, [*lines[1:], ""], strict=False):
        heading = _HEADING.match(line)
        underline = _UNDERLINE.match(following)
        if heading and not is_fenced:
            yield len(heading[1])
        elif line.isspace() or not previous.isspace():
            yield None
        elif is_fenced:
            yield _FENCED_PARAGRAPH_DEPTH
        elif underline:
            yield 1 + "=-~^".index(underline[1])
        else:
            yield _PARAGRAPH_DEPTH
        if line.lstrip().startswith("```"):
            is_fenced = not is_fenced
