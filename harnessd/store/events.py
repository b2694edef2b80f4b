"""The append-only event log. Each run's events form a hash chain."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from harness_protocol.events import Event, digest, event_hash
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Reader, Transaction, as_json

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class EventAppended:
    """The notice that an event has been committed."""

    id: int


@dataclass(frozen=True)
class Scope:
    """What an event belongs to, or which events are wanted: one run's, or else one project's, or else all."""

    run: str | None = None
    git_dir: Path | None = None  # git's common directory
    issue: str | None = None  # that of the run

    def condition(self) -> tuple[str, object]:
        """Return an SQL condition with one parameter, and that parameter's value."""
        if self.run:
            return "run = ?", self.run
        if self.git_dir:
            return "git_dir = ?", self.git_dir
        return "?", True


def append(
    db: Transaction, scope: Scope, event_type: EventType, revision: str | None, /, **payload: Any
) -> int:
    """Record an event in the transaction of the change that it tells of, and return its id."""
    # The hashes must cover what is stored, so redaction comes first.
    stored_payload = as_json(payload)
    origin = db.origin
    event = Event(
        id=latest_id(db, Scope()) + 1,
        type=event_type,
        schema_version=SCHEMA_VERSION,
        time=db.now,
        actor=origin.actor,
        run=scope.run,
        issue=scope.issue,
        revision=revision,
        correlation_id=origin.correlation_id,
        idempotency_key=origin.idempotency_key,
        provenance=origin.provenance,
        payload=None,
        payload_digest=digest(msgspec.json.decode(stored_payload.encode())),
        previous_hash=db.value("SELECT hash FROM events WHERE run = ? ORDER BY id DESC LIMIT 1", scope.run),
        hash="",
    )
    columns = msgspec.structs.asdict(event) | {"payload": stored_payload, "hash": event_hash(event)}
    db.insert("events", git_dir=scope.git_dir, **columns)
    db.announce(EventAppended(event.id))
    return event.id


def move_project(db: Transaction, old_git_dir: str, new_git_dir: str) -> None:
    """Have a repository's events follow it. The hash of an event does not cover its project."""
    if old_git_dir != new_git_dir:
        db.execute("UPDATE events SET git_dir = ? WHERE git_dir = ?", new_git_dir, old_git_dir)


def erase_project(db: Transaction, git_dir: str) -> None:
    """Empty a repository's events. The rows stay, so that cursors and hash chains hold."""
    db.execute("UPDATE events SET payload = NULL WHERE git_dir = ? AND payload IS NOT NULL", git_dir)
    db.execute("UPDATE events SET git_dir = NULL WHERE git_dir = ?", git_dir)


def erase_run(db: Transaction, run_id: str) -> None:
    """Empty a run's events, whichever repository they were recorded under."""
    db.execute("UPDATE events SET payload = NULL WHERE run = ? AND payload IS NOT NULL", run_id)
    db.execute("UPDATE events SET git_dir = NULL WHERE run = ?", run_id)


def latest_id(db: Reader, scope: Scope) -> int:
    return cursor_before_last(db, scope, 0)


def cursor_before_last(db: Reader, scope: Scope, count: int) -> int:
    """The cursor from which exactly the last `count` events follow."""
    where, value = scope.condition()
    return (
        db.value(f"SELECT id FROM events WHERE {where} ORDER BY id DESC LIMIT 1 OFFSET ?", value, count) or 0
    )


def cursor_before_latest(db: Reader, run_id: str, event_type: str) -> int:
    return db.value("SELECT max(id) - 1 FROM events WHERE run = ? AND type = ?", run_id, event_type) or 0


def page(db: Reader, scope: Scope, after: int, limit: int) -> list[Event]:
    where, value = scope.condition()
    return matching(db, f"{where} AND id > ? ORDER BY id LIMIT ?", value, after, limit)


def matching(db: Reader, condition: str, *values: object) -> list[Event]:
    """List the events that meet an SQL condition, which may end in ORDER BY and LIMIT."""
    return [
        msgspec.convert(dict(row) | {"payload": msgspec.json.decode(row["payload"] or "null")}, Event)
        for row in db.rows(f"SELECT * FROM events WHERE {condition}", *values)
    ]
