"""Reads and changes a document, wherever it is: in an editor's buffer, or else on disk."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio

from harness_protocol.documents import MAX_DOCUMENT_BYTES
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harnessd.crash_points import crash_point
from harnessd.documents import cycles, disk
from harnessd.documents.editors import Editor, Editors, edits_between
from harnessd.documents.text import changes
from harnessd.documents.text.changes import PREFIX
from harnessd.documents.text.structure import Document, Malformed
from harnessd.store.database import Store
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks

T = TypeVar("T")

_MAX_TRIES = 100
_WAIT_FOR_SAVE_S = 0.1


class DocumentCopy(NamedTuple):
    """A document as it was read, from its file or from an editor's buffer."""

    document: Document
    content: bytes = b""  # the file's bytes, unless it is from an editor
    editor: Editor | None = None
    version: int = 0  # the buffer's
    is_unsaved: bool = False


class BesideBaseline(NamedTuple):
    """A document beside its baseline."""

    baseline: Document
    document: Document
    changes: changes.DocumentChanges


def fingerprint(document: Document) -> str:
    """A digest of the lines that an agent would see, less the empty ones."""
    return digest([line for line in document.visible if line])


@contextmanager
def reporting_malformed(path: Path, fix: str = "Fix that, and try again.") -> Iterator[None]:
    """Turn `Malformed` into an error for the user."""
    try:
        yield
    except Malformed as error:
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{path}: {error}", fix) from None


@dataclass(frozen=True)
class DocumentIO:
    """Reads and changes documents that the user may be typing in.

    A write succeeds only if the document is still as it was read. Otherwise the change is made again on the new text.
    """

    store: Store
    interactive: Pool
    locks: KeyedLocks
    editors: Editors

    def lock(self, path: Path) -> AbstractAsyncContextManager[object]:
        """The lock that is held by whoever changes a document, or its cycle."""
        return self.locks.hold(path)

    async def on_worker(self, function: Callable[[], T]) -> T:
        """Run something that does blocking I/O, or that takes long on a large document."""
        return await self.interactive.run(function)

    async def read(self, path: Path) -> DocumentCopy:
        """Read the buffer of an editor that has the document open, or else the file."""
        buffers = []
        for editor in await self.editors.wait_for(path):
            reply = await self.editors.ask(editor, "read")
            if reply:
                buffers.append(
                    DocumentCopy(Document(reply.lines), b"", editor, reply.version, reply.is_modified)
                )
        if not buffers:
            return await self.on_worker(lambda: _read_file(path))
        unsaved = [buffer for buffer in buffers if buffer.is_unsaved]
        if len(unsaved) > 1:
            raise HarnessError(
                ErrorCode.CONFLICT, f"Two editors have unsaved changes to {path}.", "Close it in one."
            )
        chosen = (unsaved or buffers)[-1]
        if sum(map(len, chosen.document.lines)) > MAX_DOCUMENT_BYTES:
            raise disk.too_large(path)
        return chosen

    async def compare(self, path: Path) -> BesideBaseline:
        """Read a document, and find what is new in it."""
        document = (await self.read(path)).document
        stored = await self.store.read(lambda db: cycles.baseline(db, path))

        def compare() -> BesideBaseline:
            document.require_closed_fences()
            if stored and stored.is_inline == document.is_inline:
                baseline = stored
            else:
                baseline = changes.first_baseline(document)
            return BesideBaseline(baseline, document, changes.since(baseline, document))

        with reporting_malformed(path):
            return await self.on_worker(compare)

    async def change(self, path: Path, change: Callable[[Document], Document]) -> DocumentCopy:
        """Apply a change, and return what it made. Raises Malformed.

        `change` is called again whenever the user has typed meanwhile.
        """
        copy = await self.read(path)
        for tries in range(_MAX_TRIES):
            try:
                changed = await self.on_worker(partial(change, copy.document))
            except Malformed:
                # A save that is under way leaves half a file for a moment.
                await anyio.sleep(_WAIT_FOR_SAVE_S)
                again = await self.read(path)
                if again.document == copy.document or tries > 5:
                    raise
                copy = again
                continue
            if list(changed.lines) == list(copy.document.lines) and not copy.is_unsaved:
                return copy
            crash_point("document.write.before")
            newer = await self._write(path, copy, changed)
            if newer is None:
                crash_point("document.write.after")
                return copy._replace(document=changed)
            copy = newer
        raise HarnessError(
            ErrorCode.BUSY, f"{path} changed each time that it was to be written.", "Try again."
        )

    async def _write(self, path: Path, copy: DocumentCopy, changed: Document) -> DocumentCopy | None:
        """Put `changed` in place of `copy`. If the document is no longer that, return what to start over from."""
        if copy.editor:
            edits = await self.on_worker(lambda: edits_between(copy.document.lines, changed.lines, PREFIX))
            reply = await self.editors.ask(copy.editor, "edit", copy.version, edits)
            if reply and reply.is_applied:
                return None
            return await self.read(path)
        content = await self.on_worker(lambda: disk.encoded(changed.lines, copy.content))
        if self.editors.present(path):
            return await self.read(path)
        replaced = await self.on_worker(lambda: disk.swap(path, copy.content, content))
        if replaced is None:
            return await self.read(path)
        if replaced == copy.content:
            return None
        # The user saved into the old file as it was replaced, so the change is made again on what they saved.
        return DocumentCopy(Document(disk.decoded(path, replaced)), content)


def _read_file(path: Path) -> DocumentCopy:
    content = disk.read(path)
    return DocumentCopy(Document(disk.decoded(path, content)), content)
