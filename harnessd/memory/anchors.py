"""Ties a memory to the content of some code, and tells what has become of that code. It all blocks."""

import hashlib
import os
import re
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import Anchor
from harness_protocol.redaction import redact_by_shape
from harnessd.memory.index import decoding
from harnessd.projects.project_records import Place

_MAX_FILE_BYTES = 4 * 1024 * 1024
_LINES = re.compile(r"(.+)[:#]L?(\d{1,9})(?:-L?(\d{1,9}))?", re.DOTALL)


class _Line(NamedTuple):
    number: int
    text: str


class AnchorStatus(NamedTuple):
    """`about` is where the code is now, or where it was."""

    about: str
    stale_reason: str | None


def make(place: Place, about: str) -> Anchor:
    """`about` is PATH[:FROM-TO], from the caller's folder."""
    ranged = None if os.path.lexists(os.path.join(place.cwd, about)) else _LINES.fullmatch(about)
    file = Path(os.path.realpath(os.path.join(place.cwd, ranged[1] if ranged else about)))
    if not file.is_relative_to(place.root):
        raise _refusal(f"{file} is outside the project at {place.root}.")
    if not file.exists():
        raise _refusal(f"There is no file {file}.", ErrorCode.NOT_FOUND)
    if (data := _read(file)) is None:
        raise _refusal(f"{file} is not a readable file of at most 4 MiB.")
    text = _as_anchored(data)
    path, lines = str(file.relative_to(place.root)), _filled(text)
    if not ranged:
        return Anchor(path=path, digest=_digest(lines))
    start, end = int(ranged[2]), int(ranged[3] or ranged[2])
    count = text.count("\n") + (not text.endswith("\n"))
    if not 1 <= start <= end <= count:
        raise _refusal(f"{path} has lines 1-{count}, and {start}-{end} is not a range of them.")
    if not (code := [line for line in lines if start <= line.number <= end]):
        raise _refusal(f"Lines {start}-{end} of {path} are blank.")
    anchor = Anchor(
        path=path,
        start_line=code[0].number,
        end_line=code[-1].number,
        digest=_digest(code),
        first_line_digest=zlib.crc32(code[0].text.encode()),
        filled_lines=len(code),
    )
    anchor.copies = len(_places(anchor, lines))
    return anchor


class WorkTree:
    """Reads each file once, so make one for each request."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._lines = cache(self._load)
        self._as_indexed = cache(self._load_as_indexed)

    def check_anchor(self, anchor: Anchor) -> AnchorStatus:
        was = _written(anchor.path, anchor.start_line, anchor.end_line)
        if (lines := self._lines(anchor.path)) is None:
            return AnchorStatus(was, f"{anchor.path} is gone")
        if anchor.start_line is None:
            return AnchorStatus(was, None if _digest(lines) == anchor.digest else f"{was} has changed")
        # With fewer copies than before, the one that was meant may be the one that changed.
        if len(places := _places(anchor, lines)) < max(1, anchor.copies):
            return AnchorStatus(was, f"the code that was at {was} has changed or gone")
        nearest = min(places, key=lambda place: abs(place[0] - (anchor.start_line or 0)))
        return AnchorStatus(_written(anchor.path, *nearest), None)

    def holds(self, path: str, chunk: str) -> bool:
        """Whether a file has these lines, once it is redacted as they are."""
        own, wanted = (
            "\n".join(line.text for line in lines) for lines in (self._as_indexed(path), _filled(chunk))
        )
        return wanted in own or wanted in redact_by_shape(own)

    def _load(self, path: str) -> list[_Line] | None:
        data = self._content(path)
        return None if data is None else _filled(_as_anchored(data))

    def _load_as_indexed(self, path: str) -> list[_Line]:
        return _filled(decoding.text_of(self._content(path) or b"") or "")

    def _content(self, path: str) -> bytes | None:
        file = Path(os.path.realpath(os.path.join(self.root, path)))
        return _read(file) if file.is_relative_to(self.root) else None


def _read(file: Path) -> bytes | None:
    try:
        is_fit = file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES
        return file.read_bytes() if is_fit else None
    except OSError:
        return None


def _as_anchored(data: bytes) -> str:
    """The text that an anchor's digests are of. No encoding is guessed, as an edit could change the guess."""
    return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))


def _filled(text: str) -> list[_Line]:
    """Blank lines, and spaces at a line's end, are no change."""
    return [_Line(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _digest(lines: Sequence[_Line]) -> str:
    return hashlib.sha256("\n".join(line.text for line in lines).encode()).hexdigest()[:32]


def _places(anchor: Anchor, lines: Sequence[_Line]) -> list[tuple[int, int]]:
    starts = (
        at for at, line in enumerate(lines) if zlib.crc32(line.text.encode()) == anchor.first_line_digest
    )
    windows = (lines[at : at + anchor.filled_lines] for at in starts)
    return [(code[0].number, code[-1].number) for code in windows if code and _digest(code) == anchor.digest]


def _written(path: str, start: int | None, end: int | None) -> str:
    return path if start is None else f"{path}:{start}-{end}"


def _refusal(message: str, code: ErrorCode = ErrorCode.INVALID_PARAMS) -> HarnessError:
    return HarnessError(code, message, "Name code of this project, as in src/app.py:10-24.")
