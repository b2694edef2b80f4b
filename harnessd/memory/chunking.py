"""Cuts a text into parts small enough to rank and to quote. Pure. Each part is an exact slice of the text."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

MAX_PART_CHARS = 1500
# A definition of this size gets a part to itself.
_ENOUGH_CHARS = 500
_MAX_DEPTH = 8
_PROSE = (".md", ".markdown", ".mdx", ".rst", ".txt", ".adoc", ".org")

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MODIFIERS = (
    r"(?:(?:export|default|pub(?:\([\w ]+\))?|public|private|protected|internal|static|abstract|final|async"
    r"|unsafe|open|data|sealed|declare|local)[ \t]+){0,5}"
)
_KEYWORDS = r"def|class|fn|fun|func|function\*?|struct|enum|trait|interface|impl|module|object|record|type"
_DEFINITION = re.compile(
    rf"^[ \t]*{_MODIFIERS}(?:{_KEYWORDS})[ \t]+(?:\([^)\n]{{0,80}}\)[ \t]*)?(\w+)"
    rf"|^{_MODIFIERS}(?:(?:const|let|var)[ \t]+)?(\w+)(?::[^=\n]{{1,80}})?[ \t]*=(?!=)",
    re.MULTILINE,
)
_LEADS_IN = re.compile(r"@|#|//|/\*|\*|--|;;")
_CARRIES_ON = re.compile(r"[)\]}{]|(?:else|elif|except|finally|catch|end)\b")
_HEADING = re.compile(r"(#{1,6}) +\S")
_UNDERLINE = re.compile(r"([=~^-])\1{2,}\s*$")


class TextPart(NamedTuple):
    """Lines count from 1. `within` names the definitions or headings around it."""

    text: str
    start_line: int
    end_line: int
    within: str = ""


def defined_in(text: str) -> list[str]:
    return [name or variable for name, variable in _DEFINITION.findall(text)]


def of_message(text: str) -> list[TextPart]:
    return (
        [TextPart(text, 1, text.count("\n") + 1)]
        if len(text) <= MAX_PART_CHARS
        else list(_Cutter(text, is_prose=True).parts())
    )


def of_file(path: str, text: str) -> list[TextPart]:
    return list(_Cutter(text, is_prose=path.lower().endswith(_PROSE)).parts())


class _Cutter:
    """Cuts where the structure is shallowest, joins small neighbours, and goes deeper only into what is too big."""

    def __init__(self, text: str, *, is_prose: bool) -> None:
        self._lines = lines = _LINE.findall(text)
        self._is_prose = is_prose
        # CRLF counts as one character, so that it moves no cut.
        self._offsets = [0, *accumulate(len(line) - line.endswith("\r\n") for line in lines)]
        self._depths = list(_depths_in_prose(lines) if is_prose else _depths_in_code(lines))

    def parts(self) -> Iterator[TextPart]:
        return self._cut(0, len(self._lines), ())

    def _size(self, start: int, end: int) -> int:
        return self._offsets[end] - self._offsets[start]

    def _cut(self, start: int, end: int, within: tuple[str, ...], level: int = 0) -> Iterator[TextPart]:
        if self._size(start, end) <= MAX_PART_CHARS or end - start == 1:
            yield from self._emit(start, end, within)
            return
        depths = {at: depth for at in range(start + 1, end) if (depth := self._depths[at]) is not None}
        shallowest = min(depths.values(), default=0)
        cuts: Sequence[int] = [at for at, depth in depths.items() if depth == shallowest]
        if not cuts or level >= _MAX_DEPTH:
            cuts = range(start + 1, end)
        first = start
        for begin, stop in pairwise([start, *cuts, end]):
            is_own = (
                self._depths[begin] is not None
                and self._size(first, begin) >= _ENOUGH_CHARS
                and self._name(begin, stop)
            )
            if is_own or self._size(first, stop) > MAX_PART_CHARS:
                yield from self._emit(first, begin, within)
                first = begin
            if self._size(begin, stop) > MAX_PART_CHARS:
                name = self._name(begin, stop)
                yield from self._cut(
                    begin, stop, (*within, name) if name and name not in within else within, level + 1
                )
                first = stop
        yield from self._emit(first, end, within)

    def _name(self, start: int, end: int) -> str:
        """Of the definition or section that starts here."""
        if self._is_prose:
            depth = self._depths[start]
            return self._lines[start].strip("# \r\n")[:80] if depth is not None and depth <= 6 else ""
        head = (
            line for line in self._lines[start:end] if line.strip() and not _LEADS_IN.match(line.lstrip())
        )
        found = _DEFINITION.match(next(head, "")[:300])
        return (found[1] or "") if found else ""

    def _emit(self, start: int, end: int, within: tuple[str, ...]) -> Iterator[TextPart]:
        filled = [at for at in range(start, end) if not self._lines[at].isspace()]
        if filled:
            text = "".join(self._lines[filled[0] : filled[-1] + 1])
            for piece in _pieces(text) if len(filled) == 1 else [text]:
                yield TextPart(piece, filled[0] + 1, filled[-1] + 1, " > ".join(within))


def _pieces(line: str) -> Iterator[str]:
    """One line that is too long, cut between sentences or words where it has them."""
    start = 0
    while len(line) - start > MAX_PART_CHARS + 2:
        window = (start + MAX_PART_CHARS // 2, start + MAX_PART_CHARS)
        end = next(
            (at + len(mark) for mark in (". ", "。", " ", ",") if (at := line.rfind(mark, *window)) >= 0),
            window[1],
        )
        yield line[start:end]
        start = end
    yield line[start:]


def _depths_in_code(lines: Sequence[str]) -> Iterator[int | None]:
    """For each line, how deep a cut before it would be. Comments and decorators stay with what they lead to."""
    previous = ""
    for line in lines:
        code = line.lstrip()
        indent = len(line) - len(code)
        if not code or _CARRIES_ON.match(code) or _LEADS_IN.match(previous):
            yield None
        elif not previous or _DEFINITION.match(line[:300]):
            yield indent
        else:
            yield 1000 + indent
        previous = code


def _depths_in_prose(lines: Sequence[str]) -> Iterator[int | None]:
    is_fenced = False
    for previous, line, following in zip(["\n", *lines], lines, [*lines[1:], ""], strict=False):
        if not is_fenced and (heading := _HEADING.match(line)):
            yield len(heading[1])
        elif line.isspace() or not previous.isspace():
            yield None
        elif not is_fenced and (underline := _UNDERLINE.match(following)):
            yield 1 + "=-~^".index(underline[1])
        else:
            yield 8 if is_fenced else 7
        is_fenced ^= line.lstrip().startswith("```")
