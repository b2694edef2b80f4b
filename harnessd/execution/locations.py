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
    path: str
    line: int
    message: str


class Locator:
    """For the failures of a check that ran in `cwd`. It reads the disk."""

    def __init__(self, checkout: Path, cwd: Path) -> None:
        self._checkout = Path(os.path.realpath(checkout))
        cwd = Path(os.path.realpath(cwd))
        # A tool names files from its own root, which is the check's folder or one above it.
        self._roots = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(self._checkout)]
        self._file = lru_cache(maxsize=4096)(self._find)

    def in_output(self, output: str) -> list[Location]:
        if len(output) > 2 * _END_CHARS:
            # A compiler's first errors are at the start, and a test runner's at the end.
            head, tail = output[:_END_CHARS].rpartition("\n")[0], output[-_END_CHARS:].partition("\n")[2]
            output = f"{head}\n{tail}"
        text = excerpts.from_output(output, len(output) + 1)
        return self._in_text(text, _GO_PACKAGE.findall(text)[:_MAX_GO_PACKAGES])

    def in_tests(self, tests: Sequence[TestResult]) -> dict[str, list[Location]]:
        """By the id of each failed test. One whose failure names no line is placed at the top of its file."""
        found = {}
        for test in [test for test in tests if test.has_failed][:_MAX_TESTS]:
            places = self._in_text(excerpts.from_output(test.detail), [test.id.partition("::")[0]])
            if not places and test.file and (path := self._file(str(self._checkout / test.file), ())):
                places = [Location(path=path, line=1, message=_short(test.id))]
            found[test.id] = places[:_MAX_PER_TEST]
        return found

    def _in_text(self, text: str, go_packages: Sequence[str]) -> list[Location]:
        found = [
            Location(path=path, line=mention.line, message=_short(mention.message))
            for mention in _mentions(text.split("\n"))
            if (path := self._file(mention.path, tuple(go_packages)))
        ]
        return distinct(sorted(found, key=lambda place: bool(_ADVICE.match(place.message))))

    def _find(self, written: str, go_packages: tuple[str, ...]) -> str | None:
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
    """The first few, with each line of a file once."""
    first: dict[tuple[str, int], Location] = {}
    for location in locations:
        first.setdefault((location.path, location.line), location)
    return list(first.values())[:MAX_LOCATIONS]


def _mentions(lines: Sequence[str]) -> Iterator[_Mention]:
    # Python prints the innermost frame last, and that is the one to see first.
    frames: list[_Mention] = []
    for number, line in enumerate(lines):
        if frames and line.startswith(("Traceback", "____", "====")):
            yield from reversed(frames)
            frames = []
        if mention := _python_frame(lines, number):
            frames.append(mention)
        elif mention := _other_mention(lines, number):
            yield from reversed(frames)
            frames = []
            yield mention
    yield from reversed(frames)


def _python_frame(lines: Sequence[str], number: int) -> _Mention | None:
    if found := _PYTHON_FRAME.match(lines[number]):
        message = _first(_PYTHON_ERROR, _after(lines, number))
    elif found := _PYTEST_FRAME.match(lines[number]):
        rest = found["rest"] or ""
        # Only the last frame of a long traceback comes after its error, of which it names the class.
        is_last = rest and not rest.startswith("in ")
        message = _first(_PYTEST_ERROR, (_before if is_last else _after)(lines, number)) or rest
    else:
        return None
    return _Mention(found["path"], int(found["line"]), message)


def _other_mention(lines: Sequence[str], number: int) -> _Mention | None:
    line = lines[number]
    if found := _RUSTC_ARROW.match(line):
        message = _first(_RUSTC_HEADING, _before(lines, number)) or "".join(_before(lines, number)[:1])
    elif found := _RUST_PANIC.search(line):
        message = found["rest"] or "".join(_after(lines, number)[:1])
    elif found := _NODE_FRAME.match(line) or _GO_FRAME.match(line):
        message = _first(_THROWN, _before(lines, number))
    elif found := _TAP_FRAME.match(line):
        message = _first(_TAP_ERROR, _before(lines, number))
    elif found := _TSC.match(line) or _PLAIN.match(line):
        message = found["rest"] or _first(_THROWN, _after(lines, number))
    else:
        return None
    return _Mention(found["path"], int(found["line"]), message)


def _before(lines: Sequence[str], number: int) -> Sequence[str]:
    return lines[max(0, number - _NEARBY_LINES) : number][::-1]


def _after(lines: Sequence[str], number: int) -> Sequence[str]:
    return lines[number + 1 : number + 1 + _NEARBY_LINES]


def _first(pattern: re.Pattern[str], lines: Sequence[str]) -> str:
    found = next(filter(None, map(pattern.search, lines)), None)
    return found[found.lastindex or 0] if found else ""


def _short(message: str) -> str:
    return " ".join(message.split())[:MAX_MESSAGE_CHARS]
