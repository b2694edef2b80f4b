"""Finds the places in a checkout that a failure names, so that an editor can go there."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from harness_protocol.projects import Location
from harnessd.execution import excerpts
from harnessd.execution.junit import TestResult

MAX_LOCATIONS = 20
MAX_MESSAGE_CHARS = 200
_MAX_PER_TEST = 3
_MAX_TESTS = 1000
_END_CHARS = 50_000
_MAX_GO_PACKAGES = 20
_NEARBY_LINES = 60
_INSTALLED = frozenset(["node_modules", "site-packages", ".venv", ".git"])

_LINE = r"(?P<line>[1-9]\d{0,8})(?!\d)"
_PYTHON_FRAME = re.compile(rf'^(?:E)?\s*File "(?P<path>[^"]+)", line {_LINE}')
_PYTEST_FRAME = re.compile(rf"^(?P<path>\S[^:]*\.py):{_LINE}:(?: (?P<rest>in \S+|[\w.]+))? ?$")
_NODE_FRAME = re.compile(rf"^\s*(?:at|\u276f) (?:[^(]*\(|async |\S+ (?=\S+$))?(?P<path>[^:()]+):{_LINE}:\d+")
_TAP_FRAME = re.compile(rf"^\s+[^\s:(][^:(]* \((?P<path>[^:()]+):{_LINE}:\d+\)$")
_RUSTC_ARROW = re.compile(rf"^\s*--> (?P<path>[^:]+):{_LINE}")
_RUST_PANIC = re.compile(rf"panicked at (?:'(?P<rest>.*)', )?(?P<path>[^:]+):{_LINE}")
_GO_FRAME = re.compile(rf"^\t(?P<path>[^:]+\.go):{_LINE}(?: \+0x\w+)?$")
_TSC = re.compile(rf"^(?P<path>[^:()]+)\({_LINE},\d+\): (?P<rest>.*)")
_PLAIN = re.compile(rf"^\s*(?P<path>[^\s:][^:]*):{_LINE}(?::\d+)?(?:(?::| -)\s*(?P<rest>.*))?$")

_PYTHON_ERROR = re.compile(r"^(?:E\s+)?([A-Za-z_][\w.]*(?::.*)?)$")
_PYTEST_ERROR = re.compile(r"^E   (\S.*)|^E\s+((?:assert|[\w.]+:) .*)")
_THROWN = re.compile(r"(\b\w*Error\b.*:.*|^panic: .*)")
_TAP_ERROR = re.compile(r"^\s+error: (?:'(.*)'|\"(.*)\")$|^\s*not ok \d+ - (.*)")
_RUSTC_HEADING = re.compile(r"^((?:error|warning|note|help)\b.*)")
_ADVICE = re.compile(r"(?:\w*warning|note|help)\b", re.IGNORECASE)
_GO_PACKAGE = re.compile(r"^FAIL[ \t]+(\S+)", re.MULTILINE)


class _Mention(NamedTuple):
    """A place as some output names it, which may or may not be a file of the checkout."""

    path: str
    line: int
    message: str


class Locator:
    """Finds the places of the failures of a check that ran in `cwd`. It does blocking I/O."""

    def __init__(self, checkout: Path, cwd: Path) -> None:
        self._checkout = Path(os.path.realpath(checkout))
        cwd = Path(os.path.realpath(cwd))
        # A tool names files from its own root, which is the check's folder or one above it.
        self._roots = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(self._checkout)]
        self._file = lru_cache(maxsize=4096)(self._find)

    def in_output(self, output: str) -> list[Location]:
        """List the places that a check's output names."""
        if len(output) > 2 * _END_CHARS:
            # A compiler's first errors are at the start, and a test runner's at the end.
            head = output[:_END_CHARS].rpartition("\n")[0]
            tail = output[-_END_CHARS:].partition("\n")[2]
            output = f"{head}\n{tail}"
        text = excerpts.from_output(output, len(output) + 1)
        return self._in_text(text, _GO_PACKAGE.findall(text)[:_MAX_GO_PACKAGES])

    def in_tests(self, tests: Sequence[TestResult]) -> dict[str, list[Location]]:
        """List the places of each failed test, by its id. One whose failure names no line gets the top of its file."""
        found = {}
        for test in [test for test in tests if test.has_failed][:_MAX_TESTS]:
            places = self._in_text(excerpts.from_output(test.detail), [test.id.partition("::")[0]])
            if not places and test.file:
                path = self._file(str(self._checkout / test.file), ())
                if path:
                    places = [Location(path=path, line=1, message=_short(test.id))]
            found[test.id] = places[:_MAX_PER_TEST]
        return found

    def _in_text(self, text: str, go_packages: Sequence[str]) -> list[Location]:
        """List the places that a text names, with warnings and notes last."""
        found = []
        for mention in _mentions(text.split("\n")):
            path = self._file(mention.path, tuple(go_packages))
            if path:
                found.append(Location(path=path, line=mention.line, message=_short(mention.message)))
        return distinct(sorted(found, key=lambda place: bool(_ADVICE.match(place.message))))

    def _find(self, written: str, go_packages: tuple[str, ...]) -> str | None:
        """Return the checkout's own file that a path stands for, from its root. Installed packages do not count."""
        folders = [""]
        if written.endswith(".go") and "/" not in written:
            # `go test` gives a bare name, and the package's import path ends in its folder.
            split = [package.split("/") for package in go_packages]
            folders = ["/".join(parts[start:]) for parts in split for start in range(len(parts))] + folders
        for candidate in (root / folder / written for folder in folders for root in self._roots):
            if os.path.isfile(candidate):
                file = Path(os.path.realpath(candidate))
                if file.is_relative_to(self._checkout):
                    path = file.relative_to(self._checkout)
                    if _INSTALLED.isdisjoint(path.parts) and str(path).isprintable():
                        return str(path)
        return None


