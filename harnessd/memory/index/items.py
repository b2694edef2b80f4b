"""What is indexed: the parts of messages, memories and files, in one shape."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from sqlite3 import Row
from typing import NamedTuple

from harnessd.memory import chunking, cues, memories, threads
from harnessd.memory.index.layout import ShardId
from harnessd.store.transaction import Reader

# How much of the message before is embedded with one, which may be a bare "yes, do that".
_LEAD_CHARS = 200


class IndexItem(NamedTuple):
    """`grp` is a thread, a memory or a file, and `seq` the message or the memory's change.

    `title` is a speaker, a topic or the definitions around a chunk, and `lead` what is embedded before the
    text. Items with one `unit` are the same text or parts of it, and make one hit.
    """

    grp: int
    seq: int
    unit: int
    at: int
    chars: int
    traits: int
    start_line: int
    end_line: int
    title: str
    lead: str
    text: str


class IndexRecord(NamedTuple):
    """A message or a memory, without its text. `number` is its place in the order of its shard's records."""

    number: int
    grp: int
    seq: int
    chars: int


def records(
    db: Reader, shard: ShardId, after: int, limit: int, *, newest_first: bool = False
) -> list[IndexRecord]:
    sql = (
        "SELECT number, thread, seq, chars FROM messages WHERE project = ? AND number > ?"
        if shard.kind == "message"
        else f"SELECT changed, number, changed, length(text) FROM {memories.LATEST} WHERE project = ? AND changed > ?"
    )
    rows = db.rows(f"{sql} ORDER BY 1 {'DESC' * newest_first} LIMIT ?", shard.owner, after, limit)
    return list(map(IndexRecord._make, rows))


def records_of_thread(db: Reader, thread: int, after_seq: int, limit: int) -> list[IndexRecord]:
    sql = "SELECT number, thread, seq, chars FROM messages WHERE thread = ? AND seq > ? ORDER BY seq LIMIT ?"
    return list(map(IndexRecord._make, db.rows(sql, thread, after_seq, limit)))


def last_record(db: Reader, shard: ShardId) -> int:
    return sum(record.number for record in records(db, shard, 0, 1, newest_first=True))


def of_record(db: Reader, shard: ShardId, record: IndexRecord) -> list[IndexItem]:
    if shard.kind == "memory":
        sql = f"SELECT text, at, coalesce(topic, '') AS topic, json_extract(anchor, '$.path') FROM {memories.LATEST}"
        [(text, at, topic, path)] = db.rows(f"{sql} WHERE number = ?", record.grp)
        return list(_parts(record, text, at, topic, f"{topic} {path or ''}".strip()))
    sql = f"""SELECT *, (SELECT substr(text, -{_LEAD_CHARS}) FROM messages WHERE thread = ?1 AND seq = ?2 - 1) AS lead
        FROM messages WHERE thread = ?1 AND seq = ?2"""
    row: Row = db.rows(sql, record.grp, record.seq)[0]
    text = threads.spoken(threads.as_message(row)) if row["tool_calls"] else row["text"]
    return list(_parts(record, text, row["at"], row["speaker"] or "", row["lead"] or ""))


def _parts(record: IndexRecord, text: str, at: str, title: str, lead: str) -> Iterator[IndexItem]:
    unit, time = unit_of(text), int(datetime.fromisoformat(at).timestamp())
    # A blank message has an item too, from which its thread's watermark is read.
    for number, part in enumerate(chunking.of_message(text) or [chunking.TextPart("", 1, 1)]):
        traits = cues.traits_of(part.text)
        lines = part.start_line, part.end_line
        yield IndexItem(
            record.grp,
            record.seq,
            unit,
            time,
            len(text),
            traits,
            *lines,
            title,
            "" if number else lead,
            part.text,
        )


def of_file(group: int, path: str, text: str) -> list[IndexItem]:
    return [
        IndexItem(
            group,
            0,
            unit_of(part.text),
            0,
            len(part.text),
            0,
            part.start_line,
            part.end_line,
            part.within,
            f"{path} {part.within}",
            part.text,
        )
        for part in chunking.of_file(path, text)
    ]


def unit_of(text: str) -> int:
    return int.from_bytes(
        hashlib.blake2b(text.replace("\r\n", "\n").strip().encode(), digest_size=7).digest()
    )


def searched_text(shard: ShardId, item: IndexItem) -> str:
    """A message is not found by the words of the one before it."""
    return item.text if shard.kind == "message" else f"{item.lead}\n{item.text}"
