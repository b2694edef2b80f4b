"""Threads and their messages, as the database holds them.

A message's `seq` counts within its thread, and its `number` within its project, which is the order of indexing. A
fork copies nothing: it reads its parent's messages up to the fork, and its own seqs go on from there.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from sqlite3 import Row
from typing import NamedTuple

import msgspec

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.framing import MAX_FRAME_BYTES
from harness_protocol.redaction import redact
from harness_protocol.threads import AppendMessage, ForgottenThreads, Message, Messages, Thread, ToolCall
from harnessd.clock import rfc3339
from harnessd.memory import titles
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.projects import project_records, quotas
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json

# A seq that is past every message.
NO_END = 2**62
# With room for its envelope, so that whatever is acknowledged can be read again.
MAX_MESSAGE_BYTES = MAX_FRAME_BYTES - 16 * 1024
RUN_PREFIX = "run:"
_MAX_FORK_DEPTH = 100
_ROWS_AT_ONCE = 50
# Messages, each with its `said_as` and `branch`. Those are null unless a hook or an import brought it.
# `withdrawn` is null unless it was taken back.
WITH_KINDS = """messages LEFT JOIN message_kinds USING (thread, seq)
    LEFT JOIN (SELECT *, seq AS withdrawn FROM withdrawn_messages) USING (thread, seq)"""

_THREADS = """SELECT t.name, p.name AS parent, t.fork_seq, t.created_at,
        coalesce(m.seq, t.fork_seq) AS seq, coalesce(m.at, t.created_at) AS updated_at
    FROM threads t LEFT JOIN threads p ON p.id = t.parent
    LEFT JOIN messages m ON m.thread = t.id AND m.seq = (SELECT max(seq) FROM messages WHERE thread = t.id)"""


class ThreadSpan(NamedTuple):
    """The messages of one thread, up to a seq."""

    thread: int
    last_seq: int


class MessageDraft(NamedTuple):
    """A message as it will be stored. From `role` on, the fields are in the order of the table's columns."""

    project_key: str
    thread: str
    role: Verbatim
    speaker: str | None
    at: Verbatim | None
    protected: bool
    tool_call_id: str | None
    chars: int
    tool_calls: Verbatim | None
    text: Verbatim


def draft(call: AppendMessage, project_key: str) -> MessageDraft:
    """Redact and check a message. That is done before the write, so that a huge one does not hold up the writer."""
    text = redact(call.text)
    tool_calls = as_json(call.tool_calls) if call.tool_calls else None
    chars = len(text) + len(tool_calls or "")
    # No character takes more than 6 bytes in JSON, so a short message need not be encoded.
    if chars * 6 > MAX_MESSAGE_BYTES and len(msgspec.json.encode([text, tool_calls])) > MAX_MESSAGE_BYTES:
        raise HarnessError(ErrorCode.TOO_LARGE, "The message is over 15.9 MiB.", "Send it as several.")
    at = Verbatim(utc(call.at)) if call.at else None
    role = Verbatim(call.role)
    return MessageDraft(
        project_key,
        call.thread,
        role,
        call.speaker,
        at,
        call.protected,
        call.tool_call_id,
        chars,
        tool_calls,
        Verbatim(text),
    )


