"""Reads an injection without knowing its markup: where a needle is, and what its bytes are spent on."""

import re
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from benchmarks.figures import Figure

_SHINGLE_CHARS = 10
_TAG = re.compile(r"</?harness[^>]*>")
# A line that holds no statement, and so introduces the next: one opening tag, a label in brackets, or a heading.
_LABEL = re.compile(r"<[^/<>][^<>]*>|\[[^\[\]]*\]|.*:")


def find_first(text: str, needles: list[str]) -> int | None:
    """Return the position of the first of these needles in the text, if any is there."""
    return min((text.index(needle) for needle in needles if needle in text), default=None)


def find_unmarked(text: str, needles: list[str], marks: tuple[str, ...] = ("replaced",)) -> int | None:
    """Return the first position at which one of these needles stands without any of these marks."""
    positions = (match.start() for needle in needles for match in re.finditer(re.escape(needle), text))
    return min((position for position in positions if not is_marked(text, position, marks)), default=None)


def is_marked(text: str, position: int, marks: tuple[str, ...]) -> bool:
    """Say whether one of these marks is in the tag or label that introduces the text at this position."""
    since_last_item = re.split(r"</[\w-]+>", text[:position])[-1]
    *above, label = since_last_item.split("\n")
    if above and _LABEL.fullmatch(above[-1].strip()):
        label += above[-1]
    return any(mark in label.lower() for mark in marks)


def share(measure: str, outcomes: list[bool], **target: float) -> Figure:
    """Make a figure of the percentage of outcomes that are true."""
    value = 100 * sum(outcomes) / max(len(outcomes), 1)
    return Figure(measure, value, "%", f"{sum(outcomes)} of {len(outcomes)}", **target)


class StoredText:
    """All that a project has stored. What an injection holds besides is markup."""

    def __init__(self, prose: Iterable[str], tool_lines: Iterable[str]) -> None:
        self.prose = {shingle for text in prose for shingle in _shingles(text)}
        self.tools = {shingle for text in tool_lines for shingle in _shingles(text)}


@dataclass
class Spending:
    """What the bytes of injections went on."""

    sizes: list[int] = field(default_factory=list)
    prose_bytes: int = 0
    tool_bytes: int = 0
    has_tool_line: list[bool] = field(default_factory=list)

    def add(self, injection: str, stored: StoredText) -> None:
        """Count an injection. Each line goes to the kind of stored text that covers more of it."""
        if not injection:
            return
        self.sizes.append(len(injection.encode()))
        tool_bytes = 0
        for line in _TAG.sub("", injection).splitlines():
            as_prose, as_tool = _covered_bytes(line, stored.prose), _covered_bytes(line, stored.tools)
            if as_tool > as_prose:
                tool_bytes += as_tool
            else:
                self.prose_bytes += as_prose
        self.tool_bytes += tool_bytes
        self.has_tool_line.append(tool_bytes > 0)

    def figures(self) -> Iterator[Figure]:
        if not self.sizes:
            return
        content = self.prose_bytes + self.tool_bytes
        detail = f"median {statistics.median(self.sizes):.0f} bytes, most {max(self.sizes)}"
        yield Figure("Mean size of an injection", statistics.mean(self.sizes) / 1000, " kB", detail)
        yield Figure("Markup, of the injected bytes", 100 * (1 - content / sum(self.sizes)), "%")
        yield Figure("Tool lines, of the other bytes", 100 * self.tool_bytes / max(content, 1), "%")
        yield share("Injections with a tool line", self.has_tool_line)


def _shingles(text: str) -> Iterator[str]:
    for start in range(len(text) - _SHINGLE_CHARS + 1):
        yield text[start : start + _SHINGLE_CHARS]


def _covered_bytes(line: str, shingles: set[str]) -> int:
    covered = set()
    for start, shingle in enumerate(_shingles(line)):
        if shingle in shingles:
            covered.update(range(start, start + _SHINGLE_CHARS))
    return sum(len(line[position].encode()) for position in covered)
