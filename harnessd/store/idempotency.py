"""Remembers the outcome of each keyed write, in the transaction that made it."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.clock import rfc3339
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json

T = TypeVar("T")

KEPT_FOR_S = 30 * 24 * 3600


class Key(NamedTuple):
    """Both are digests, so neither a key nor params are stored here."""

    slot: str
    params_digest: str


def recall(db: Reader, key: Key) -> str | None:
    """The outcome, as JSON, of the write that used this key."""
    for params_digest, outcome in db.rows(
        "SELECT params_digest, outcome FROM idempotency_keys WHERE slot = ?", key.slot
    ):
        if params_digest != key.params_digest:
            raise _conflict()
        return str(outcome)
    return None


def remember(db: Transaction, key: Key, outcome: object) -> None:
    db.insert_all("idempotency_keys", [(key.slot, key.params_digest, as_json(outcome), db.now)])


def each_once(
    db: Transaction, keyed: Sequence[tuple[Key | None, T]], write: Callable[[list[T]], list[int]]
) -> list[int | HarnessError]:
    """For a joint write whose outcomes are numbers. `write` gets only the items whose keys are new."""
    slots = [key.slot for key, _ in keyed if key]
    if not slots:
        return list(write([item for _, item in keyed]))
    sql = "SELECT slot, params_digest, outcome FROM idempotency_keys WHERE slot IN (SELECT value FROM json_each(?))"
    known = {
        slot: (params, int(outcome)) for slot, params, outcome in db.rows(sql, Verbatim(json.dumps(slots)))
    }
    new: dict[object, tuple[Key | None, T]] = {}
    for place, (key, item) in enumerate(keyed):
        if not key or key.slot not in known:
            new.setdefault(key.slot if key else place, (key, item))
    outcomes = dict(zip(new, write([item for _, item in new.values()]), strict=True))
    fresh = {key.slot: (key.params_digest, outcomes[key.slot]) for key, _ in new.values() if key}
    now = Verbatim(db.now)
    db.insert_all(
        "idempotency_keys", [(Verbatim(s), Verbatim(p), Verbatim(o), now) for s, (p, o) in fresh.items()]
    )
    known |= fresh
    return [
        outcomes[place]
        if not key
        else known[key.slot][1]
        if known[key.slot][0] == key.params_digest
        else _conflict()
        for place, (key, _) in enumerate(keyed)
    ]


def _conflict() -> HarnessError:
    message = "This idempotency key was already used with other params."
    return HarnessError(ErrorCode.CONFLICT, message, "Use a new key for a new request.")


def forget_expired(db: Transaction) -> None:
    db.execute("DELETE FROM idempotency_keys WHERE created_at < ?", rfc3339(db.wall_time - KEPT_FOR_S))


def forget_mentioning(db: Transaction, text: str) -> None:
    """Delete the remembered outcomes that hold a text, such as a run's id."""
    db.execute("DELETE FROM idempotency_keys WHERE instr(outcome, ?)", text)