def utc(written: str) -> str:
    """Convert an RFC 3339 time to the form that is stored. One without an offset is taken as UTC."""
    try:
        time = datetime.fromisoformat(written.strip().upper())
        return rfc3339(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        hint = "Write it as in 2026-05-08T13:56:00Z."
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{written!r} is not an RFC 3339 time.", hint) from None


def append(db: Transaction, drafts: Sequence[MessageDraft]) -> list[int]:
    """Record messages, of any threads and projects, and return their seqs."""
    now = Verbatim(db.now)
    rows = []
    seqs = [0] * len(drafts)
    for project_key in {draft.project_key for draft in drafts}:
        own = [(position, draft) for position, draft in enumerate(drafts) if draft.project_key == project_key]
        names = list(dict.fromkeys(draft.thread for _, draft in own))
        project, number, ends = _find_ends(db, project_key, names)
        for position, (_, name, role, speaker, at, *other_columns) in own:
            thread, last_seq = ends[name]
            seq = last_seq + 1
            number += 1
            ends[name] = (thread, seq)
            seqs[position] = seq
            rows.append((None, project, number, thread, seq, role, speaker, at or now, *other_columns))
        quotas.count(db, project, sum(draft.chars for _, draft in own))
        jobs.request_indexing(db, ShardId("message", project))
    db.insert_all("messages", rows)
    return seqs


def _find_ends(
    db: Transaction, project_key: str, names: list[str]
) -> tuple[int, int, dict[str, tuple[int, int]]]:
    """Return a project's id and last number, and each thread's id and last seq. What is missing is created.

    It is one query with one value, since this is on the path of every append.
    """
    # Without json(), newer versions of SQLite take a subquery's JSON for a string.
    sql = """SELECT json_array(p.id, (SELECT coalesce(max(number), 0) FROM messages WHERE project = p.id), json((
            SELECT json_group_array(json_array(
                name, id, coalesce((SELECT max(seq) FROM messages WHERE thread = threads.id), fork_seq)
            )) FROM threads WHERE project = p.id AND name IN (SELECT value FROM json_each(?))
        ))) FROM projects p WHERE key = ?"""
    found = db.value(
        sql, Verbatim(msgspec.json.encode(names).decode()), project_records.storable(project_key)
    )
    if found:
        project, last_number, known = msgspec.json.decode(found)
    else:
        project = project_records.ensure_id(db, project_key)
        last_number = 0
        known = []
    ends = {name: (thread, last_seq) for name, thread, last_seq in known}
    for name in names:
        if name not in ends:
            ends[name] = (_create(db, project, name), 0)
    return project, last_number, ends


def find(db: Reader, project: int, name: str) -> int:
    """Return the id of a project's thread, or 0 if it has none of this name."""
    return int(db.value("SELECT id FROM threads WHERE project = ? AND name = ?", project, name) or 0)


def require(db: Reader, project: int, name: str) -> int:
    """Return the id of a project's thread, or raise NOT_FOUND."""
    thread = find(db, project, name)
    if not thread:
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"This project has no thread {name!r}.", "See `hctl thread ls`."
        )
    return thread


def _create(db: Transaction, project: int, name: str, parent: int | None = None, fork_seq: int = 0) -> int:
    return db.insert(
        "threads", project=project, name=name, parent=parent, fork_seq=fork_seq, created_at=db.now
    )


def lineage(db: Reader, thread: int, last_seq: int = NO_END) -> list[ThreadSpan]:
    """List the spans that a thread sees, oldest first: those that it inherits, and then its own."""
    spans = []
    while thread:
        spans.append(ThreadSpan(thread, last_seq))
        [(thread, fork_seq)] = db.rows("SELECT parent, fork_seq FROM threads WHERE id = ?", thread)
        last_seq = min(last_seq, fork_seq)
    return spans[::-1]


def describe(db: Reader, thread: int) -> Thread:
    return db.records(Thread, f"{_THREADS} WHERE t.id = ?", thread)[0]


def listing(db: Reader, project: int, limit: int) -> list[Thread]:
    sql = f"{_THREADS} WHERE t.project = ? ORDER BY m.id DESC NULLS FIRST, t.id DESC LIMIT ?"
    found = db.records(Thread, sql, project, limit)
    for thread in found:
        thread.title = titles.of_thread(db, find(db, project, thread.name))
    return found


def fork(db: Transaction, project: int, parent_name: str, name: str, seq: int | None) -> Thread:
    """Create a thread that inherits another's messages up to `seq`, or else all of them."""
    parent = require(db, project, parent_name)
    last_seq = describe(db, parent).seq
    if seq is not None and seq > last_seq:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"{parent_name!r} ends at seq {last_seq}.", "Fork it there or earlier."
        )
    if find(db, project, name):
        raise HarnessError(ErrorCode.CONFLICT, f"There is already a thread {name!r}.", "Choose another name.")
    if len(lineage(db, parent)) > _MAX_FORK_DEPTH:
        message = f"Forks may be nested {_MAX_FORK_DEPTH} deep."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Fork an earlier thread, or start a new one.")
    if seq is None:
        seq = last_seq
    return describe(db, _create(db, project, name, parent, seq))


def read(db: Reader, thread: int, after: int, limit: int) -> Messages:
    """Read up to `limit` messages after a seq, and no more than fit one frame."""
    messages: list[Message] = []
    size = 0
    for message in islice(_oldest_first(db, lineage(db, thread), after), limit + 1):
        size += len(msgspec.json.encode(message)) + 1
        if len(messages) == limit or (messages and size > MAX_MESSAGE_BYTES):
            return Messages(messages=messages, more=True)
        messages.append(message)
    return Messages(messages=messages)


def _oldest_first(db: Reader, spans: list[ThreadSpan], after: int) -> Iterator[Message]:
    for thread, last_seq in spans:
        sql = (
            "SELECT id, chars FROM messages WHERE thread = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT 1001"
        )
        # By id, so that a page of huge messages is never all in memory.
        for row in db.rows(sql, thread, after, last_seq):
            yield load(db, row["id"])


