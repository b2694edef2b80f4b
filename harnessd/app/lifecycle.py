"""Starts the daemon's parts in order, and stops them in reverse."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskStatus
from prometheus_client import CollectorRegistry, Gauge, disable_created_metrics

from harness_protocol.paths import Places, make_private_folder
from harness_protocol.version import VERSION
from harnessd import recovery
from harnessd.api.daemon_parts import Daemon
from harnessd.app import features, parts
from harnessd.app.wiring import FEATURES
from harnessd.clock import Clock
from harnessd.config.settings import SettingsFile
from harnessd.freed_memory import FreedMemory
from harnessd.git.program import open_git
from harnessd.server import lock, scraping
from harnessd.server.listener import Listener
from harnessd.server.logfile import logging_to
from harnessd.server.manager import ServiceManager
from harnessd.store import damage
from harnessd.store.database import open_store
from harnessd.upkeep import orphaning, reserve
from harnessd.upkeep.daily_backups import DailyBackups

_LOOK_AT_FILES_EVERY_S = 5.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class App:
    """A running daemon: its parts, its socket, and the event that is set once it has stopped listening."""

    daemon: Daemon
    listener: Listener
    stopped: anyio.Event


@asynccontextmanager
async def running(
    places: Places, clock: Clock | None = None, manager: ServiceManager | None = None
) -> AsyncIterator[App]:
    """The whole daemon, recovered and listening, inside the calling process. It drains on leaving.

    `harnessd` is this plus signals. Tests and recovery tools use it directly, as embedded mode.
    """
    clock, manager = clock or Clock(), manager or ServiceManager({})
    started_at = clock.awake()
    state = Path(places.state)
    make_private_folder(state)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    metrics = CollectorRegistry()
    async with AsyncExitStack() as stack:
        is_still_owned = stack.enter_context(lock.own(state))
        settings_file = SettingsFile(Path(places.config_file))
        settings = settings_file.at_start
        stack.enter_context(logging_to(Path(places.daemon_log), settings.log_level))
        stack.callback(_log.info, "stopped")
        warnings = recovery.swap_in(state, Path(places.database))
        rescue = partial(recovery.place_for_rescue, state, is_still_owned)
        store = await stack.enter_async_context(
            open_store(Path(places.database), clock, metrics, rescue, features.SUBSCRIPTIONS)
        )
        git = stack.enter_context(open_git(state / "git.lock"))
        listener, stopped = Listener(places, manager), anyio.Event()
        daemon = parts.build(places, settings_file, store, git, clock, metrics, listener)
        wired = [wire(daemon) for wire in FEATURES]
        for feature in wired:
            daemon.dispatcher.register(feature.job_kinds)
        daemon.startup_notes.warnings += warnings + damage.take_overwrite_warnings(store.path)
        daily_backups = DailyBackups(store, clock, daemon.disk, daemon.locks, daemon.startup_notes.warnings)

        await daemon.children.end_leftovers()
        await daemon.interactive_agents.load()
        await daemon.dispatcher.recover()
        for feature in wired:
            for step in feature.recovery_steps:
                await step()

        async def serve_then_stop(*, task_status: TaskStatus[None]) -> None:
            await listener.serve(daemon, task_status=task_status)
            stopped.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(daemon.dispatcher.run)
            tasks.start_soon(manager.keep_watchdog)
            tasks.start_soon(_look_after_files, daemon, daily_backups, listener)
            for feature in wired:
                for task in feature.tasks:
                    tasks.start_soon(task)
                for awaited_task in feature.awaited_tasks:
                    await tasks.start(awaited_task)
            if settings.metrics.port:
                await tasks.start(scraping.serve, daemon, settings.metrics.port)
            await tasks.start(serve_then_stop)
            recovery_s = clock.awake() - started_at
            Gauge("harnessd_recovery_seconds", "Time from start to serving.", registry=metrics).set(
                recovery_s
            )
            _log.info("started", extra={"pid": os.getpid(), "version": VERSION, "socket": listener.path})
            manager.tell("READY=1")
            yield App(daemon, listener, stopped)
            listener.stop()
            await stopped.wait()
            tasks.cancel_scope.cancel()
        if not store.is_displaced:
            await daily_backups.make_if_due()


async def _look_after_files(daemon: Daemon, daily_backups: DailyBackups, listener: Listener) -> None:
    """The daemon's one timer. It sleeps in short spans, since a long one would not count a laptop's sleep."""
    await anyio.to_thread.run_sync(reserve.refill, daemon.folders.state)
    freed_memory = FreedMemory()
    while (gone := await orphaning.what_is_gone(daemon.store)) is None:
        await daily_backups.make_if_due()
        if freed_memory.is_due():
            await anyio.to_thread.run_sync(freed_memory.give_back)
        await anyio.sleep(_LOOK_AT_FILES_EVERY_S)
    _log.warning("orphaned", extra={"gone": gone})
    listener.stop()
