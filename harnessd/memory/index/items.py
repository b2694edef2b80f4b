"""What is indexed: the parts of messages, memories and files, in one shape."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from sqlite3 import Row
from typing import NamedTuple

from harnessd.memory import chunking, cues, file_roles, gist, memories, threads
from harnessd.memory.cues import Trait
from harnessd.memory.index.layout import ShardId
from harnessd.memory.languages import detection
from harnessd.store.transaction import Reader
from harnessd.syntax.definitions import TYPE_KINDS, Definition

# How much of the message before is embedded with one, which may be a bare "yes, do that".
_LEAD_CHARS = 200


class IndexItem(NamedTuple):
    """A message, a memory or a chunk, or one part of a long one."""

    grp: int  # its thread, memory or file
    seq: int  # the message's seq, or the memory's change
    unit: int  # a hash of the whole text; items that share it make one hit
    at: int  # seconds since 1970, or 0 for a chunk
    chars: int  # of the whole text
    traits: int  # the bits of `cues.Trait`
    start_line: int
    end_line: int
    title: str  # the speaker, the topic, or the definitions around a chunk
    lead: str  # what is embedded before the text
    text: str
    defines: Sequence[Definition] = ()


class IndexRecord(NamedTuple):
    """A message or a memory, without its text. `number` is its place in the order of its shard's records."""

    number: int
    grp: int
    seq: int
    chars: int


def records(
    db: Reader, shard: ShardId, after: int, limit: int, *, newest_first: bool = False
) -> list[IndexRecord]:
    """List a shard's records whose numbers are above `after`."""
    if shard.kind == "message":
        sql = "SELECT number, thread, seq, chars FROM messages WHERE project = ? AND number > ?"
    else:
        sql = f"SELECT changed, number, changed, length(text) FROM {memories.LATEST} WHERE project = ? AND changed > ?"
    direction = "DESC" if newest_first else "ASC"
    rows = db.rows(f"{sql} ORDER BY 1 {direction} LIMIT ?", shard.owner, after, limit)
    return list(map(IndexRecord._make, rows))


def records_of_thread(db: Reader, thread: int, after_seq: int, limit: int) -> list[IndexRecord]:
    sql = "SELECT number, thread, seq, chars FROM messages WHERE thread = ? AND seq > ? ORDER BY seq LIMIT ?"
    return list(map(IndexRecord._make, db.rows(sql, thread, after_seq, limit)))


def last_record(db: Reader, shard: ShardId) -> int:
    """Return the number of a shard's newest record, or 0 if it has none."""
    newest = records(db, shard, 0, 1, newest_first=True)
    return newest[0].number if newest else 0


def of_record(db: Reader, shard: ShardId, record: IndexRecord) -> list[IndexItem]:
    """Read a message or a memory, and cut it into items."""
    if shard.kind == "memory":
        sql = f"""SELECT text, at, coalesce(topic, ''), json_extract(anchor, '$.path'),
            (SELECT group_concat(value, ' ') FROM json_each(paths)) FROM {memories.LATEST} WHERE number = ?"""
        [(text, at, topic, path, globs)] = db.rows(sql, record.grp)
        lead = " ".join(filter(None, [topic, path, globs]))
        return list(_parts(record, text, at, topic, lead, Trait.IS_THE_USERS.value))
    sql = f"""SELECT *, (SELECT substr(text, -{_LEAD_CHARS}) FROM messages WHERE thread = ?1 AND seq = ?2 - 1) AS lead,
            (SELECT name FROM threads WHERE id = ?1) AS thread_name
        FROM {threads.WITH_KINDS} WHERE thread = ?1 AND seq = ?2"""
    row: Row = db.rows(sql, record.grp, record.seq)[0]
    if row["tool_calls"]:
        text = threads.spoken(threads.load(db, row["id"]))
    else:
        text = row["text"]
    return list(_parts(record, text, row["at"], row["speaker"] or "", row["lead"] or "", _author_traits(row)))


def _author_traits(message: Row) -> int:
    if message["role"] == "tool":
        return (Trait.IS_A_TOOL_LINE | Trait.IS_MACHINE_MADE).value
    if message["role"] == "system":
        return Trait.IS_MACHINE_MADE.value
    if message["role"] != "user" or message["speaker"] or message["said_as"] == "plan":
        return 0
    traits = Trait.IS_THE_USERS
    if message["said_as"] == "typed":
        traits |= Trait.IS_TYPED
    if message["thread_name"].startswith(threads.RUN_PREFIX):
        traits |= Trait.IS_FEEDBACK
    return traits.value


def _parts(
    record: IndexRecord, text: str, at: str, title: str, lead: str, traits: int
) -> Iterator[IndexItem]:
    unit = unit_of(text)
    time = int(datetime.fromisoformat(at).timestamp())
    # A blank message has an item too, from which its thread's watermark is read.
    for part in chunking.of_message(text) or [chunking.TextPart("", 1, 1)]:
        yield IndexItem(
            grp=record.grp,
            seq=record.seq,
            unit=unit,
            at=time,
            chars=len(text),
            traits=traits | cues.traits_of(part.text) | _language_trait(part.text, traits),
            start_line=part.start_line,
            end_line=part.end_line,
            title=title,
            lead=lead,
            text=part.text,
        )
        # Only the first part follows the message before.
        lead = ""


def of_file(group: int, path: str, text: str) -> list[IndexItem]:
    """Cut a file into items."""
    machine_made = Trait.IS_MACHINE_MADE.value
    return [
        IndexItem(
            grp=group,
            seq=0,
            unit=unit_of(part.text),
            at=0,
            chars=len(part.text),
            traits=machine_made | _definition_traits(part.defines) | _language_trait(part.text, machine_made),
            start_line=part.start_line,
            end_line=part.end_line,
            title=part.within,
            lead=f"{path}\n{part.within}",
            text=part.text,
            defines=part.defines,
        )
        for part in chunking.of_file(path, text)
    ]


def _definition_traits(defined: Sequence[Definition]) -> int:
    kinds = {definition.kind for definition in defined}
    if kinds & TYPE_KINDS:
        return Trait.DEFINES_A_TYPE.value
    if kinds & {"function", "method", "macro"}:
        return Trait.DEFINES_A_FUNCTION.value
    return 0


def _language_trait(text: str, traits: int) -> int:
    is_code = traits & Trait.IS_MACHINE_MADE.value
    # Nearly all code is ASCII, and reading it would slow the indexing of a source.
    if is_code and text.isascii():
        return 0
    guess = detection.guess_of_code(text) if is_code else detection.guess(text)
    return Trait.IS_NOT_ENGLISH.value if guess.is_not_english else 0


def language_of(item: IndexItem) -> str:
    if item.traits & Trait.IS_NOT_ENGLISH.value:
        return detection.guess(item.text).language
    return detection.ENGLISH


def unit_of(text: str) -> int:
    """Hash a text, whatever its line ends and the white space around it."""
    return int.from_bytes(
        hashlib.blake2b(text.replace("\r\n", "\n").strip().encode(), digest_size=7).digest()
    )


def embedded_text(shard: ShardId, lead: str, text: str) -> str:
    """Return what a model is given for an item."""
    if shard.kind == "chunk":
        path, _, within = lead.rpartition("\n")
        if file_roles.is_code(path):
            return gist.of_chunk(path, within, text)
    return " ".join(f"{lead} {text}".split())


def searched_text(shard: ShardId, item: IndexItem) -> str:
    """Return the text whose words find an item. A message is not found by those of the one before it."""
    if shard.kind == "message":
        return item.text
    return f"{item.lead}\n{item.text}"
