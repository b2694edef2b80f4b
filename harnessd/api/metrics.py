"""Prometheus text. Every label comes from a short, fixed list, so none holds a path, a name or text."""

from collections.abc import Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from harness_protocol.runs import RunState
from harnessd.api import health
from harnessd.api.context import Daemon
from harnessd.bridge import consumers
from harnessd.memory.index import jobs
from harnessd.runs.state import records
from harnessd.store.transaction import Reader
from harnessd.work import outbox


@dataclass(frozen=True)
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def text(daemon: Daemon) -> bytes:
    now, services = await health.status(daemon), daemon.services

    def stored(db: Reader) -> list[Metric]:
        runs, lags = records.count_by_state(db), {"index": jobs.INDEX, "embed": jobs.EMBED}
        described = [consumers.describe(db, each) for each in consumers.all_of(db)]
        return [
            _labelled(
                "runs", "Runs, by their present state.", "state", {s.value: runs.get(s, 0) for s in RunState}
            ),
            _labelled(
                "index_lag_seconds",
                "Age of the oldest job of the index.",
                "stage",
                {stage: outbox.lag_s(db, kind, services.clock.wall()) for stage, kind in lags.items()},
            ),
            _gauge(
                "consumer_lag_events",
                "Events that the slowest consumer has yet to get.",
                max((c.behind for c in described), default=0),
            ),
            _gauge(
                "dead_letters",
                "Events that a consumer failed on.",
                sum(each.dead_letters for each in described),
            ),
        ]

    backlog = {state: getattr(now.outbox, state) for state in ("pending", "leased", "quarantined")}
    families = [
        *await services.store.read(stored),
        _labelled("outbox_jobs", "Unfinished jobs.", "state", backlog),
        _gauge("outbox_lag_seconds", "Age of the oldest job.", now.outbox.lag_s),
        _gauge("disk_free_bytes", "Free space on the state folder's disk.", now.free_disk_bytes or 0),
        _gauge(
            "disk_low",
            "1 while bulk ingestion is stopped for lack of space.",
            services.memory_service.disk.is_low,
        ),
        _gauge(
            "projects_over_quota",
            "Projects whose messages are refused.",
            len(services.memory_service.quotas.exceeded),
        ),
        _labelled("build_info", "The daemon's release.", "version", {now.version: 1}),
        _labelled(
            "cache_bytes", "Size of a cache.", "cache", {name: use.bytes for name, use in now.caches.items()}
        ),
    ]
    for outcome in ("hits", "misses"):
        counts = {name: getattr(use, outcome) for name, use in now.caches.items()}
        families.append(
            _labelled(f"cache_{outcome}", f"A cache's {outcome}.", "cache", counts, CounterMetricFamily)
        )
    return generate_latest(daemon.registry) + generate_latest(_Collected(families))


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
