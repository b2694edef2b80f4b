"""ping, status, metrics and daemon.stop."""

import os
import sqlite3

from prometheus_client import generate_latest
from prometheus_client.core import CollectorRegistry, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from harness_protocol.calls import Empty
from harness_protocol.daemon import GetMetrics, GetStatus, Metrics, Ping, Pools, Status, StopDaemon, Stopping
from harness_protocol.runs import RunState
from harness_protocol.version import VERSION
from harnessd.api.context import Context
from harnessd.runs import records, states
from harnessd.work import outbox


async def ping(context: Context, call: Ping) -> Empty:
    return Empty()


async def status(context: Context, call: GetStatus) -> Status:
    services, library = context.services, context.library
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
    )


async def metrics(context: Context, call: GetMetrics) -> Metrics:
    stored = CollectorRegistry()
    stored.register(_StoredGauges(await status(context, GetStatus())))
    return Metrics(text=(generate_latest(context.daemon.registry) + generate_latest(stored)).decode())


async def stop(context: Context, call: StopDaemon) -> Stopping:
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


HANDLERS = (ping, status, metrics, stop)
