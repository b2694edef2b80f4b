"""Consumers, their cursors and their dead letters, as the database holds them."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol.consumers import Consumer, DeadLetter
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import Event
from harnessd.config import toml_file
from harnessd.store import events
from harnessd.store.event_types import EVENT_TYPES
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json
from harnessd.work import outbox

FORWARD = "events.forward"
MAX_CONSUMERS = 16
_WANTED = """id > ?1 AND (?2 IS NULL OR project = ?2)
    AND (?3 = '[]' OR EXISTS (SELECT 1 FROM json_each(?3) WHERE events.type GLOB value))"""


class ConsumerSpec(Struct, kw_only=True):
    """`sink` names the kind of destination. Commands are kept exactly, since they are to be run."""

    sink: str = "command"
    command: list[str]
    cwd: str
    env: dict[str, str]
    types: list[str]
    project: str | None
    tries: int
    limit_s: float


class ConsumerRecord(NamedTuple):
    name: str
    spec: ConsumerSpec
    cursor: int
    replays: int
    failures: int
    error: str | None
    is_paused: bool

    @property
    def condition(self) -> tuple[int, Verbatim | None, Verbatim]:
        project = self.spec.project
        return (
            self.cursor,
            Verbatim(project) if project else None,
            Verbatim(msgspec.json.encode(self.spec.types).decode()),
        )


def all_of(db: Reader) -> list[ConsumerRecord]:
    sql = "SELECT name, spec, cursor, replays, failures, error, is_paused FROM consumers ORDER BY name"
    return [
        ConsumerRecord(name, msgspec.json.decode(spec, type=ConsumerSpec), *rest)
        for name, spec, *rest in db.rows(sql)
    ]


def list_troubled(db: Reader) -> list[str]:
    """Name the consumers that are paused, or have dead letters."""
    sql = "SELECT name FROM consumers WHERE is_paused OR EXISTS (SELECT 1 FROM dead_letters WHERE consumer = name)"
    return [name for (name,) in db.rows(sql)]


def find(db: Reader, name: str) -> ConsumerRecord | None:
    return next((each for each in all_of(db) if each.name == name.strip().lower()), None)


def require(db: Reader, name: str) -> ConsumerRecord:
    if found := find(db, name):
        return found
    known = [each.name for each in all_of(db)]
    fix = toml_file.did_you_mean(name, known) if known else "Add one with `hctl consumer add`."
    raise HarnessError(ErrorCode.NOT_FOUND, f"There is no consumer {name!r}.", fix)


def describe(db: Reader, stored: ConsumerRecord) -> Consumer:
    return Consumer(
        name=stored.name,
        command=stored.spec.command,
        types=stored.spec.types,
        project=stored.spec.project,
        cursor=stored.cursor,
        behind=db.value(f"SELECT count(*) FROM events WHERE {_WANTED}", *stored.condition),
        dead_letters=db.value("SELECT count(*) FROM dead_letters WHERE consumer = ?", stored.name),
        is_paused=bool(stored.is_paused),
        error=stored.error,
    )


def add(db: Transaction, name: str, spec: ConsumerSpec, after: int | None) -> Consumer:
    if find(db, name := name.strip().lower()):
        raise HarnessError(
            ErrorCode.CONFLICT, f"There is a consumer {name!r} already.", "Choose another name."
        )
    if len(all_of(db)) >= MAX_CONSUMERS:
        raise HarnessError(
            ErrorCode.TOO_LARGE, f"There may be {MAX_CONSUMERS} consumers.", "Have one serve several ends."
        )
    for pattern in spec.types:
        if not db.value("SELECT 1 FROM json_each(?) WHERE value GLOB ?", as_json(EVENT_TYPES), pattern):
            fix = toml_file.did_you_mean(pattern, EVENT_TYPES)
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"No type of event matches {pattern!r}.", fix)
    stored = Verbatim(msgspec.json.encode(spec).decode())
    # A delivery to a former consumer of this name may still be under way.
    db.insert(
        "consumers", name=name, spec=stored, cursor=0, replays=int(db.wall_time * 1000), created_at=db.now
    )
    return resume(
        db, name, events.latest_id(db, events.Scope()) if after is None else after, dead_letters=False
    )


def remove(db: Transaction, name: str) -> Consumer:
    removed = describe(db, require(db, name))
    db.execute("DELETE FROM consumers WHERE name = ?", removed.name)
    return removed


def resume(db: Transaction, name: str, after: int | None, *, dead_letters: bool) -> Consumer:
    name = require(db, name).name
    if after is not None and after > (latest := events.latest_id(db, events.Scope())):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"The log ends at event {latest}.", "See `hctl events --all`."
        )
    sql = """UPDATE consumers SET cursor = coalesce(?1, cursor), replays = replays + (?1 IS NOT NULL),
        failures = 0, is_paused = 0 WHERE name = ?2"""
    db.execute(sql, after, name)
    db.execute("UPDATE dead_letters SET is_retried = 1 WHERE consumer = ? AND ?", name, dead_letters)
    outbox.schedule(db, partition(name), FORWARD, None)
    return describe(db, require(db, name))


def partition(name: str) -> str:
    return f"consumer:{name}"


def upcoming(db: Reader, stored: ConsumerRecord, limit: int) -> list[Event]:
    return events.matching(db, f"{_WANTED} ORDER BY id LIMIT {limit}", *stored.condition)


def retried(db: Reader, name: str) -> list[Event]:
    return events.matching(
        db, "id = (SELECT min(event) FROM dead_letters WHERE consumer = ? AND is_retried)", name
    )


def set_progress(db: Transaction, name: str, cursor: int, failures: int, error: str | None) -> None:
    db.execute(
        "UPDATE consumers SET cursor = ?, failures = ?, error = ? WHERE name = ?",
        cursor,
        failures,
        error,
        name,
    )


def add_dead_letter(db: Transaction, name: str, event_id: int, error: str) -> None:
    db.execute("INSERT OR REPLACE INTO dead_letters VALUES (?, ?, ?, ?, 0)", name, event_id, error, db.now)


def delete_dead_letters(db: Transaction, name: str, first_id: int, last_id: int) -> None:
    db.execute(
        "DELETE FROM dead_letters WHERE consumer = ? AND event BETWEEN ? AND ?", name, first_id, last_id
    )


def dead_letters(db: Reader, name: str, after: int, limit: int) -> list[DeadLetter]:
    sql = "SELECT event, error, at FROM dead_letters WHERE consumer = ? AND event > ? ORDER BY event LIMIT ?"
    return [
        DeadLetter(event=events.matching(db, "id = ?", event)[0], error=error, at=at)
        for event, error, at in db.rows(sql, require(db, name).name, after, limit)
    ]