def message_at(db: Reader, thread: int, seq: int) -> Message | None:
    found = next(_oldest_first(db, lineage(db, thread, seq), seq - 1), None)
    if found and found.seq == seq:
        return found
    return None


def newest_first(
    db: Reader, spans: list[ThreadSpan], *, only_protected: bool = False
) -> Iterator[tuple[str, Message]]:
    """Yield the messages of these spans, newest first, each with its thread's name. Withdrawn ones are left out."""
    sql = "SELECT id, seq FROM messages WHERE thread = ? AND seq <= ?"
    if only_protected:
        sql += " AND protected"
    sql += f" ORDER BY seq DESC LIMIT {_ROWS_AT_ONCE}"
    for thread, last_seq in reversed(spans):
        name = db.value("SELECT name FROM threads WHERE id = ?", thread)
        while rows := db.rows(sql, thread, last_seq):
            for row in rows:
                message = load(db, row["id"])
                if not message.withdrawn:
                    yield name, message
            last_seq = rows[-1]["seq"] - 1


def message_id(thread_name: str, seq: int) -> str:
    return f"{thread_name}#{seq}"


def load(db: Reader, row_id: int) -> Message:
    """Read the message that has this `id` in `messages`."""
    return as_message(db.rows(f"SELECT * FROM {WITH_KINDS} WHERE id = ?", row_id)[0])


def as_message(row: Row) -> Message:
    """Convert a row of `WITH_KINDS`."""
    return Message(
        seq=row["seq"],
        role=row["role"],
        text=row["text"],
        at=row["at"],
        speaker=row["speaker"],
        protected=bool(row["protected"]),
        tool_calls=msgspec.json.decode(row["tool_calls"] or "[]", type=list[ToolCall]),
        tool_call_id=row["tool_call_id"],
        said_as=row["said_as"],
        branch=row["branch"] or None,
        withdrawn=bool(row["withdrawn"]),
    )


def spoken(message: Message) -> str:
    """A message's text, and the tool calls that it makes."""
    calls = (f"[tool call {call.id}] {call.name} {call.arguments}".rstrip() for call in message.tool_calls)
    return "\n".join(filter(None, [message.text, *calls]))


def family_to_forget(db: Reader, project: int, name: str, *, with_forks: bool) -> list[Row]:
    """The id and name of a thread and of each of its forks, youngest first. Forks need `with_forks`."""
    family = db.rows(
        """WITH RECURSIVE family (id) AS (SELECT ? UNION SELECT t.id FROM threads t JOIN family ON t.parent = family.id)
        SELECT id, name FROM threads WHERE id IN family ORDER BY id DESC""",
        require(db, project, name),
    )
    names = [row["name"] for row in reversed(family)]
    if names[1:] and not with_forks:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Other threads are forks of {name!r}, and share its messages: {', '.join(names[1:20])}.",
            "Nothing was forgotten. The option --with-forks covers them too; see what they hold first.",
        )
    return family


def forget(db: Transaction, project: int, name: str, *, with_forks: bool) -> ForgottenThreads:
    """Delete a thread and its forks, and say which memories were promoted from them. Those stay."""
    family = family_to_forget(db, project, name, with_forks=with_forks)
    personal = project_records.find_id(db, project_records.PERSONAL)
    deleted_messages = 0
    promoted = []
    db.execute("DELETE FROM injections")
    for thread, thread_name in family:
        chars = int(db.value("SELECT total(chars) FROM messages WHERE thread = ?", thread))
        quotas.count(db, project, -chars)
        deleted_messages += db.execute("DELETE FROM messages WHERE thread = ?", thread)
        db.execute("DELETE FROM threads WHERE id = ?", thread)
        db.execute("DELETE FROM builds WHERE project = ? AND thread = ?", project, thread_name)
        sql = "SELECT id FROM memories WHERE origin_thread = ? AND project IN (?, ?)"
        promoted += [row["id"] for row in db.rows(sql, thread_name, project, personal)]
    jobs.request_erasure(db, ShardId("message", project), [row["id"] for row in family])
    names = [row["name"] for row in reversed(family)]
    sql = "SELECT DISTINCT name FROM merged_messages JOIN threads ON id = thread WHERE fork = ?"
    merged_into = [parent for (parent,) in db.rows(sql, family[-1]["id"])]
    return ForgottenThreads(
        threads=names, messages=deleted_messages, promoted=promoted, merged_into=merged_into
    )
