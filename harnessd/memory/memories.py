"""Memories and their revisions, as the database holds them.

Clients know a memory by its `id` or its topic; inside the daemon it goes by its `number`. Revisions are only ever
added, and have random ids, so the histories from two machines can be merged.
"""

import secrets
from collections.abc import Callable, Iterable
from datetime import datetime
from sqlite3 import Row
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import Anchor, ForgottenMemory, Memory, Revision, Scope
from harness_protocol.redaction import redact
from harnessd.clock import rfc3339
from harnessd.memory import times
from harnessd.memory.anchors import WorkTree
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.projects import project_records
from harnessd.store.transaction import Reader, Transaction, as_json

# Joins each memory `m` to its latest revision `r`.
LATEST = "memories m JOIN revisions r ON r.memory = m.number AND r.id = m.latest"


class Owners(NamedTuple):
    """The ids of the projects whose memories a caller sees. 0 stands for none."""

    project: int
    personal: int


class NewMemory(NamedTuple):
    """What `add` and `promote` save."""

    action: str
    text: str
    scope: Scope
    topic: str | None
    anchor: Anchor | None
    protect: bool
    reason: str | None
    origin_thread: str | None = None
    origin_seq: int | None = None
    unless_known: bool = False  # without a topic, save nothing if a memory has this very text
    paths: list[str] | None = None  # None keeps those of the topic's memory
    expires: str | None = None  # as the caller wrote it


def owners(db: Reader, project_key: str, scope: Scope | None = None) -> Owners:
    """Return whose memories a project sees: its own, the personal ones or, without a scope, both."""
    project = project_records.find_id(db, project_key)
    personal = project_records.find_id(db, project_records.PERSONAL)
    if scope == "project":
        return Owners(project, 0)
    if scope == "personal":
        return Owners(0, personal)
    return Owners(project, personal)


def find(db: Reader, project_key: str, name: str) -> int:
    """Return the number of the memory with this id, topic, or unique prefix of an id.

    The project's own goes before a personal one.
    """
    visible = owners(db, project_key)
    name = fold(name)
    sql = "SELECT number FROM memories WHERE project = ?1 AND (id = ?2 OR folded_topic = ?2)"
    for owner in visible:
        number = db.value(sql, owner, name)
        if number:
            return int(number)
    sql = "SELECT number, id FROM memories WHERE project IN (?1, ?2) AND id > ?3 AND id < ?3 || '~' LIMIT 5"
    rows = db.rows(sql, *visible, name)
    if not name or not rows:
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no memory {name!r} here.", "See `hctl memory ls`.")
    if len(rows) > 1:
        message = f"Several memories start with {name!r}: {', '.join(row['id'] for row in rows)}."
        raise HarnessError(ErrorCode.CONFLICT, message, "Give more of the id.")
    return int(rows[0]["number"])


def is_named(db: Reader, project_key: str, name: str) -> bool:
    """Whether any memory has this topic, or an id that begins so."""
    sql = "SELECT 1 FROM memories WHERE project IN (?1, ?2) AND (folded_topic = ?3 OR substr(id, 1, length(?3)) = ?3)"
    return bool(db.value(sql, *owners(db, project_key), fold(name)))


def fold(topic: str) -> str:
    """Return the form in which topics are compared, whatever their letter case and spacing."""
    return " ".join(topic.casefold().split())


def save(db: Transaction, project_key: str, statement: NewMemory, require_person: Callable[[], None]) -> int:
    """Save a statement as a new memory, or as a revision of the one with its topic. Return the memory's number.

    `require_person` raises if the caller may not touch what is protected.
    """
    if statement.scope == "project":
        owner_key = project_key
    else:
        owner_key = project_records.PERSONAL
    owner = project_records.ensure_id(db, owner_key)
    number = with_topic(db, owner, statement.topic)
    if statement.unless_known and not statement.topic:
        number = with_text(db, owner, statement.text, statement.paths)
        if number:
            _confirm(db, number, statement)
            return number
    is_protected = statement.protect or bool(number and latest(db, number).protected)
    if is_protected:
        require_person()
    limits = limits_from(db, statement.paths, statement.expires)
    if number and has_expired(db, latest(db, number)):
        limits.setdefault("expires_at", None)
    action = statement.action
    if not number:
        number = create(db, owner, secrets.token_hex(6), statement.topic)
    elif action == "add":
        action = "edit"
    if statement.origin_thread:
        set_origin(db, number, statement.origin_thread, statement.origin_seq)
    revise(
        db,
        number,
        action,
        statement.reason,
        text=statement.text,
        anchor=statement.anchor,
        protected=is_protected,
        **limits,
    )
    return number


