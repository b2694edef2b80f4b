"""Says where a conversation left off, by quoting a few of its messages. No model is asked."""

from collections.abc import Iterator
from itertools import islice

from harness_protocol.threads import Message
from harnessd.memory import threads
from harnessd.memory.packing import ContextPiece
from harnessd.store.transaction import Reader

_MAX_READ_MESSAGES = 200
_MAX_SPOKEN_MESSAGES = 6
_MAX_CHARS = 900
_MAX_FILES = 20
_EDITED = "Edited "


def latest_on_branch(db: Reader, project: int, branch: str, besides: str) -> str | None:
    """Return the thread of the latest conversation on a branch, other than `besides`.

    A transcript that does not tell its branch counts only where no other does.
    """
    sql = """SELECT c.thread FROM conversations c JOIN threads t ON t.project = c.project AND t.name = c.thread
        WHERE c.project = ?1 AND c.branch IN (?2, '') AND c.thread != ?3 AND c.spoke_at IS NOT NULL
        ORDER BY c.branch = ?2 DESC, c.spoke_at DESC LIMIT 1"""
    name: str | None = db.value(sql, project, branch, besides)
    return name


def make_pieces(db: Reader, project: int, name: str) -> list[ContextPiece]:
    """Quote a thread, newest first: the last words and command, the edited files, and the first request."""
    thread = threads.find(db, project, name)
    latest = [
        message
        for _, message in islice(threads.newest_first(db, threads.lineage(db, thread)), _MAX_READ_MESSAGES)
    ]
    spoken = [message for message in latest if message.role != "tool"][:_MAX_SPOKEN_MESSAGES]
    commands = [message for message in latest if message.role == "tool" and message.text.startswith("$ ")]
    sql = f"SELECT * FROM {threads.WITH_KINDS} WHERE thread = ? AND role = 'user' ORDER BY seq LIMIT 1"
    chosen = [*spoken, *commands[:1], *map(threads.as_message, db.rows(sql, thread)), *_edits(latest)]
    by_seq = {message.seq: message for message in chosen}
    return [_piece(name, by_seq[seq]) for seq in sorted(by_seq, reverse=True)]


def _edits(latest: list[Message]) -> Iterator[Message]:
    """Yield one message that lists all edited files, under the seq of the last edit."""
    edits = [message for message in latest if message.role == "tool" and message.text.startswith(_EDITED)]
    paths = dict.fromkeys(path for edit in edits for path in edit.text.removeprefix(_EDITED).split(", "))
    if edits:
        yield Message(
            seq=edits[0].seq, role="tool", at=edits[0].at, text=_EDITED + ", ".join(islice(paths, _MAX_FILES))
        )


def _piece(thread: str, message: Message) -> ContextPiece:
    text = message.text
    is_cut = len(text) > _MAX_CHARS
    if is_cut:
        text = f"{text[: _MAX_CHARS * 2 // 3]} [...] {text[-_MAX_CHARS // 3 :]}"
    origin = {"handoff": True, "role": message.role, "date": message.at[:10], "part": is_cut}
    return ContextPiece(
        threads.message_id(thread, message.seq), "message", "recent", text, origin, "it is the handoff"
    )