def distinct(locations: Iterable[Location]) -> list[Location]:
    """Keep the first few locations, with each line of a file once."""
    first: dict[tuple[str, int], Location] = {}
    for location in locations:
        first.setdefault((location.path, location.line), location)
    return list(first.values())[:MAX_LOCATIONS]


def _mentions(lines: Sequence[str]) -> Iterator[_Mention]:
    """Yield the places that some output names, in the order in which a person should see them."""
    # Python prints the innermost frame last, and that is the one to see first.
    frames: list[_Mention] = []
    for number, line in enumerate(lines):
        if frames and line.startswith(("Traceback", "____", "====")):
            yield from reversed(frames)
            frames = []
        frame = _python_frame(lines, number)
        if frame:
            frames.append(frame)
            continue
        mention = _other_mention(lines, number)
        if mention:
            yield from reversed(frames)
            frames = []
            yield mention
    yield from reversed(frames)


def _python_frame(lines: Sequence[str], number: int) -> _Mention | None:
    """Read a line as a frame of a Python or pytest traceback."""
    found = _PYTHON_FRAME.match(lines[number])
    if found:
        return _mention(found, _first_match(_PYTHON_ERROR, _after(lines, number)))
    found = _PYTEST_FRAME.match(lines[number])
    if not found:
        return None
    rest = found["rest"] or ""
    # Only the last frame of a long traceback comes after its error, of which it names the class.
    is_last = rest and not rest.startswith("in ")
    nearby = _before(lines, number) if is_last else _after(lines, number)
    return _mention(found, _first_match(_PYTEST_ERROR, nearby) or rest)


def _other_mention(lines: Sequence[str], number: int) -> _Mention | None:
    """Read a line as a place that Rust, Node, Go, TAP, tsc or a `path:line: message` tool names."""
    line = lines[number]
    found = _RUSTC_ARROW.match(line)
    if found:
        before = _before(lines, number)
        return _mention(found, _first_match(_RUSTC_HEADING, before) or "".join(before[:1]))
    found = _RUST_PANIC.search(line)
    if found:
        return _mention(found, found["rest"] or "".join(_after(lines, number)[:1]))
    found = _NODE_FRAME.match(line) or _GO_FRAME.match(line)
    if found:
        return _mention(found, _first_match(_THROWN, _before(lines, number)))
    found = _TAP_FRAME.match(line)
    if found:
        return _mention(found, _first_match(_TAP_ERROR, _before(lines, number)))
    found = _TSC.match(line) or _PLAIN.match(line)
    if found:
        return _mention(found, found["rest"] or _first_match(_THROWN, _after(lines, number)))
    return None


def _mention(found: re.Match[str], message: str) -> _Mention:
    return _Mention(found["path"], int(found["line"]), message)


def _before(lines: Sequence[str], number: int) -> Sequence[str]:
    """Return the lines above one, nearest first."""
    return lines[max(0, number - _NEARBY_LINES) : number][::-1]


def _after(lines: Sequence[str], number: int) -> Sequence[str]:
    return lines[number + 1 : number + 1 + _NEARBY_LINES]


def _first_match(pattern: re.Pattern[str], lines: Sequence[str]) -> str:
    """Return the last group that matched in the first line that matches, or "" if none does."""
    for line in lines:
        found = pattern.search(line)
        if found:
            return found[found.lastindex or 0]
    return ""


def _short(message: str) -> str:
    return " ".join(message.split())[:MAX_MESSAGE_CHARS]