def _confirm(db: Transaction, number: int, statement: NewMemory) -> None:
    """Renew the anchor and the expiry of a memory that has been stated again, unless it is protected."""
    present = latest(db, number)
    if present.protected:
        return
    changes = limits_from(db, None, statement.expires)
    anchor = statement.anchor
    is_chosen = present.anchor is not None and not present.anchor.is_automatic
    if anchor and not (anchor.is_automatic and is_chosen):
        changes["anchor"] = anchor
    revise(db, number, "edit", statement.reason, **changes)


def limits_from(db: Reader, paths: list[str] | None, expires: str | None) -> dict[str, Any]:
    """Return the fields of a revision that say where and how long it applies, as far as a caller gave them."""
    limits: dict[str, Any] = {}
    if paths is not None:
        limits["paths"] = paths
    if expires is not None:
        limits["expires_at"] = times.expiry(expires, db.wall_time)
    return limits


def has_expired(db: Reader, revision: Revision) -> bool:
    return revision.expires_at is not None and revision.expires_at <= db.now


def _as_stored(text: str) -> str:
    return redact(text).replace("\r\n", "\n").strip()


def with_text(db: Reader, owner: int, text: str, paths: list[str] | None) -> int:
    """Return the number of a memory in force that has this text and, if they are given, these paths. Or else 0."""
    sql = f"""SELECT number FROM {LATEST} WHERE project = ? AND text = ? AND paths = coalesce(?, paths)
        AND coalesce(expires_at > ?, 1)"""
    wanted_paths = None if paths is None else as_json(paths)
    return int(db.value(sql, owner, _as_stored(text), wanted_paths, db.now) or 0)


def with_topic(db: Reader, owner: int, topic: str | None) -> int:
    """Return the number of the project's memory with this topic, or 0."""
    sql = "SELECT number FROM memories WHERE project = ? AND folded_topic = ?"
    return int(db.value(sql, owner, fold(topic or "")) or 0)


def create(db: Transaction, owner: int, memory_id: str, topic: str | None) -> int:
    """Create a memory that has no revision yet, and return its number."""
    topic = (topic or "").strip() or None
    return db.insert("memories", project=owner, id=memory_id, topic=topic, folded_topic=topic and fold(topic))


def set_origin(db: Transaction, number: int, thread: str, seq: int | None) -> None:
    db.execute("UPDATE memories SET origin_thread = ?, origin_seq = ? WHERE number = ?", thread, seq, number)


def revise(db: Transaction, number: int, action: str, reason: str | None, **changes: Any) -> None:
    """Add a revision with these fields changed, unless it would change nothing."""
    if "text" in changes:
        changes["text"] = _as_stored(changes["text"])
        if not changes["text"]:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS, "The memory is empty.", "Say what is to be remembered."
            )
    earlier = _revisions(db.rows(f"SELECT r.* FROM {LATEST} WHERE m.number = ?", number))
    facts: dict[str, Any] = {
        "id": secrets.token_hex(8),
        "action": action,
        "by": db.origin.actor,
        "via": db.origin.provenance,
        "reason": reason,
    }
    if not earlier:
        merge(db, number, [Revision(**facts, **changes, at=db.now)])
        return
    changed = structs.replace(earlier[0], **changes)
    if changed != earlier[0]:
        # Later than the last, even if that came from a machine whose clock is ahead.
        at = rfc3339(max(db.wall_time, datetime.fromisoformat(changed.at).timestamp() + 0.002))
        merge(db, number, [structs.replace(changed, **facts, at=at)])


def merge(db: Transaction, number: int, revisions: Iterable[Revision]) -> bool:
    """Add the revisions that a memory lacks, and return whether there were any."""
    added = 0
    for revision in revisions:
        added += db.execute(
            "INSERT OR IGNORE INTO revisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            number,
            revision.id,
            revision.at,
            revision.action,
            revision.protected,
            revision.anchor and as_json(revision.anchor),
            revision.by,
            revision.via,
            revision.reason and redact(revision.reason),
            redact(revision.text),
            as_json(revision.paths),
            revision.expires_at,
        )
    if not added:
        return False
    # `changed` orders a project's memories by their last change, which is how the index knows what it lacks.
    owner = db.value(
        """UPDATE memories SET
            (latest, protected) =
                (SELECT id, protected FROM revisions WHERE memory = ?1 ORDER BY at DESC, id LIMIT 1),
            changed = 1 + (SELECT max(changed) FROM memories other WHERE other.project = memories.project)
        WHERE number = ?1 RETURNING project""",
        number,
    )
    jobs.request_indexing(db, ShardId("memory", owner))
    return True


