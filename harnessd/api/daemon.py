"""ping, status, metrics and daemon.*."""

import os
import shutil
import sqlite3

from prometheus_client import generate_latest
from prometheus_client.core import CollectorRegistry, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from harness_protocol.calls import Empty
from harness_protocol.daemon import (
    CheckIntegrity,
    GetMetrics,
    GetStatus,
    Integrity,
    Metrics,
    Ping,
    Pools,
    Status,
    StopDaemon,
    Stopping,
)
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harness_protocol.version import VERSION
from harnessd.api.context import Context
from harnessd.context import conversations
from harnessd.runs import records, states
from harnessd.store.transaction import Snapshot
from harnessd.work import outbox


async def ping(context: Context, call: Ping) -> Empty:
    return Empty()


async def status(context: Context, call: GetStatus) -> Status:
    services, library = context.services, context.library
    captured_at = await services.store.read(conversations.last_captures)
    backlog, runs = await services.store.read(
        lambda db: (outbox.counts(db, services.clock.wall()), records.count_by_state(db))
    )
    return Status(
        pid=os.getpid(),
        version=VERSION,
        socket=context.daemon.socket_path(),
        state_folder=str(services.folders.state),
        started_at=context.daemon.started_at,
        sqlite_version=sqlite3.sqlite_version,
        pools=Pools(interactive=services.interactive.occupancy(), bulk=services.bulk.occupancy()),
        slots=services.slots.occupancy(),
        outbox=backlog,
        runs={state.value: count for state, count in runs.items() if state not in states.FINAL},
        embedder=library.model.status,
        caches={
            "results": library.results.use,
            "query_embeddings": library.query_vectors.use,
            "embeddings": library.embedding.cache.use,
        },
        captured_at=captured_at,
    )


async def check(context: Context, call: CheckIntegrity) -> Integrity:
    def inspect(db: Snapshot) -> Integrity:
        try:
            faults = [row[0] for row in db.rows("PRAGMA quick_check(10)") if row[0] != "ok"]
        except sqlite3.DatabaseError as error:
            faults = [str(error)]
        size = db.value("PRAGMA page_count") * db.value("PRAGMA page_size")
        free = shutil.disk_usage(context.services.folders.state).free
        return Integrity(faults=faults, database_bytes=size, free_disk_bytes=free)

    return await context.services.bulk.run(lambda: context.services.store.read_here(inspect))


async def metrics(context: Context, call: GetMetrics) -> Metrics:
    stored = CollectorRegistry()
    stored.register(_StoredGauges(await status(context, GetStatus())))
    return Metrics(text=(generate_latest(context.daemon.registry) + generate_latest(stored)).decode())


async def stop(context: Context, call: StopDaemon) -> Stopping:
    if context.is_from_a_run:
        message = "A process that belongs to a run may not stop the daemon."
        raise HarnessError(
            ErrorCode.FORBIDDEN, message, "This is for a person to do, from a terminal of their own."
        )
    context.daemon.stop()
    return Stopping(pid=os.getpid())


class _StoredGauges(Collector):
    """Figures that the database holds, read when they are asked for."""

    def __init__(self, now: Status) -> None:
        self._now = now

    def collect(self) -> list[Metric]:
        backlog = self._now.outbox
        jobs = GaugeMetricFamily("harnessd_outbox_jobs", "Unfinished jobs.", labels=["state"])
        for state in ("pending", "leased", "quarantined"):
            jobs.add_metric([state], getattr(backlog, state))
        runs = GaugeMetricFamily("harnessd_runs", "Unfinished runs.", labels=["state"])
        for state in RunState:
            if state not in states.FINAL:
                runs.add_metric([state], self._now.runs.get(state, 0))
        return [
            jobs,
            runs,
            GaugeMetricFamily("harnessd_outbox_lag_seconds", "Age of the oldest job.", backlog.lag_s),
        ]


HANDLERS = (ping, status, check, metrics, stop)
