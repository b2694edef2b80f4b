"""Reads and replaces a document's file, with blocking I/O. Its BOM, its line ends and a missing final one are kept."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from harness_protocol import files, user_text
from harness_protocol.documents import MAX_DOCUMENT_BYTES
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harnessd.crash_points import crash_point
from harnessd.documents.text import lines


def too_large(path: Path) -> HarnessError:
    message = f"{path} is over {MAX_DOCUMENT_BYTES >> 20} MiB."
    return HarnessError(ErrorCode.TOO_LARGE, message, "Move its older part to another file.")


def read(path: Path) -> bytes:
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"{path} is not a file.", "Name a Markdown file.")
        if found.st_size > MAX_DOCUMENT_BYTES:
            raise too_large(path)
        return path.read_bytes()
    except FileNotFoundError:
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"There is no file {path}.", "Make one with `hctl doc new FILE`."
        ) from None
    except PermissionError:
        raise HarnessError(ErrorCode.FORBIDDEN, f"{path} cannot be read.", "Check its permissions.") from None


def decoded(path: Path, content: bytes) -> list[str]:
    """Split a file's content into lines, without their ends."""
    not_text = HarnessError(ErrorCode.INVALID_PARAMS, f"{path} is not UTF-8.", "Save it with that encoding.")
    try:
        text = user_text.decode(content)
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return lines.split(text.replace("\r\n", "\n"))


def encoded(new: Sequence[str], like: bytes) -> bytes:
    """Join lines in the style of an older content. A line that stays keeps its end, and a new one gets the usual."""
    old = like.decode()
    bom = user_text.bom_of(old)
    old = old.removeprefix(bom)
    crlf_count = old.count("\r\n")
    line_count = old.count("\n")
    usual_end = "\r\n" if crlf_count * 2 > line_count else "\n"
    ends = [usual_end] * len(new)
    if 0 < crlf_count < line_count:
        raw = lines.split(old)
        for was, now in lines.matches([line.removesuffix("\r") for line in raw], new).items():
            ends[now] = "\r\n" if raw[was].endswith("\r") else "\n"
    if ends and old and not old.endswith("\n"):
        ends[-1] = ""
    return (bom + "".join(line + end for line, end in zip(new, ends, strict=True))).encode()


def swap(path: Path, expected: bytes, content: bytes) -> bytes | None:
    """Replace the file if it holds what is `expected`, or else return None.

    The result is what the old file held in the end. It differs from `expected` if a save raced with the rename.
    """
    if not os.access(path, os.W_OK) or not os.access(path.parent, os.W_OK):
        raise HarnessError(
            ErrorCode.FORBIDDEN, f"{path} cannot be written.", "Check its permissions, and its folder's."
        )
    # One name for each document, so that the next write takes away what a crash left in the user's folder.
    draft = path.with_name(f".harness-{digest(path.name)[:12]}")
    draft.unlink(missing_ok=True)
    with files.draft_file(draft, content):
        crash_point("document.replace.before")
        # Held open, since an editor that saves in place may be writing to it at the very moment of the rename.
        with open(path, "rb", buffering=0) as replaced:
            held = os.fstat(replaced.fileno())
            draft.chmod(stat.S_IMODE(held.st_mode))
            if replaced.read() != expected or not os.path.samestat(held, path.stat()):
                return None
            files.put_in_place(draft, path)
            replaced.seek(0)
            return replaced.read() or expected
