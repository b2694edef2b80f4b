"""Reads and changes a document, wherever it is: in an editor's buffer, or else on disk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio

from harness_protocol.documents import MAX_DOCUMENT_BYTES
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harnessd.crash_points import crash_point
from harnessd.documents import disk
from harnessd.documents.editors import Editor, Editors, edits_between
from harnessd.documents.text.changes import PREFIX
from harnessd.documents.text.structure import Document, Malformed
from harnessd.runs.services import Services

T = TypeVar("T")

_MAX_TRIES = 100
_SAVE_S = 0.1


class DocumentCopy(NamedTuple):
    """`content` is the file's, unless it is from an `editor`."""

    document: Document
    content: bytes = b""
    editor: Editor | None = None
    version: int = 0
    is_unsaved: bool = False


def fingerprint(document: Document) -> str:
    return digest(list(filter(None, document.visible)))


@contextmanager
def reporting_malformed(path: Path, fix: str = "Mend that, and try again.") -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{path}: {error}", fix) from None


@dataclass(frozen=True)
class DocumentIO:
    """Whoever changes a document, or its cycle, holds `services.locks` for its path."""

    services: Services
    editors: Editors

    async def work(self, function: Callable[[], T]) -> T:
        return await self.services.interactive.run(function)

    async def read(self, path: Path) -> DocumentCopy:
        readings = []
        for editor in await self.editors.of(path):
            if reply := await self.editors.ask(editor, "read"):
                readings.append(
                    DocumentCopy(Document(reply.lines), b"", editor, reply.version, reply.is_modified)
                )
        unsaved = [reading for reading in readings if reading.is_unsaved]
        if len(unsaved) > 1:
            raise HarnessError(
                ErrorCode.CONFLICT, f"Two editors have unsaved changes to {path}.", "Close it in one."
            )
        if (
            readings
            and sum(map(len, (reading := (unsaved or readings)[-1]).document.lines)) > MAX_DOCUMENT_BYTES
        ):
            raise disk.too_large(path)
        if readings:
            return reading

        def from_disk() -> DocumentCopy:
            content = disk.read(path)
            return DocumentCopy(Document(disk.decoded(path, content)), content)

        return await self.work(from_disk)

    async def change(self, path: Path, change: Callable[[Document], Document]) -> DocumentCopy:
        """`change` is called again whenever the user has typed meanwhile. The result holds what it made.

        Raises Malformed.
        """
        reading = await self.read(path)
        for tries in range(_MAX_TRIES):
            try:
                made = await self.work(lambda: change(reading.document))  # noqa: B023
            except Malformed:
                # A save that is under way leaves half a file for a moment.
                await anyio.sleep(_SAVE_S)
                if (again := await self.read(path)).document == reading.document or tries > 5:
                    raise
                reading = again
                continue
            if list(made.lines) == list(reading.document.lines) and not reading.is_unsaved:
                return reading
            crash_point("document.write.before")
            if (newer := await self._write(path, reading, made)) is None:
                crash_point("document.write.after")
                return reading._replace(document=made)
            reading = newer
        raise HarnessError(
            ErrorCode.BUSY, f"{path} changed each time that it was to be written.", "Try again."
        )

    async def _write(self, path: Path, reading: DocumentCopy, made: Document) -> DocumentCopy | None:
        """What to start over from, if anything."""
        if reading.editor:
            edits = await self.work(lambda: edits_between(reading.document.lines, made.lines, PREFIX))
            reply = await self.editors.ask(reading.editor, "edit", reading.version, edits)
            return None if reply and reply.is_applied else await self.read(path)
        content = await self.work(lambda: disk.encoded(made.lines, reading.content))
        held = (
            None
            if self.editors.present(path)
            else await self.work(lambda: disk.swap(path, reading.content, content))
        )
        if held is None:
            return await self.read(path)
        return None if held == reading.content else DocumentCopy(Document(disk.decoded(path, held)), content)
