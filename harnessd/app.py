"""The composition root: builds the daemon's parts, starts them in order, and stops them in reverse."""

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
from harness_protocol.redaction import redact
from harness_protocol.version import VERSION
from harnessd import recovery
from harnessd.adapters import models
from harnessd.adapters.agents import AGENTS
from harnessd.adapters.command_sink import CommandSink
from harnessd.adapters.remotes.github import open_github
from harnessd.adapters.remotes.github_rest import Validators
from harnessd.adapters.remotes.linear import open_linear
from harnessd.adapters.runtimes import open_runtime
from harnessd.adapters.tmux import TmuxServer
from harnessd.api.context import Daemon
from harnessd.api.conversations import drain_spool
from harnessd.bridge.consumers import FORWARD
from harnessd.bridge.forwarding import Bridge
from harnessd.clock import Clock, rfc3339
from harnessd.config.settings import Settings, load_settings
from harnessd.delivery import proposing, sync_job
from harnessd.delivery.remotes import Remotes
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.editors import Editors
from harnessd.documents.upkeep import finish_item
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.program import open_git
from harnessd.git.repository import GitProgram
from harnessd.memory import erasure
from harnessd.memory.caches import EmbeddingCache, MemoryCache
from harnessd.memory.embedders import Model
from harnessd.memory.index import jobs
from harnessd.memory.index.embedding import Embedding
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.service import MemoryService
from harnessd.projects import tracker
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import Quotas
from harnessd.proof import criteria
from harnessd.quality.evaluator import Evaluator
from harnessd.runs.engine import cleanup
from harnessd.runs.engine.engine import Engine
from harnessd.runs.engine.metrics import RunMetrics
from harnessd.runs.engine.notifications import Notifier
from harnessd.runs.merge import merging
from harnessd.runs.phases import agent_turn, production, review, verification
from harnessd.runs.services import Services
from harnessd.runs.state import transitions
from harnessd.server import lock, scraping
from harnessd.server.listener import Listener
from harnessd.server.logfile import logging_to
from harnessd.server.manager import Manager
from harnessd.store import damage, events
from harnessd.store.database import Store, open_store
from harnessd.upkeep import backup_erasure, orphaning, reserve
from harnessd.upkeep.daily_backups import DailyBackups
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool, PoolMetrics
from harnessd.work.waiting import Signal
from harnessd.workspace.folders import Folders

