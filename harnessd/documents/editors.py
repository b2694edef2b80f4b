"""Editors that have a document open. Their buffer is the document, and it changes only by their own hand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import anyio
import msgspec

from harness_protocol.documents import BufferRequest, Edit, ReplyFromEditor
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.documents.text import lines
from harnessd.execution import processes
from harnessd.store.database import Store
from harnessd.work.waiting import Signal

_REPLY_S = 10.0
# After a restart, an editor that is still running has this long to come back.
_RETURN_S = 4.0


@dataclass(eq=False)
class Editor:
    name: str
    send: Callable[[BufferRequest], None]
    replies: dict[int, ReplyFromEditor | None] = field(default_factory=dict)
    is_gone: bool = False


class Editors:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._attached: dict[Editor, Path] = {}
        self._ids = count(1)
        self._changed = Signal()
        self._started_at = anyio.current_time()

    @contextmanager
    def attached(self, path: Path, editor: Editor) -> Iterator[None]:
        self._attached[editor] = path
        self._changed.fire()
        try:
            yield
        finally:
            editor.is_gone = True
            del self._attached[editor]
            self._changed.fire()

    def present(self, path: Path) -> list[Editor]:
        return [editor for editor, own in self._attached.items() if own == path]

    async def of(self, path: Path) -> list[Editor]:
        if anyio.current_time() < (deadline := self._started_at + _RETURN_S) and not self.present(path):
            known = await self._store.read(
                lambda db: db.value("SELECT editor FROM documents WHERE path = ?", path)
            )
            if known and processes.is_alive(msgspec.json.decode(known, type=processes.Identity)):
                with anyio.CancelScope(deadline=deadline):
                    while not self.present(path):
                        await self._changed.upcoming().wait()
        return self.present(path)

    def take(self, reply: ReplyFromEditor) -> None:
        """One that nobody waits for any longer is dropped."""
        for editor in self._attached:
            if reply.id in editor.replies:
                editor.replies[reply.id] = reply
        self._changed.fire()

    async def ask(
        self, editor: Editor, kind: str, version: int = 0, edits: Sequence[Edit] = ()
    ) -> ReplyFromEditor | None:
        """None if it has let go of the document meanwhile."""
        request = BufferRequest(id=next(self._ids), kind=kind, version=version, edits=list(edits))
        editor.replies[request.id] = None
        try:
            editor.send(request)
            with anyio.move_on_after(_REPLY_S):
                while editor.replies[request.id] is None and not editor.is_gone:
                    await self._changed.upcoming().wait()
        finally:
            reply = editor.replies.pop(request.id)
        if (reply and reply.problem) or not (reply or editor.is_gone):
            what = f"could not {kind} it: {reply.problem}" if reply else "does not answer"
            message = f"The document is open in {editor.name}, which {what.rstrip('.')}."
            raise HarnessError(ErrorCode.BUSY, message, "Look at the editor, or close the document there.")
        return reply


def edits_between(old: Sequence[str], new: Sequence[str], prefix: str) -> list[Edit]:
    """Last first. A line that only gains the prefix is not replaced, so a cursor or a mark in it stays."""
    edits = []
    for gone, come in lines.hunks(old, new):
        bare = [new[n].removeprefix(prefix) for n in come]
        kept = lines.matches(old[gone.start : gone.stop], bare)
        i = j = 0
        for next_i, next_j in [*kept.items(), (len(gone), len(come))]:
            if next_i > i or next_j > j:
                edits.append(
                    Edit(
                        start=gone.start + i, end=gone.start + next_i, lines=[new[n] for n in come[j:next_j]]
                    )
                )
            if next_i < len(gone) and new[come[next_j]] != bare[next_j]:
                edits.append(Edit(start=gone[next_i], end=gone[next_i], prefix=prefix))
            i, j = next_i + 1, next_j + 1
    return edits[::-1]
