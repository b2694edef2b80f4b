"""Remembers the outcome of each keyed write, in the transaction that made it."""

from dataclasses import dataclass

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.clock import rfc3339
from harnessd.store.transaction import Snapshot, Transaction, as_json

KEPT_FOR_S = 30 * 24 * 3600


@dataclass(frozen=True)
class Key:
    """Both are digests, so neither a key nor params are stored here."""

    slot: str
    params_digest: str


def recall(db: Snapshot, key: Key) -> str | None:
    """The outcome, as JSON, of the write that used this key."""
    for row in db.rows("SELECT params_digest, outcome FROM idempotency_keys WHERE slot = ?", key.slot):
        if row["params_digest"] != key.params_digest:
            raise HarnessError(
                ErrorCode.CONFLICT,
                "This idempotency key was already used with other params.",
                "Use a new key for a new request.",
            )
        return str(row["outcome"])
    return None


def remember(db: Transaction, key: Key, outcome: object) -> None:
    db.execute(
        "INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)",
        key.slot,
        key.params_digest,
        as_json(outcome),
        db.now,
    )


def forget_expired(db: Transaction) -> None:
    db.execute("DELETE FROM idempotency_keys WHERE created_at < ?", rfc3339(db.wall_time - KEPT_FOR_S))
