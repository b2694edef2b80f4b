"""Talks to the editors that have a document open.

While one has, its buffer is the document. The daemon leaves the file alone, and asks the editor to make each edit.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import anyio
import msgspec
from anyio import to_thread

from harness_protocol.documents import BufferRequest, Edit, ReplyFromEditor
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.documents.text import lines
from harnessd.execution import processes
from harnessd.store.database import Store
from harnessd.work.waiting import Signal

_REPLY_TIMEOUT_S = 10.0
# After a restart, an editor that is still running has this long to come back.
_RECONNECT_S = 4.0


@dataclass(eq=False)
class Editor:
    """One editor's connection, for one document."""

    name: str
    send: Callable[[BufferRequest], None]
    # By request id. Each is None until it comes.
    replies: dict[int, ReplyFromEditor | None] = field(default_factory=dict)
    is_gone: bool = False


class Editors:
    """The editors that are attached, and the requests that they have yet to answer."""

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
        """List the editors that have a document open now."""
        return [editor for editor, open_path in self._attached.items() if open_path == path]

    async def wait_for(self, path: Path) -> list[Editor]:
        """As `present`, but just after a restart, first give the document's last editor time to come back."""
        deadline = self._started_at + _RECONNECT_S
        if anyio.current_time() < deadline and not self.present(path) and await self._had_live_editor(path):
            with anyio.CancelScope(deadline=deadline):
                while not self.present(path):
                    await self._changed.upcoming().wait()
        return self.present(path)

    async def _had_live_editor(self, path: Path) -> bool:
        stored = await self._store.read(
            lambda db: db.value("SELECT editor FROM documents WHERE path = ?", path)
        )
        if not stored:
            return False
        return await to_thread.run_sync(
            processes.is_alive, msgspec.json.decode(stored, type=processes.Identity)
        )

    def receive(self, reply: ReplyFromEditor) -> None:
        """Hand a reply to the request that waits for it. One that nobody waits for any longer is dropped."""
        for editor in self._attached:
            if reply.id in editor.replies:
                editor.replies[reply.id] = reply
        self._changed.fire()

    async def ask(
        self, editor: Editor, kind: str, version: int = 0, edits: Sequence[Edit] = ()
    ) -> ReplyFromEditor | None:
        """Send a request, and return the reply. None if the editor has closed the document meanwhile. Raises BUSY."""
        request = BufferRequest(id=next(self._ids), kind=kind, version=version, edits=list(edits))
        editor.replies[request.id] = None
        try:
            editor.send(request)
            with anyio.move_on_after(_REPLY_TIMEOUT_S):
                while editor.replies[request.id] is None and not editor.is_gone:
                    await self._changed.upcoming().wait()
        finally:
            reply = editor.replies.pop(request.id)
        if reply and reply.problem:
            problem = f"could not {kind} it: {reply.problem}"
        elif not reply and not editor.is_gone:
            problem = "does not answer"
        else:
            return reply
        message = f"The document is open in {editor.name}, which {problem.rstrip('.')}."
        raise HarnessError(ErrorCode.BUSY, message, "Look at the editor, or close the document there.")


def edits_between(old: Sequence[str], new: Sequence[str], prefix: str) -> list[Edit]:
    """List the edits that turn `old` into `new`, last first, so that their line numbers hold as they are applied.

    A line that only gains the prefix is not replaced, so a cursor or a mark in it stays.
    """
    edits = []
    for removed, added in lines.hunks(old, new):
        unprefixed = [new[number].removeprefix(prefix) for number in added]
        kept = lines.matches(old[removed.start : removed.stop], unprefixed)
        # Offsets into the hunk, of the first lines that are not dealt with yet.
        old_at = new_at = 0
        for old_kept, new_kept in [*kept.items(), (len(removed), len(added))]:
            if old_kept > old_at or new_kept > new_at:
                between = [new[number] for number in added[new_at:new_kept]]
                edits.append(Edit(start=removed.start + old_at, end=removed.start + old_kept, lines=between))
            if old_kept < len(removed) and new[added[new_kept]] != unprefixed[new_kept]:
                edits.append(Edit(start=removed[old_kept], end=removed[old_kept], prefix=prefix))
            old_at = old_kept + 1
            new_at = new_kept + 1
    return edits[::-1]
