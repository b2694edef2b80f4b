"""The event log: its envelope, its hash chain and its subscription."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from harness_protocol.calls import Cursor, Cwd, Name, Stream


class Event(Struct, kw_only=True):
    """One recorded change. `id` is the cursor. `payload.summary` says what happened, in a line for people."""

    id: int
    type: str
    schema_version: int
    time: str
    actor: str
    run: str | None
    issue: str | None
    revision: str | None
    correlation_id: str | None
    idempotency_key: str | None
    provenance: str
    payload: dict[str, Any] | None
    payload_digest: str
    previous_hash: str | None
    hash: str


class SubscribeEvents(Stream[Event], kw_only=True):
    """Send the events after the cursor `after`, then (with `follow`) new ones as they are committed.

    `run` narrows to one run, or else `cwd` to one project. `last` starts at most that many events back.
    `with_candidates` adds to a run's events those of the others in its `best_of` group.
    """

    method = "events.subscribe"

    after: Cursor = 0
    last: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    follow: bool = True
    cwd: Cwd | None = None
    run: Name | None = None
    with_candidates: bool = False


# Listed, so that a field added to the envelope later does not change the hashes of stored events.
_HASHED_FIELDS = (
    *("id", "type", "schema_version", "time", "actor", "run", "issue", "revision"),
    *("correlation_id", "idempotency_key", "provenance", "payload_digest", "previous_hash"),
)


def digest(value: object) -> str:
    """Return the SHA-256 of a value's compact JSON with sorted keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def event_hash(event: Event) -> str:
    """Compute an event's hash, which the next event of its run repeats.

    The payload counts by its digest, so that it can be erased without breaking the chain.
    """
    return digest({name: getattr(event, name) for name in _HASHED_FIELDS})


def first_broken_link(events: Iterable[Event]) -> Event | None:
    """Check one run's events from its first. Return the first that was altered or follows a gap."""
    previous = None
    for event in events:
        payload_is_intact = event.payload is None or digest(event.payload) == event.payload_digest
        if event.previous_hash != previous or event.hash != event_hash(event) or not payload_is_intact:
            return event
        previous = event.hash
    return None
