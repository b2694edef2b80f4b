"""Feeds each consumer from its cursor, through the outbox. Its jobs belong to no run, and hold no worker."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import anyio

from harness_protocol.errors import HarnessError
from harness_protocol.events import Event
from harness_protocol.redaction import redact
from harnessd.bridge import consumers
from harnessd.bridge.consumers import FORWARD, ConsumerRecord, ConsumerSpec
from harnessd.runs.services import Activities
from harnessd.store import events
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.work.waiting import Signal

_BATCH_EVENTS = 100
_GATHER_S, _RETRY_S = 0.1, 5.0
_log = logging.getLogger(__name__)


class Sink(Protocol):
    async def deliver(self, name: str, spec: ConsumerSpec, batch: Sequence[Event]) -> str | None:
        """None once the whole batch is safely taken, and otherwise why not. It ends within `spec.limit_s`."""


@dataclass(frozen=True)
class Bridge:
    store: Store
    sinks: Mapping[str, Sink]
    appended: Signal
    activities: Activities

    async def run(self) -> None:
        """The cursors are durable, so a job that a crash kept from being enqueued is enqueued at the next start."""

        def idle_and_behind(db: Reader) -> list[str]:
            latest = events.latest_id(db, events.Scope())
            behind = (
                each.name for each in consumers.all_of(db) if each.cursor < latest and not each.is_paused
            )
            return [name for name in behind if not outbox.has_jobs(db, consumers.partition(name))]

        def wake_consumers(db: Transaction) -> None:
            for name in idle_and_behind(db):
                outbox.enqueue(db, consumers.partition(name), FORWARD)

        while True:
            appended = self.appended.upcoming()
            try:
                if await self.store.read(idle_and_behind):
                    await self.store.write(wake_consumers)
            except HarnessError as error:
                _log.warning("cannot_wake_consumers", extra={"problem": error.message})
                await anyio.sleep(_RETRY_S)
                continue
            await appended.wait()
            await anyio.sleep(_GATHER_S)

    async def forward(self, job: Lease) -> Completion | None:
        name = job.partition.partition(":")[2]

        def read(db: Reader) -> tuple[ConsumerRecord | None, list[Event], list[Event], int]:
            if not (stored := consumers.find(db, name)) or stored.is_paused:
                return None, [], [], 0
            # After a failure they go singly, so that only the event at fault becomes a dead letter.
            batch = consumers.upcoming(db, stored, 1 if stored.error else _BATCH_EVENTS)
            return stored, consumers.retried(db, name), batch, events.latest_id(db, events.Scope())

        stored, retried, batch, latest = await self.store.read(read)
        if stored is None:
            return None
        sent = retried or batch
        error: str | None = "It was stopped."
        with self.activities.interruptible(job.partition):
            error = await self.sinks[stored.spec.sink].deliver(name, stored.spec, sent) if sent else None

        def record_forwarding(db: Transaction) -> None:
            if (now := consumers.find(db, name)) is None:
                return
            delay_s = 0.0
            if now.replays == stored.replays:
                delay_s = _record(db, stored, sent, error, latest, is_retry=bool(retried))
            if sent or now.replays != stored.replays or events.latest_id(db, events.Scope()) > latest:
                outbox.schedule(db, job.partition, FORWARD, None, delay_s)

        return record_forwarding


def _record(
    db: Transaction,
    stored: ConsumerRecord,
    sent: Sequence[Event],
    error: str | None,
    latest: int,
    *,
    is_retry: bool,
) -> float:
    """The result is how long to wait before the next try."""
    error = error and redact(error)
    failures = stored.failures + (len(sent) == 1) if error else 0
    is_dead = bool(error) and (is_retry or failures >= stored.spec.tries)
    if error and is_dead:
        sql = "INSERT OR REPLACE INTO dead_letters VALUES (?, ?, ?, ?, 0)"
        db.execute(sql, stored.name, sent[0].id, error, db.now)
    elif sent and not error:
        sql = "DELETE FROM dead_letters WHERE consumer = ? AND event BETWEEN ? AND ?"
        db.execute(sql, stored.name, sent[0].id, sent[-1].id)
    is_past = not is_retry and (is_dead or not error)
    cursor = (sent[-1].id if sent else latest) if is_past else stored.cursor
    sql = "UPDATE consumers SET cursor = ?, failures = ?, error = ? WHERE name = ?"
    db.execute(sql, cursor, 0 if is_dead else failures, error if sent else stored.error, stored.name)
    return outbox.backoff_s(min(failures, outbox.MAX_ATTEMPTS)) if error and not is_dead else 0.0
