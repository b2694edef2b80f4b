"""Feeds each consumer the events after its cursor, through the outbox.

A consumer's jobs belong to no run and hold no worker. One job sends one batch, and its completion moves the cursor
and schedules the next, so delivery is in order and at least once.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import anyio

from harness_protocol.errors import HarnessError
from harness_protocol.events import Event
from harness_protocol.redaction import redact
from harnessd.bridge import consumers
from harnessd.bridge.consumers import FORWARD, ConsumerRecord, ConsumerSpec
from harnessd.store import events
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.work.waiting import Signal

_BATCH_EVENTS = 100
# Events come in bursts, which are gathered for this long.
_GATHER_S = 0.1
_RETRY_S = 5.0
_log = logging.getLogger(__name__)


class Sink(Protocol):
    """A kind of destination for events, such as a command."""

    async def deliver(self, name: str, spec: ConsumerSpec, batch: Sequence[Event]) -> str | None:
        """Send a batch. Return None once all of it is safely taken, or else why not, within `spec.limit_s`."""


class _Batch(NamedTuple):
    """What one job sends to a consumer."""

    consumer: ConsumerRecord
    events: list[Event]
    is_retry: bool  # the event is a dead letter that a person has asked to send again
    log_end: int  # the id of the log's last event when the batch was read


class Bridge:
    """Carries events to consumers. `appended` fires for each new event."""

    def __init__(self, store: Store, sinks: Mapping[str, Sink], appended: Signal) -> None:
        self._store = store
        self._sinks = sinks
        self._appended = appended
        # By the consumer's name. Its jobs are in one partition, so at most one is under way.
        self._deliveries: dict[str, anyio.CancelScope] = {}

    async def run(self) -> None:
        """Enqueue a job for each consumer that falls behind.

        The cursors are durable, so a job that a crash kept from being enqueued is enqueued at the next start.
        """

        def wake_consumers(db: Transaction) -> None:
            for name in _list_idle_and_behind(db):
                outbox.enqueue(db, consumers.partition(name), FORWARD)

        while True:
            appended = self._appended.upcoming()
            try:
                if await self._store.read(_list_idle_and_behind):
                    await self._store.write(wake_consumers)
            except HarnessError as error:
                _log.warning("cannot_wake_consumers", extra={"problem": error.message})
                await anyio.sleep(_RETRY_S)
                continue
            await appended.wait()
            await anyio.sleep(_GATHER_S)

    def stop_forwarding(self, name: str) -> None:
        """End the delivery that is under way to a consumer, if there is one."""
        if name in self._deliveries:
            self._deliveries[name].cancel()

    async def forward(self, job: Lease) -> Completion | None:
        """Do the outbox job that sends a consumer its next batch."""
        name = job.partition.partition(":")[2]
        batch = await self._store.read(lambda db: _read_batch(db, name))
        if batch is None:
            return None
        error = await self._deliver(batch)

        def record_forwarding(db: Transaction) -> None:
            consumer = consumers.find(db, name)
            if consumer is None:
                return
            # A person who moved the cursor meanwhile has the last word.
            is_replayed = consumer.replays != batch.consumer.replays
            delay_s = 0.0
            if not is_replayed:
                delay_s = _record_outcome(db, batch, error)
            if batch.events or is_replayed or events.latest_id(db, events.Scope()) > batch.log_end:
                outbox.schedule(db, job.partition, FORWARD, None, delay_s)

        return record_forwarding

    async def _deliver(self, batch: _Batch) -> str | None:
        """Send a batch, and return why that failed, if it did."""
        if not batch.events:
            return None
        consumer = batch.consumer
        with anyio.CancelScope() as scope:
            self._deliveries[consumer.name] = scope
            try:
                return await self._sinks[consumer.spec.sink].deliver(
                    consumer.name, consumer.spec, batch.events
                )
            finally:
                self._deliveries.pop(consumer.name, None)
        return "It was stopped."


def _list_idle_and_behind(db: Reader) -> list[str]:
    log_end = events.latest_id(db, events.Scope())
    behind = [
        consumer.name
        for consumer in consumers.all_of(db)
        if consumer.cursor < log_end and not consumer.is_paused
    ]
    return [name for name in behind if not outbox.has_jobs(db, consumers.partition(name))]


def _read_batch(db: Reader, name: str) -> _Batch | None:
    """Read what a consumer is to get next. None if it is paused or has been removed."""
    consumer = consumers.find(db, name)
    if consumer is None or consumer.is_paused:
        return None
    log_end = events.latest_id(db, events.Scope())
    retried = consumers.retried(db, name)
    if retried:
        return _Batch(consumer, retried, is_retry=True, log_end=log_end)
    # After a failure they go singly, so that only the event at fault becomes a dead letter.
    limit = 1 if consumer.error else _BATCH_EVENTS
    return _Batch(consumer, consumers.upcoming(db, consumer, limit), is_retry=False, log_end=log_end)


def _record_outcome(db: Transaction, batch: _Batch, error: str | None) -> float:
    """Update a consumer's cursor and dead letters, and return how long to wait before its next batch."""
    consumer = batch.consumer
    if not batch.events:
        consumers.set_progress(db, consumer.name, batch.log_end, 0, consumer.error)
        return 0.0
    first_id = batch.events[0].id
    last_id = batch.events[-1].id
    cursor_after = consumer.cursor if batch.is_retry else last_id
    if not error:
        consumers.delete_dead_letters(db, consumer.name, first_id, last_id)
        consumers.set_progress(db, consumer.name, cursor_after, 0, error)
        return 0.0
    error = redact(error)
    failures = consumer.failures
    # The failure of a larger batch does not show which event is at fault.
    if len(batch.events) == 1:
        failures += 1
    if batch.is_retry or failures >= consumer.spec.tries:
        consumers.add_dead_letter(db, consumer.name, first_id, error)
        consumers.set_progress(db, consumer.name, cursor_after, 0, error)
        return 0.0
    consumers.set_progress(db, consumer.name, consumer.cursor, failures, error)
    return outbox.backoff_s(min(failures, outbox.MAX_ATTEMPTS))
