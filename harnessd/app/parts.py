"""Builds the parts that all features share. Nothing is started here."""

from pathlib import Path

from prometheus_client import CollectorRegistry

from harness_protocol.paths import Places
from harnessd.api.daemon_parts import Daemon
from harnessd.app import features
from harnessd.clock import Clock, rfc3339
from harnessd.config.settings import SettingsFile
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.repository import GitProgram
from harnessd.git.runner import GitRunner
from harnessd.runs.state.run_queue import MAX_QUEUED_RUNS
from harnessd.server.listener import Listener
from harnessd.store import events
from harnessd.store.database import Store
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool, PoolMetrics
from harnessd.work.waiting import KeyedLocks, Signal
from harnessd.workspace.folders import Folders

_MAX_WAITING_REQUESTS = 256


def build(
    places: Places,
    settings_file: SettingsFile,
    store: Store,
    git_program: GitProgram,
    clock: Clock,
    metrics: CollectorRegistry,
    listener: Listener,
) -> Daemon:
    state = Path(places.state)
    settings = settings_file.at_start
    disk = Disk(state, settings.low_disk_mb * 1e6)
    pool_metrics = PoolMetrics(metrics)
    bulk = Pool("bulk", settings.pools.bulk, _MAX_WAITING_REQUESTS, pool_metrics)
    interactive = Pool("interactive", settings.pools.interactive, _MAX_WAITING_REQUESTS, pool_metrics)
    slots = Pool("slots", settings.slots, MAX_QUEUED_RUNS, pool_metrics)
    daemon = Daemon(
        places=places,
        store=store,
        clock=clock,
        folders=Folders(state, Path(places.choose_work_folder())),
        disk=disk,
        settings_file=settings_file,
        git_runner=GitRunner(git_program, interactive),
        children=Children(state / "children", metrics),
        interactive_agents=InteractiveAgents(store),
        interactive=interactive,
        bulk=bulk,
        slots=slots,
        pool_metrics=pool_metrics,
        dispatcher=Dispatcher(store, bulk, clock, metrics, disk),
        locks=KeyedLocks(),
        agents=features.AGENTS,
        metrics=metrics,
        event_appended=Signal(),
        started_at=rfc3339(clock.wall()),
        socket_path=lambda: listener.path,
        stop=listener.stop,
    )
    store.listen(events.EventAppended, daemon.event_appended.fire)
    store.on_displaced = listener.stop
    store.on_commit = daemon.status_changed.fire
    for pool in (interactive, bulk, slots):
        pool.on_change = daemon.status_changed.fire
    return daemon
