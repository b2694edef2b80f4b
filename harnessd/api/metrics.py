"""Renders the daemon's metrics for Prometheus.

Every label comes from a short, fixed list, so none holds a path, a name or text.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from anyio import to_thread
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from harness_protocol.daemon import Status
from harness_protocol.runs import RunState
from harnessd.api import health
from harnessd.api.daemon_parts import Daemon
from harnessd.bridge import consumers
from harnessd.memory.index import jobs
from harnessd.projects.quotas import ProjectQuotas
from harnessd.runs.state import records
from harnessd.store.transaction import Reader
from harnessd.work import outbox


@dataclass(frozen=True)
class _Collected:
    """Metrics that have been gathered already, in the shape that `generate_latest` takes."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def text(daemon: Daemon) -> bytes:
    """Render the counters that the daemon's parts keep, and the gauges that are read for this request."""
    status = await health.status(daemon)
    families = await daemon.store.read(lambda db: _from_database(db, daemon.clock.wall()))
    families += _from_status(status)
    over_quota = len(daemon.part(ProjectQuotas).exceeded)
    families += [
        _gauge("disk_low", "1 while bulk ingestion is stopped for lack of space.", daemon.disk.is_low),
        _gauge("projects_over_quota", "Projects whose messages are refused.", over_quota),
    ]
    # On a thread, since some gauges measure files.
    counters = await to_thread.run_sync(generate_latest, daemon.metrics)
    return counters + generate_latest(_Collected(families))


def _from_database(db: Reader, wall_time: float) -> list[Metric]:
    counts = records.count_by_state(db)
    runs = {state.value: counts.get(state, 0) for state in RunState}
    lags = {
        "index": outbox.lag_s(db, jobs.INDEX, wall_time),
        "embed": outbox.lag_s(db, jobs.EMBED, wall_time),
    }
    described = [consumers.describe(db, record) for record in consumers.all_of(db)]
    most_behind = max((consumer.behind for consumer in described), default=0)
    dead_letters = sum(consumer.dead_letters for consumer in described)
    return [
        _labelled("runs", "Runs, by their present state.", "state", runs),
        _labelled("index_lag_seconds", "Age of the oldest job of the index.", "stage", lags),
        _gauge("consumer_lag_events", "Events that the slowest consumer has yet to get.", most_behind),
        _gauge("dead_letters", "Events that a consumer failed on.", dead_letters),
    ]


def _from_status(status: Status) -> list[Metric]:
    backlog = {state: getattr(status.outbox, state) for state in ("pending", "leased", "quarantined")}
    cache_bytes = {name: use.bytes for name, use in status.caches.items()}
    families = [
        _labelled("outbox_jobs", "Unfinished jobs.", "state", backlog),
        _gauge("outbox_lag_seconds", "Age of the oldest job.", status.outbox.lag_s),
        _gauge("disk_free_bytes", "Free space on the state folder's disk.", status.free_disk_bytes or 0),
        _labelled("build_info", "The daemon's release.", "version", {status.version: 1}),
        _labelled("cache_bytes", "Size of a cache.", "cache", cache_bytes),
    ]
    for outcome in ("hits", "misses"):
        counts = {name: getattr(use, outcome) for name, use in status.caches.items()}
        families.append(
            _labelled(f"cache_{outcome}", f"A cache's {outcome}.", "cache", counts, CounterMetricFamily)
        )
    return families


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"harnessd_{name}", meaning, float(value))


def _labelled(
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(f"harnessd_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
