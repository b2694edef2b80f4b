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
    """A request's idempotency key. It holds only digests, so neither the client's key nor its params are stored."""

    slot: str  # of the project, the method and the client's key
    params_digest: str


def recall(db: Reader, key: Key) -> str | None:
    """Return the outcome, as JSON, of the write that used this key. Raise if that write had other params."""
    rows = db.rows("SELECT params_digest, outcome FROM idempotency_keys WHERE slot = ?", key.slot)
    if not rows:
        return None
    if rows[0]["params_digest"] != key.params_digest:
        raise _conflict()
    return str(rows[0]["outcome"])


def remember(db: Transaction, key: Key, outcome: object) -> None:
    db.insert_all("idempotency_keys", [(key.slot, key.params_digest, as_json(outcome), db.now)])


def each_once(
    db: Transaction, keyed: Sequence[tuple[Key | None, T]], write: Callable[[list[T]], list[int]]
) -> list[int | HarnessError]:
    """Make a batched write whose outcomes are numbers, and return the outcome or the error of each item.

    `write` gets only the items that have no key, and the first item of each key that is new.
    """
    slots = [key.slot for key, _ in keyed if key]
    if not slots:
        return list(write([item for _, item in keyed]))
    sql = "SELECT slot, params_digest, outcome FROM idempotency_keys WHERE slot IN (SELECT value FROM json_each(?))"
    known = {
        slot: (params, int(outcome)) for slot, params, outcome in db.rows(sql, Verbatim(json.dumps(slots)))
    }

    seen_slots = set(known)
    new_positions = []
    for position, (key, _) in enumerate(keyed):
        if key is None:
            new_positions.append(position)
        elif key.slot not in seen_slots:
            seen_slots.add(key.slot)
            new_positions.append(position)
    written = dict(zip(new_positions, write([keyed[position][1] for position in new_positions]), strict=True))

    now = Verbatim(db.now)
    new_rows = []
    outcomes: list[int | HarnessError] = []
    for position, (key, _) in enumerate(keyed):
        if key is None:
            outcomes.append(written[position])
            continue
        if position in written:
            known[key.slot] = (key.params_digest, written[position])
            new_rows.append(
                (Verbatim(key.slot), Verbatim(key.params_digest), Verbatim(written[position]), now)
            )
        params_digest, outcome = known[key.slot]
        outcomes.append(outcome if params_digest == key.params_digest else _conflict())
    db.insert_all("idempotency_keys", new_rows)
    return outcomes


def _conflict() -> HarnessError:
    message = "This idempotency key was already used with other params."
    return HarnessError(ErrorCode.CONFLICT, message, "Use a new key for a new request.")


def forget_expired(db: Transaction) -> None:
    db.execute("DELETE FROM idempotency_keys WHERE created_at < ?", rfc3339(db.wall_time - KEPT_FOR_S))


def forget_mentioning(db: Transaction, text: str) -> None:
    """Delete the remembered outcomes that hold a text, such as a run's id."""
    db.execute("DELETE FROM idempotency_keys WHERE instr(outcome, ?)", text)
