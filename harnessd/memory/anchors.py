"""Ties a memory to the content of some code, and tells what has become of that code. Does blocking I/O.

An anchor holds digests of the lines, and not their text. So code that has only moved within its file is found
again, and code that has changed makes the memory stale.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import Anchor, AnchoredCode
from harness_protocol.redaction import redact_by_shape
from harnessd.memory.index import decoding
from harnessd.projects.project_records import Place

_MAX_FILE_BYTES = 4 * 1024 * 1024
_LINES = re.compile(r"(.+)[:#]L?(\d{1,9})(?:-L?(\d{1,9}))?", re.DOTALL)


class _Line(NamedTuple):
    """A line that is not blank, with its number from 1."""

    number: int
    text: str


class AnchorStatus(NamedTuple):
    """What has become of the code that a memory is about."""

    about: str  # where the code is now, or where it was
    stale_reason: str | None


def make(place: Place, about: str) -> Anchor:
    """Make an anchor for `about`, which is PATH or PATH:FROM-TO, from the caller's folder."""
    line_range = None
    # A file whose name only looks like a range goes first.
    if not os.path.lexists(os.path.join(place.cwd, about)):
        line_range = _LINES.fullmatch(about)
    file = Path(os.path.realpath(os.path.join(place.cwd, line_range[1] if line_range else about)))
    if not file.is_relative_to(place.root):
        raise _refusal(f"{file} is outside the project at {place.root}.")
    if not file.exists():
        raise _refusal(f"There is no file {file}.", ErrorCode.NOT_FOUND)
    data = _read(file)
    if data is None:
        raise _refusal(f"{file} is not a readable file of at most 4 MiB.")
    path = str(file.relative_to(place.root))
    text = _as_anchored(data)
    if not line_range:
        return Anchor(path=path, digest=_digest(_nonblank_lines(text)))
    return _anchor_range(path, text, int(line_range[2]), int(line_range[3] or line_range[2]))


def _anchor_range(path: str, text: str, start: int, end: int) -> Anchor:
    line_count = text.removesuffix("\n").count("\n") + 1
    if not 1 <= start <= end <= line_count:
        raise _refusal(f"{path} has lines 1-{line_count}, and {start}-{end} is not a range of them.")
    lines = _nonblank_lines(text)
    code = [line for line in lines if start <= line.number <= end]
    if not code:
        raise _refusal(f"Lines {start}-{end} of {path} are blank.")
    anchor = Anchor(
        path=path,
        start_line=code[0].number,
        end_line=code[-1].number,
        digest=_digest(code),
        first_line_digest=zlib.crc32(code[0].text.encode()),
        filled_lines=len(code),
    )
    anchor.copies = len(_find_copies(anchor, lines))
    return anchor


class WorkTree:
    """The files of one work tree, for checking anchors. It reads each file once, so make one for each request."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._lines = cache(self._load)
        self._as_indexed = cache(self._load_as_indexed)

    def check_anchor(self, anchor: Anchor) -> AnchorStatus:
        """Look for an anchor's code in this work tree. Of several places, the first that is stale is reported."""
        statuses = [self._check_one(each) for each in (anchor, *anchor.others)]
        return next((status for status in statuses if status.stale_reason), statuses[0])

    def _check_one(self, anchor: AnchoredCode) -> AnchorStatus:
        was_at = _format_location(anchor.path, anchor.start_line, anchor.end_line)
        lines = self._lines(anchor.path)
        if lines is None:
            return AnchorStatus(was_at, f"{anchor.path} is gone")
        if anchor.start_line is None:
            if _digest(lines) != anchor.digest:
                return AnchorStatus(was_at, f"{was_at} has changed")
            return AnchorStatus(was_at, None)
        copies = _find_copies(anchor, lines)
        # With fewer copies than before, the one that was meant may be the one that changed.
        if len(copies) < max(1, anchor.copies):
            return AnchorStatus(was_at, f"the code that was at {was_at} has changed or gone")
        old_start = anchor.start_line
        nearest = min(copies, key=lambda copy: abs(copy[0] - old_start))
        return AnchorStatus(_format_location(anchor.path, *nearest), None)

    def holds(self, path: str, chunk: str) -> bool:
        """Whether a file has the lines of an indexed chunk, once it is redacted as they are."""
        own = "\n".join(line.text for line in self._as_indexed(path))
        wanted = "\n".join(line.text for line in _nonblank_lines(chunk))
        return wanted in own or wanted in redact_by_shape(own)

    def _load(self, path: str) -> list[_Line] | None:
        text = read_text(self.root, path)
        if text is None:
            return None
        return _nonblank_lines(text)

    def _load_as_indexed(self, path: str) -> list[_Line]:
        return _nonblank_lines(decoding.text_of(_read_inside(self.root, path) or b"") or "")


def read_text(root: str, path: str) -> str | None:
    """Read a file of a work tree as anchors see it. None if it cannot be read, or leads outside."""
    data = _read_inside(root, path)
    if data is None:
        return None
    return _as_anchored(data)


def _read_inside(root: str, path: str) -> bytes | None:
    file = Path(os.path.realpath(os.path.join(root, path)))
    if file.is_relative_to(root):
        return _read(file)
    return None


def _read(file: Path) -> bytes | None:
    """Read a file. None if it is missing, unreadable, too large or no regular file."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES:
            return file.read_bytes()
    return None


def _as_anchored(data: bytes) -> str:
    """The text that an anchor's digests are of. No encoding is guessed, as an edit could change the guess."""
    return re.sub(r"\r\n?", "\n", user_text.decode(data, errors="replace"))


def _nonblank_lines(text: str) -> list[_Line]:
    """Split a text into the lines that count. Blank lines, and spaces at a line's end, are no change."""
    return [_Line(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _digest(lines: Sequence[_Line]) -> str:
    return hashlib.sha256("\n".join(line.text for line in lines).encode()).hexdigest()[:32]


def _find_copies(anchor: AnchoredCode, lines: Sequence[_Line]) -> list[tuple[int, int]]:
    """Return the first and last line of each place that has the anchor's code."""
    copies = []
    for start, line in enumerate(lines):
        if zlib.crc32(line.text.encode()) == anchor.first_line_digest:
            code = lines[start : start + anchor.filled_lines]
            if code and _digest(code) == anchor.digest:
                copies.append((code[0].number, code[-1].number))
    return copies


def _format_location(path: str, start: int | None, end: int | None) -> str:
    if start is None:
        return path
    return f"{path}:{start}-{end}"


def _refusal(message: str, code: ErrorCode = ErrorCode.INVALID_PARAMS) -> HarnessError:
    return HarnessError(code, message, "Name code of this project, as in src/app.py:10-24.")