_LOOK_AT_FILES_EVERY_S = 5.0
_MAX_WAITING_REQUESTS = 256
_MAX_QUEUED_RUNS = 1000
_QUERY_VECTORS_BYTES = 1_000_000
_PHASE_KINDS = {
    "agent": agent_turn.AGENT,
    "reading": agent_turn.READING,
    "checks": verification.CHECKS,
    "review": review.REVIEW,
    "audit": criteria.AUDITING,
    "pull-request": proposing.DRAFTING,
    "production": production.PRODUCTION,
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class App:
    services: Services
    listener: Listener
    stopped: anyio.Event


@asynccontextmanager
async def running(
    places: Places, clock: Clock | None = None, manager: Manager | None = None
) -> AsyncIterator[App]:
    """The whole daemon, recovered and listening, inside the calling process. It drains on leaving.

    `harnessd` is this plus signals. Tests and recovery tools use it directly, as embedded mode.
    """
    clock, manager = clock or Clock(), manager or Manager({})
    started_at = clock.awake()
    state = Path(places.state)
    make_private_folder(state)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    async with AsyncExitStack() as stack:
        is_still_owned = stack.enter_context(lock.own(state))
        settings = load_settings(Path(places.config_file))
        stack.enter_context(logging_to(Path(places.daemon_log), settings.log_level))
        stack.callback(_log.info, "stopped")
        warnings = recovery.swap_in(state, Path(places.database))
        rescue = partial(recovery.place_for_rescue, state, is_still_owned)
        store = await stack.enter_async_context(open_store(Path(places.database), clock, registry, rescue))
        git = stack.enter_context(open_git(state / "git.lock"))
        services = _assemble(places, settings, store, git, clock, registry)
        engine = Engine(services, _PHASE_KINDS, RunMetrics(registry))
        remotes, document_io = _remotes(services), DocumentIO(services, Editors(store))
        services.dispatcher.handlers[transitions.FINISH_ITEM] = partial(finish_item, document_io)
        listener, appended, stopped = Listener(places, manager), Signal(), anyio.Event()
        store.listen(events.Appended, appended.fire)
        daemon = Daemon(
            services,
            remotes,
            document_io,
            Evaluator(services),
            TmuxServer,
            registry,
            appended,
            rfc3339(clock.wall()),
            lambda: listener.path,
            listener.stop,
        )
        bridge = _bridge(services, appended)
        daemon.notes.warnings += warnings + damage.take_overwrite_warnings(store.path)
        daily_backups = DailyBackups(services, daemon.notes.warnings)
        store.on_displaced = listener.stop
        store.on_commit = daemon.pulse.fire
        for pool in (services.interactive, services.bulk, services.slots):
            pool.on_change = daemon.pulse.fire

        await store.read(services.memory_service.quotas.load)
        await anyio.to_thread.run_sync(recovery.recall_secrets, services)
        await store.read(services.memory_service.folders.load)
        await tracker.identify_all(services)
        await services.children.end_leftovers()
        await services.interactive_agents.load()
        await services.dispatcher.recover()
        await drain_spool(services)
        await merging.recover(services)

        async def serve_then_stop(*, task_status: TaskStatus[None]) -> None:
            await listener.serve(daemon, task_status=task_status)
            stopped.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(services.dispatcher.run)
            tasks.start_soon(services.memory_service.indexes.run)
            tasks.start_soon(services.memory_service.embedding.run)
            tasks.start_soon(bridge.run)
            tasks.start_soon(manager.keep_watchdog)
            tasks.start_soon(_look_after_files, services, daily_backups, listener)
            await tasks.start(engine.run)
            await tasks.start(daemon.evaluator.run)
            if settings.metrics.port:
                await tasks.start(scraping.serve, daemon, settings.metrics.port)
            await tasks.start(serve_then_stop)
            recovery_s = clock.awake() - started_at
            Gauge("harnessd_recovery_seconds", "Time from start to serving.", registry=registry).set(
                recovery_s
            )
            _log.info("started", extra={"pid": os.getpid(), "version": VERSION, "socket": listener.path})
            manager.tell("READY=1")
            yield App(services, listener, stopped)
            listener.stop()
            await stopped.wait()
            tasks.cancel_scope.cancel()
        if not store.is_displaced:
            await daily_backups.make_if_due()


async def _look_after_files(services: Services, daily_backups: DailyBackups, listener: Listener) -> None:
    """The daemon's one timer. It sleeps in short spans, since a long one would not count a laptop's sleep."""
    await anyio.to_thread.run_sync(reserve.refill, services.folders.state)
    while (gone := await orphaning.what_is_gone(services.store)) is None:
        await daily_backups.make_if_due()
        await anyio.sleep(_LOOK_AT_FILES_EVERY_S)
    _log.warning("orphaned", extra={"gone": gone})
    listener.stop()


def _assemble(
    places: Places,
    settings: Settings,
    store: Store,
    git: GitProgram,
    clock: Clock,
    registry: CollectorRegistry,
) -> Services:
    state, config_file = Path(places.state), Path(places.config_file)
    pool_metrics = PoolMetrics(registry)
    bulk = Pool("bulk", settings.pools.bulk, _MAX_WAITING_REQUESTS, pool_metrics)
    interactive = Pool("interactive", settings.pools.interactive, _MAX_WAITING_REQUESTS, pool_metrics)
    dispatcher = Dispatcher(store, bulk, clock, registry)
    folders = Folders(state, Path(places.choose_work_folder()))
    hidden = [state, config_file.parent, Path(places.choose_socket()).parent]
    if folders.work != folders.state:
        hidden.append(folders.work)
    services = Services(
        store=store,
        clock=clock,
        folders=folders,
        git_program=git,
        children=Children(state / "children", registry),
        interactive_agents=InteractiveAgents(store),
        agents=AGENTS,
        slots=Pool("slots", settings.slots, _MAX_QUEUED_RUNS, pool_metrics),
        interactive=interactive,
        bulk=bulk,
        dispatcher=dispatcher,
        memory_service=_library(state, settings, store, clock, interactive, bulk, dispatcher),
        config_file=config_file,
        runtime_opener=partial(open_runtime, hidden),
    )
    services.dispatcher.on_quarantine = transitions.block_for_job
    services.dispatcher.handlers |= {
        erasure.FORGET_IN_BACKUPS: partial(backup_erasure.forget, services),
        transitions.NOTIFY: Notifier(services, settings.notify).deliver,
        transitions.SAVE_WORK: partial(cleanup.save_halted_work, services),
        transitions.REMOVE_WORKTREE: partial(cleanup.remove_merged_worktree, services),
    }
    return services


def _remotes(services: Services) -> Remotes:
    remotes = Remotes(services, partial(open_github, Validators()), open_linear)
    services.dispatcher.handlers[transitions.DELIVER] = partial(sync_job.deliver, remotes)
    services.store.listen(sync_job.Delivered, services.changed.fire)
    services.store.listen(sync_job.Delivered, services.stirred.fire)
    return remotes


def _bridge(services: Services, appended: Signal) -> Bridge:
    bridge = Bridge(
        services.store,
        {"command": CommandSink(services.children, services.clock)},
        appended,
        services.activities,
    )
    services.dispatcher.handlers[FORWARD] = bridge.forward
    services.dispatcher.unpooled.add(FORWARD)
    services.dispatcher.blameless.add(FORWARD)
    return bridge


def _library(
    state: Path,
    settings: Settings,
    store: Store,
    clock: Clock,
    interactive: Pool,
    bulk: Pool,
    dispatcher: Dispatcher,
) -> MemoryService:
    disk = Disk(state, settings.low_disk_mb * 1e6)
    quotas = Quotas(store, settings.quotas, disk)
    indexes = IndexManager(store, state, bulk.size // 2, disk, quotas)
    model = Model(redact(settings.embedder), models.embedder_loader(settings), clock)
    embeddings_bytes = int(settings.caches.embeddings_mb * 1e6)
    embedding = Embedding(
        store, indexes, model, bulk, EmbeddingCache(state / "index/embeddings.db", embeddings_bytes)
    )
    memory_service = MemoryService(
        store=store,
        clock=clock,
        interactive=interactive,
        dispatcher=dispatcher,
        folders=KnownFolders(store),
        indexes=indexes,
        model=model,
        embedding=embedding,
        results=MemoryCache(int(settings.caches.results_mb * 1e6)),
        query_vectors=MemoryCache(min(embeddings_bytes, _QUERY_VECTORS_BYTES)),
        disk=disk,
        quotas=quotas,
        tokenizer=settings.tokenizer,
        counter=models.token_counter,
    )
    dispatcher.handlers |= {
        jobs.INDEX: indexes.update,
        jobs.EMBED: embedding.embed,
        jobs.ERASE: partial(erasure.erase, memory_service),
        jobs.REMOVE: partial(erasure.remove_shard, memory_service),
    }
    dispatcher.blameless.add(jobs.INDEX)
    dispatcher.is_disk_full = lambda: disk.is_full
    return memory_service
