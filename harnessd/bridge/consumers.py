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
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json, exact_json
from harnessd.work import outbox

FORWARD = "events.forward"
MAX_CONSUMERS = 16
# The events that a consumer has yet to get. Its parameters are `ConsumerRecord.filter_values`.
_WANTED = """id > ?1 AND (?2 IS NULL OR git_dir = ?2)
    AND (?3 = '[]' OR EXISTS (SELECT 1 FROM json_each(?3) WHERE events.type GLOB value))"""


class ConsumerSpec(Struct, kw_only=True):
    """How a consumer was set up. It is stored unredacted, since its command is to be run."""

    sink: str = "command"  # the kind of destination
    command: list[str]
    cwd: str
    env: dict[str, str]
    types: list[str]  # globs of the types of event that it gets; empty for all
    git_dir: str | None = msgspec.field(name="project")  # set if it gets only one repository's events
    tries: int  # after so many failures, an event becomes a dead letter
    limit_s: float


class ConsumerRecord(NamedTuple):
    """A row of `consumers`."""

    name: str
    spec: ConsumerSpec
    cursor: int  # the id of the last event that it is done with
    replays: int  # changes whenever a person moves the cursor, which voids a delivery that is under way
    failures: int  # on the event after the cursor
    error: str | None
    is_paused: bool

    @property
    def filter_values(self) -> tuple[int, Verbatim | None, Verbatim]:
        git_dir = Verbatim(self.spec.git_dir) if self.spec.git_dir else None
        return self.cursor, git_dir, exact_json(self.spec.types)


def all_of(db: Reader) -> list[ConsumerRecord]:
    """List all consumers, by name."""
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
    return next((consumer for consumer in all_of(db) if consumer.name == name.strip().lower()), None)


def require(db: Reader, name: str) -> ConsumerRecord:
    """Find a consumer, or raise NOT_FOUND with the likeliest name."""
    found = find(db, name)
    if found:
        return found
    known = [consumer.name for consumer in all_of(db)]
    if known:
        fix = toml_file.did_you_mean(name, known)
    else:
        fix = "Add one with `hctl consumer add`."
    raise HarnessError(ErrorCode.NOT_FOUND, f"There is no consumer {name!r}.", fix)


def describe(db: Reader, consumer: ConsumerRecord) -> Consumer:
    """Describe a consumer for clients, with how far behind it is."""
    return Consumer(
        name=consumer.name,
        command=consumer.spec.command,
        types=consumer.spec.types,
        project=consumer.spec.git_dir,
        cursor=consumer.cursor,
        behind=db.value(f"SELECT count(*) FROM events WHERE {_WANTED}", *consumer.filter_values),
        dead_letters=db.value("SELECT count(*) FROM dead_letters WHERE consumer = ?", consumer.name),
        is_paused=bool(consumer.is_paused),
        error=consumer.error,
    )


def add(db: Transaction, name: str, spec: ConsumerSpec, after: int | None) -> Consumer:
    """Add a consumer that gets the events after `after`, or else those from now on."""
    name = name.strip().lower()
    if find(db, name):
        raise HarnessError(
            ErrorCode.CONFLICT, f"There is a consumer {name!r} already.", "Choose another name."
        )
    if len(all_of(db)) >= MAX_CONSUMERS:
        raise HarnessError(
            ErrorCode.TOO_LARGE,
            f"There may be {MAX_CONSUMERS} consumers.",
            "Have one command do several things, and so free a place.",
        )
    for pattern in spec.types:
        if not db.value("SELECT 1 FROM json_each(?) WHERE value GLOB ?", as_json(EVENT_TYPES), pattern):
            fix = toml_file.did_you_mean(pattern, EVENT_TYPES)
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"No type of event matches {pattern!r}.", fix)
    # A delivery to a former consumer of this name may still be under way, so `replays` must differ from that one's.
    replays = int(db.wall_time * 1000)
    encoded_spec = Verbatim(msgspec.json.encode(spec).decode())
    db.insert("consumers", name=name, spec=encoded_spec, cursor=0, replays=replays, created_at=db.now)
    if after is None:
        after = events.latest_id(db, events.Scope())
    return resume(db, name, after, dead_letters=False)


def remove(db: Transaction, name: str) -> Consumer:
    removed = describe(db, require(db, name))
    db.execute("DELETE FROM consumers WHERE name = ?", removed.name)
    return removed


def resume(db: Transaction, name: str, after: int | None, *, dead_letters: bool) -> Consumer:
    """Unpause a consumer. With `after`, move its cursor there; with `dead_letters`, send those again."""
    name = require(db, name).name
    latest = events.latest_id(db, events.Scope())
    if after is not None and after > latest:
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


def upcoming(db: Reader, consumer: ConsumerRecord, limit: int) -> list[Event]:
    return events.matching(db, f"{_WANTED} ORDER BY id LIMIT {limit}", *consumer.filter_values)


def retried(db: Reader, name: str) -> list[Event]:
    """Return the first dead letter that is to be sent again, as a batch of at most one."""
    return events.matching(
        db, "id = (SELECT min(event) FROM dead_letters WHERE consumer = ? AND is_retried)", name
    )


def set_progress(db: Transaction, name: str, cursor: int, failures: int, error: str | None) -> None:
    """Record where a consumer stands after a delivery."""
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
    """List the events that a consumer failed on, oldest first."""
    sql = "SELECT event, error, at FROM dead_letters WHERE consumer = ? AND event > ? ORDER BY event LIMIT ?"
    return [
        DeadLetter(event=events.matching(db, "id = ?", event)[0], error=error, at=at)
        for event, error, at in db.rows(sql, require(db, name).name, after, limit)
    ]