def id_of(db: Reader, number: int) -> str:
    return str(db.value("SELECT id FROM memories WHERE number = ?", number))


def owner_of(db: Reader, number: int) -> int:
    """Return the id of the project that a memory belongs to."""
    return int(db.value("SELECT project FROM memories WHERE number = ?", number))


def is_personal(db: Reader, number: int) -> bool:
    return owner_of(db, number) == project_records.find_id(db, project_records.PERSONAL)


def latest(db: Reader, number: int) -> Revision:
    return _revisions(db.rows(f"SELECT r.* FROM {LATEST} WHERE m.number = ?", number))[0]


def history(db: Reader, number: int) -> list[Revision]:
    return _revisions(db.rows("SELECT * FROM revisions WHERE memory = ? ORDER BY at, id DESC", number))


def _revisions(rows: Iterable[Row]) -> list[Revision]:
    revisions = []
    for row in rows:
        decoded = {name: msgspec.json.decode(row[name] or "null") for name in ("anchor", "paths")}
        revisions.append(msgspec.convert(dict(row) | decoded | {"by": row["actor"]}, Revision, strict=False))
    return revisions


def describe(db: Reader, number: int, tree: WorkTree) -> Memory:
    """Describe a memory for clients. Does blocking I/O, to check the code that the memory is about."""
    rows = db.rows(
        """SELECT m.*, p.key, count(*) AS revision, min(r.at) AS created_at FROM memories m
        JOIN projects p ON p.id = m.project JOIN revisions r ON r.memory = m.number
        WHERE m.number = ? GROUP BY m.number""",
        number,
    )
    if not rows:
        raise HarnessError(ErrorCode.NOT_FOUND, "That memory has been forgotten.", "See `hctl memory ls`.")
    row = rows[0]
    now = latest(db, number)
    if now.anchor:
        about, stale_reason = tree.check_anchor(now.anchor)
    else:
        about, stale_reason = (None, None)
    return Memory(
        **{
            name: row[name]
            for name in ("id", "topic", "revision", "origin_thread", "origin_seq", "created_at")
        },
        scope="personal" if row["key"] == project_records.PERSONAL else "project",
        text=now.text,
        protected=now.protected,
        about=about,
        stale=stale_reason is not None,
        stale_reason=stale_reason,
        by=now.by,
        via=now.via,
        reason=now.reason,
        updated_at=now.at,
        paths=now.paths,
        expires_at=now.expires_at,
        expired=has_expired(db, now),
    )


def newest_first(db: Reader, visible: Owners) -> list[int]:
    sql = f"SELECT m.number FROM {LATEST} WHERE m.project IN (?, ?) ORDER BY r.at DESC, m.number DESC"
    return [row[0] for row in db.rows(sql, *visible)]


def protected(db: Reader, visible: Owners) -> list[int]:
    """List the protected memories that have not expired, oldest first, so that a new one moves no other in a prompt."""
    sql = f"""SELECT number FROM {LATEST} WHERE project IN (?, ?) AND m.protected AND coalesce(expires_at > ?, 1)
        ORDER BY number"""
    return [row[0] for row in db.rows(sql, *visible, db.now)]


def expired(db: Reader, visible: Owners) -> set[int]:
    """Return the numbers of the memories that have expired."""
    sql = """SELECT memory FROM revisions r CROSS JOIN memories m ON m.number = r.memory AND m.latest = r.id
        WHERE project IN (?, ?) AND expires_at <= ?"""
    return {row[0] for row in db.rows(sql, *visible, db.now)}


def with_paths(db: Reader, visible: Owners) -> dict[int, list[str]]:
    """Return the globs of each memory that has any, by its number."""
    sql = """SELECT memory, paths FROM revisions r CROSS JOIN memories m ON m.number = r.memory AND m.latest = r.id
        WHERE project IN (?, ?) AND paths != '[]'"""
    return {number: msgspec.json.decode(paths) for number, paths in db.rows(sql, *visible)}


def forget(db: Transaction, number: int) -> ForgottenMemory:
    """Delete a memory. The ids of its revisions are kept, so that an import does not bring it back."""
    [row] = db.rows("SELECT * FROM memories WHERE number = ?", number)
    sql = "INSERT OR IGNORE INTO forgotten_revisions SELECT ?, id FROM revisions WHERE memory = ?"
    db.execute(sql, row["project"], number)
    db.execute("DELETE FROM memories WHERE number = ?", number)
    db.execute("DELETE FROM injections")
    jobs.request_erasure(db, ShardId("memory", row["project"]), [number])
    return ForgottenMemory(id=row["id"], origin_thread=row["origin_thread"])
