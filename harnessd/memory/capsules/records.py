"""Capsules, as the database holds them. A version is stored when a handoff uses it, or an agent has improved it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from harness_protocol.capsules import Capsule, CapsuleItem
from harness_protocol.threads import Message
from harnessd.memory import threads
from harnessd.memory.capsules import extraction
from harnessd.store.transaction import Reader, Transaction, as_json

_MAX_VERSIONS = 20
_MAX_SPOKEN_MESSAGES = 120
_MAX_TOOL_MESSAGES = 200
_FIRST_MESSAGES = 3


class ConversationRef(NamedTuple):
    """A conversation that has messages."""

    thread: int
    name: str
    branch: str
    spoke_at: str


_CONVERSATIONS = """SELECT t.id, t.name, c.branch, c.spoke_at FROM conversations c
    JOIN threads t ON t.project = c.project AND t.name = c.thread WHERE c.project = ? AND c.spoke_at IS NOT NULL"""


def latest_conversations(
    db: Reader, project: int, limit: int, branch: str | None = None
) -> list[ConversationRef]:
    """List a project's conversations, or those on one branch, the latest first."""
    sql = f"{_CONVERSATIONS} AND c.branch = coalesce(?, c.branch) ORDER BY c.spoke_at DESC, t.id DESC LIMIT ?"
    return list(map(ConversationRef._make, db.rows(sql, project, branch, limit)))


def find_conversation(db: Reader, project: int, name: str) -> ConversationRef | None:
    return next(map(ConversationRef._make, db.rows(f"{_CONVERSATIONS} AND t.name = ?", project, name)), None)


def versions(db: Reader, conversation: ConversationRef, limit: int) -> list[Capsule]:
    """List the stored versions, the latest first."""
    last_seq = _last_seq(db, conversation.thread)
    sql = "SELECT * FROM capsules WHERE thread = ? ORDER BY version DESC LIMIT ?"
    return [
        Capsule(
            thread=conversation.name,
            branch=conversation.branch,
            version=row["version"],
            created_at=row["created_at"],
            through_seq=row["through_seq"],
            stale=row["through_seq"] < last_seq,
            distilled_by=row["distilled_by"],
            items=msgspec.json.decode(row["items"], type=list[CapsuleItem]),
        )
        for row in db.rows(sql, conversation.thread, limit)
    ]


def current(db: Reader, conversation: ConversationRef) -> Capsule:
    """Return the stored capsule or, if that is stale or there is none, a new one whose version is 0."""
    stored = versions(db, conversation, 1)
    if stored and not stored[0].stale:
        return stored[0]
    distilled = [item for capsule in stored for item in capsule.items if item.is_distilled]
    return draft(db, conversation, distilled)


def draft(db: Reader, conversation: ConversationRef, distilled: Sequence[CapsuleItem]) -> Capsule:
    return Capsule(
        thread=conversation.name,
        branch=conversation.branch,
        version=0,
        created_at=db.now,
        through_seq=_last_seq(db, conversation.thread),
        items=extraction.make_items(read_messages(db, conversation.thread), distilled),
    )


def store(db: Transaction, thread: int, capsule: Capsule) -> None:
    """Add a version, unless its thread has been forgotten or a handoff has stored the like meanwhile."""
    sql = "SELECT 1 FROM threads t JOIN messages m ON m.thread = t.id WHERE t.id = ? AND name = ? AND seq = ?"
    if not db.value(sql, thread, capsule.thread, capsule.through_seq):
        return
    sql = "SELECT coalesce(max(version), 0), coalesce(max(through_seq), 0) FROM capsules WHERE thread = ?"
    [(version, through_seq)] = db.rows(sql, thread)
    if through_seq >= capsule.through_seq and not capsule.distilled_by:
        return
    row = thread, version + 1, capsule.through_seq, capsule.distilled_by, db.now, as_json(capsule.items)
    db.execute("INSERT INTO capsules VALUES (?, ?, ?, ?, ?, ?)", *row)
    db.execute("DELETE FROM capsules WHERE thread = ? AND version <= ?", thread, version + 1 - _MAX_VERSIONS)


def read_messages(db: Reader, thread: int) -> list[Message]:
    """Read a conversation's first and latest messages, in the order of time, less those that were withdrawn.

    That is not the order of seqs, since an import appends what was left out before.
    """
    standing = """SELECT id FROM messages WHERE thread = ?1
        AND seq NOT IN (SELECT seq FROM withdrawn_messages WHERE thread = ?1)"""
    sql = f"""SELECT * FROM {threads.WITH_KINDS} WHERE id IN (
            SELECT * FROM ({standing} AND role = 'user' ORDER BY at, seq LIMIT {_FIRST_MESSAGES})
            UNION SELECT * FROM ({standing} AND role != 'tool' ORDER BY at DESC LIMIT {_MAX_SPOKEN_MESSAGES})
            UNION SELECT * FROM ({standing} AND role = 'tool' ORDER BY seq DESC LIMIT {_MAX_TOOL_MESSAGES})
        ) ORDER BY at, seq"""
    return list(map(threads.as_message, db.rows(sql, thread)))


def _last_seq(db: Reader, thread: int) -> int:
    return int(db.value("SELECT coalesce(max(seq), 0) FROM messages WHERE thread = ?", thread))
