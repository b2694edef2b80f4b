"""Builds the daemon's parts, each from the few others that it uses. Nothing is started here."""

from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry

from harness_protocol.paths import Places
from harness_protocol.redaction import redact
from harnessd.adapters import models
from harnessd.adapters.command_sink import CommandSink
from harnessd.adapters.remotes.github import open_github
from harnessd.adapters.remotes.github_rest import Validators
from harnessd.adapters.remotes.linear import open_linear
from harnessd.adapters.runtimes import open_runtime
from harnessd.adapters.tmux import TmuxServer
from harnessd.api.context import Daemon
from harnessd.app import registry
from harnessd.bridge.forwarding import Bridge
from harnessd.clock import Clock, rfc3339
from harnessd.config.settings import Settings, SettingsFile
from harnessd.delivery import sync_job
from harnessd.delivery.remotes import Remotes
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.editors import Editors
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.repository import GitProgram, GitRunner
from harnessd.memory.caches import EmbeddingCache, MemoryCache
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.service import MemoryService
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.quality.evaluator import Evaluator
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.engine.notifications import Notifier
from harnessd.runs.services import Services
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.server.listener import Listener
from harnessd.store import events
from harnessd.store.database import Store
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool, PoolMetrics
from harnessd.work.waiting import Signal
from harnessd.workspace.folders import Folders

_MAX_WAITING_REQUESTS = 256
_MAX_QUEUED_RUNS = 1000
_QUERY_VECTORS_BYTES = 1_000_000


def build(
    places: Places,
    settings: Settings,
    store: Store,
    git_program: GitProgram,
    clock: Clock,
    metrics: CollectorRegistry,
    listener: Listener,
) -> Daemon:
    """Build every part that lies above the store."""
    state = Path(places.state)
    config_file = Path(places.config_file)
    folders = Folders(state, Path(places.choose_work_folder()))
    disk = Disk(state, settings.low_disk_mb * 1e6)
    pool_metrics = PoolMetrics(metrics)
    bulk = Pool("bulk", settings.pools.bulk, _MAX_WAITING_REQUESTS, pool_metrics)
    interactive = Pool("interactive", settings.pools.interactive, _MAX_WAITING_REQUESTS, pool_metrics)
    slots = Pool("slots", settings.slots, _MAX_QUEUED_RUNS, pool_metrics)
    dispatcher = Dispatcher(store, bulk, clock, metrics, disk)
    git_runner = GitRunner(git_program)
    settings_file = SettingsFile(config_file)
    children = Children(state / "children", metrics)

    hidden = [state, config_file.parent, Path(places.choose_socket()).parent]
    if folders.work != folders.state:
        hidden.append(folders.work)
    services = Services(
        store=store,
        clock=clock,
        folders=folders,
        git_runner=git_runner,
        settings_file=settings_file,
        catalogs=Catalogs(settings_file, git_runner),
        worktrees=Worktrees(git_runner, folders),
        children=children,
        interactive_agents=InteractiveAgents(store),
        agents=registry.AGENTS,
        slots=slots,
        interactive=interactive,
        bulk=bulk,
        dispatcher=dispatcher,
        memory_service=_build_memory(state, settings, store, clock, interactive, bulk, dispatcher, disk),
        config_file=config_file,
        runtime_opener=partial(open_runtime, hidden),
    )

    appended = Signal()
    store.listen(events.EventAppended, appended.fire)
    store.listen(sync_job.Delivered, services.changed.fire)
    store.listen(sync_job.Delivered, services.stirred.fire)
    daemon = Daemon(
        services=services,
        remotes=Remotes(services, partial(open_github, Validators()), open_linear),
        document_io=DocumentIO(services, Editors(store)),
        evaluator=Evaluator(services),
        bridge=Bridge(store, {"command": CommandSink(children, clock)}, appended, services.activities),
        notifier=Notifier(services, settings.notify),
        open_tmux=TmuxServer,
        registry=metrics,
        appended=appended,
        started_at=rfc3339(clock.wall()),
        socket_path=lambda: listener.path,
        stop=listener.stop,
    )
    store.on_displaced = listener.stop
    store.on_commit = daemon.pulse.fire
    for pool in (interactive, bulk, slots):
        pool.on_change = daemon.pulse.fire
    return daemon


def _build_memory(
    state: Path,
    settings: Settings,
    store: Store,
    clock: Clock,
    interactive: Pool,
    bulk: Pool,
    dispatcher: Dispatcher,
    disk: Disk,
) -> MemoryService:
    quotas = ProjectQuotas(store, settings.quotas, disk)
    indexes = IndexManager(store, state, bulk.size // 2, disk, quotas)
    model = EmbeddingModel(redact(settings.embedder), models.embedder_loader(settings), clock)
    embeddings_bytes = int(settings.caches.embeddings_mb * 1e6)
    embedding = EmbeddingWorker(
        store, indexes, model, bulk, EmbeddingCache(state / "index/embeddings.db", embeddings_bytes)
    )
    return MemoryService(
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
