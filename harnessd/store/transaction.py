"""What a read or write function is given. Prose on its way into the database is redacted here."""

import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from harness_protocol.redaction import redact, redact_json
from harnessd.clock import rfc3339

T = TypeVar("T")


class Verbatim(str):
    """Text that is stored as it is, in any column: a user's file, or what is already redacted."""


@dataclass(frozen=True)
class Origin:
    """Who caused a write. Events record it."""

    actor: str = "daemon"
    provenance: str = "harnessd"
    correlation_id: str | None = None
    idempotency_key: str | None = None


def as_json(value: object) -> Verbatim:
    """Encode a value for a JSON column, with its strings redacted, except for the fields that hold names."""
    return Verbatim(msgspec.json.encode(redact_json(msgspec.to_builtins(value)), order="sorted").decode())


def exact_json(value: object) -> Verbatim:
    """Encode a value that holds only names, keys or paths."""
    return Verbatim(msgspec.json.encode(value, order="sorted").decode())


# `insert` and `update` redact these. Whoever binds prose to a statement of their own redacts it first.
_PROSE_COLUMNS = frozenset(["answer", "doubt", "error", "hint", "problem", "rationale", "reason", "text"])
_STORED_AS_THEY_ARE = frozenset([Verbatim, int, bool, float, type(None)])


def _with_prose_redacted(columns: dict[str, object]) -> Iterator[object]:
    for name, value in columns.items():
        if name in _PROSE_COLUMNS and isinstance(value, str) and not isinstance(value, Verbatim):
            yield redact(value)
        else:
            yield value


def _storable(value: object) -> object:
    """Convert a value for SQLite, which takes neither a path nor a text with lone surrogates."""
    if type(value) in _STORED_AS_THEY_ARE:
        return value
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, PurePath):
        return str(value)
    return value


class Reader:
    """A consistent view of the database, at one moment."""

    def __init__(self, connection: sqlite3.Connection, wall_time: float) -> None:
        self._connection = connection
        self.wall_time = wall_time

    @property
    def now(self) -> str:
        return rfc3339(self.wall_time)

    def rows(self, sql: str, *values: object) -> list[sqlite3.Row]:
        # Always read to the end: a half-read cursor would keep the WAL from being truncated.
        return self._connection.execute(sql, [_storable(value) for value in values]).fetchall()

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def records(self, record: type[T], sql: str, *values: object) -> list[T]:
        """Run a query, and convert each row to a Struct by its columns' names."""
        return [msgspec.convert(dict(row), record, strict=False) for row in self.rows(sql, *values)]


@dataclass(frozen=True)
class Subscription(Generic[T]):
    """A function that is called, inside the same transaction, with each published event of one type."""

    event_type: type[T]
    subscriber: Callable[["Transaction", T], object]


Subscriptions = Sequence[Subscription[Any]]


class Transaction(Reader):
    """What a write is given: its share of a group commit.

    It can tell others of its change in two ways. `publish` calls subscribers now, inside the transaction.
    `announce` has listeners called on the event loop, after the commit.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        origin: Origin,
        wall_time: float,
        subscriptions: Subscriptions = (),
    ) -> None:
        super().__init__(connection, wall_time)
        self._subscriptions = subscriptions
        self.origin = origin
        self.notices: list[object] = []

    @property
    def is_open(self) -> bool:
        """Whether the transaction is still open. An error such as a full disk undoes all of it."""
        return self._connection.in_transaction

    def execute(self, sql: str, *values: object) -> int:
        """Run a statement, and return the number of rows that it changed."""
        return self._connection.execute(sql, [_storable(value) for value in values]).rowcount

    def script(self, sql: str) -> None:
        """Run maintenance statements to their end. Only a maintenance write may: this would end a transaction."""
        self._connection.executescript(sql)

    def insert(self, table: str, /, **columns: object) -> int:
        """Insert a row, and return its rowid."""
        marks = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) RETURNING rowid"
        return int(self.value(sql, *_with_prose_redacted(columns)))

    def insert_all(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Insert whole rows, unredacted, in one statement.

        One statement for each would be far slower: each gives up the GIL, and then waits to get it back.
        """
        if not rows:
            return
        row_marks = f"({', '.join('?' * len(rows[0]))})"
        self.execute(
            f"INSERT INTO {table} VALUES {', '.join([row_marks] * len(rows))}", *chain.from_iterable(rows)
        )

    def update(self, table: str, row_id: object, /, **columns: object) -> None:
        """Set columns of the row with this `id`."""
        assignments = ", ".join(f"{column} = ?" for column in columns)
        values = _with_prose_redacted(columns)
        self.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", *values, row_id)

    def publish(self, event: object) -> None:
        """Call the event's subscribers now. What they write is committed, or undone, with this write."""
        for subscription in self._subscriptions:
            if isinstance(event, subscription.event_type):
                subscription.subscriber(self, event)

    def announce(self, notice: object) -> None:
        """Have the store's listeners told, if and when this write is committed."""
        self.notices.append(notice)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """If the block raises, undo its changes and its notices."""
        announced = len(self.notices)
        self._connection.execute("SAVEPOINT part")
        try:
            yield
        except BaseException:
            del self.notices[announced:]
            if self.is_open:
                self._connection.execute("ROLLBACK TO part")
            raise
        finally:
            if self.is_open:
                self._connection.execute("RELEASE part")


class Commit(Protocol):
    """Commits the write that decides a request, with that request's origin and idempotency key."""

    def __call__(self, write: Callable[[Transaction], T], /) -> Awaitable[T]: ...
