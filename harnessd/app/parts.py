"""Builds the daemon's parts, each from the few others that it uses. Nothing is started here."""

from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry

from harness_protocol.paths import Places
from harness_protocol.redaction import redact
from harnessd.adapters import models
from harnessd.adapters.command_sink import CommandSink
from harnessd.adapters.remotes.github import open_github
from harnessd.adapters.remotes.github_rest import ReplyCache
from harnessd.adapters.remotes.linear import open_linear
from harnessd.adapters.runtimes import open_chosen_runtime
from harnessd.adapters.tmux import TmuxServer
from harnessd.api.daemon_parts import Daemon
from harnessd.app import features
from harnessd.bridge.forwarding import Bridge
from harnessd.clock import Clock, rfc3339
from harnessd.config.settings import SettingsFile
from harnessd.delivery import sync_job
from harnessd.delivery.remotes import Remotes
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.editors import Editors
from harnessd.documents.recording import RoundRecorder
from harnessd.documents.sending import DocumentSender
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.repository import GitProgram
from harnessd.git.runner import GitRunner
from harnessd.memory.building import ContextBuilder
from harnessd.memory.caches import EmbeddingCache, MemoryCache, SearchCaches
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.injecting import ContextInjector
from harnessd.memory.recording import ConversationRecorder
from harnessd.memory.search import Searcher
from harnessd.memory.spool import Spool
from harnessd.memory.watermarks import IndexWaiter
from harnessd.projects.capturing import CaptureSettings
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.projects.tracker import ProjectTracker
from harnessd.quality.drafts import ProposalDrafter
from harnessd.quality.evaluator import Evaluator
from harnessd.quality.grading import Grader
from harnessd.quality.launching import EvalLauncher
from harnessd.quality.trials import TrialRunner
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.creation import RunCreator
from harnessd.runs.engine.notifications import Notifier
from harnessd.runs.merge.merger import Merger
from harnessd.runs.phases.one_shot_turn import OneShotTurns
from harnessd.runs.phases.run_workspaces import WorkspaceRecorder
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.transitions import StateChanged
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.server.listener import Listener
from harnessd.store import events
from harnessd.store.database import Store
from harnessd.upkeep.backup_erasure import BackupEditor
from harnessd.upkeep.quotation_erasure import QuotationEraser
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool, PoolMetrics
from harnessd.work.waiting import KeyedLocks, Signal
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.workspaces import Workspaces

_MAX_WAITING_REQUESTS = 256
_MAX_QUEUED_RUNS = 1000
_QUERY_VECTORS_BYTES = 1_000_000


def build(
    places: Places,
    settings_file: SettingsFile,
    store: Store,
    git_program: GitProgram,
    clock: Clock,
    metrics: CollectorRegistry,
    listener: Listener,
) -> Daemon:
    """Build every part that lies above the store."""
    state = Path(places.state)
    config_file = settings_file.path
    settings = settings_file.at_start
    folders = Folders(state, Path(places.choose_work_folder()))
    disk = Disk(state, settings.low_disk_mb * 1e6)
    pool_metrics = PoolMetrics(metrics)
    bulk = Pool("bulk", settings.pools.bulk, _MAX_WAITING_REQUESTS, pool_metrics)
    interactive = Pool("interactive", settings.pools.interactive, _MAX_WAITING_REQUESTS, pool_metrics)
    slots = Pool("slots", settings.slots, _MAX_QUEUED_RUNS, pool_metrics)
    dispatcher = Dispatcher(store, bulk, clock, metrics, disk)
    git_runner = GitRunner(git_program, interactive)
    children = Children(state / "children", metrics)
    interactive_agents = InteractiveAgents(store)
    locks = KeyedLocks()

    known_folders = KnownFolders(store)
    capture = CaptureSettings(store, folders.state)
    project_tracker = ProjectTracker(store, clock, known_folders, capture, folders.derived_from)
    quotas = ProjectQuotas(store, settings.quotas, disk)

    indexes = IndexManager(store, state, bulk.size // 2, disk, settings.quotas.chunks)
    model = EmbeddingModel(redact(settings.embedder), models.embedder_loader(settings), clock)
    embeddings_bytes = int(settings.caches.embeddings_mb * 1e6)
    embedding_cache = EmbeddingCache(state / "index/embeddings.db", embeddings_bytes)
    embedding_worker = EmbeddingWorker(store, indexes, model, bulk, embedding_cache)
    search_caches = SearchCaches(
        rankings=MemoryCache(int(settings.caches.results_mb * 1e6)),
        query_vectors=MemoryCache(min(embeddings_bytes, _QUERY_VECTORS_BYTES)),
    )
    searcher = Searcher(store, clock, interactive, indexes, model, embedding_worker, search_caches)
    context_builder = ContextBuilder(store, interactive, searcher, settings.tokenizer, models.token_counter)
    spool = Spool(store, Path(places.spool), project_tracker, quotas)
    index_eraser = IndexEraser(store, dispatcher, indexes, embedding_worker, search_caches)
    backup_editor = BackupEditor(store, folders.state, locks, features.SUBSCRIPTIONS)

    hidden = [state, config_file.parent, Path(places.choose_socket()).parent]
    if folders.work != folders.state:
        hidden.append(folders.work)
    env_store = ClientEnvStore(folders)
    run_activity = RunActivity()
    workspaces = Workspaces(
        clock=clock,
        folders=folders,
        env_store=env_store,
        git_runner=git_runner,
        children=children,
        slots=slots,
        settings_file=settings_file,
        runtime_opener=partial(open_chosen_runtime, features.RUNTIMES, hidden),
        listener=WorkspaceRecorder(store),
        on_log_write=run_activity.changed_or_logged.fire,
    )
    catalogs = Catalogs(settings_file, git_runner)
    worktrees = Worktrees(git_runner, folders, env_store, locks)
    run_envs = RunEnvs(store, env_store, interactive)
    run_views = RunViews(store, worktrees, run_activity)
    run_creator = RunCreator(
        catalogs, worktrees, run_envs, features.AGENTS, interactive, slots, settings.quotas.worktrees
    )
    show_briefly = partial(run_views.show, brief=True)
    notifier = Notifier(settings.notify, show_briefly, run_activity, env_store, children, clock)
    store.listen(StateChanged, notifier.on_state_changed)
    one_shot_turns = OneShotTurns(store, workspaces, features.AGENTS, settings_file)
    grader = Grader(store, workspaces, run_views, one_shot_turns)
    trial_runner = TrialRunner(store, dispatcher, worktrees, run_creator, run_views, grader)

    appended = Signal()
    store.listen(events.EventAppended, appended.fire)
    store.listen(sync_job.Delivered, run_activity.announce_change)
    daemon = Daemon(
        store=store,
        clock=clock,
        folders=folders,
        disk=disk,
        settings_file=settings_file,
        git_runner=git_runner,
        children=children,
        interactive_agents=interactive_agents,
        interactive=interactive,
        bulk=bulk,
        slots=slots,
        dispatcher=dispatcher,
        locks=locks,
        known_folders=known_folders,
        project_tracker=project_tracker,
        quotas=quotas,
        indexes=indexes,
        embedding_model=model,
        embedding_worker=embedding_worker,
        search_caches=search_caches,
        searcher=searcher,
        index_waiter=IndexWaiter(store, interactive, indexes, model, embedding_worker),
        context_builder=context_builder,
        context_injector=ContextInjector(store, interactive, searcher),
        spool=spool,
        conversation_recorder=ConversationRecorder(
            store, interactive, bulk, disk, project_tracker, quotas, spool, model
        ),
        index_eraser=index_eraser,
        backup_editor=backup_editor,
        quotation_eraser=QuotationEraser(store, folders, known_folders, backup_editor),
        agents=features.AGENTS,
        catalogs=catalogs,
        workspaces=workspaces,
        worktrees=worktrees,
        run_activity=run_activity,
        run_envs=run_envs,
        run_creator=run_creator,
        run_selector=RunSelector(store, git_runner),
        run_views=run_views,
        merger=Merger(store, worktrees, workspaces, run_envs),
        remotes=Remotes(store, clock, settings_file, partial(open_github, ReplyCache()), open_linear),
        document_io=DocumentIO(store, interactive, locks, Editors(store)),
        round_recorder=RoundRecorder(known_folders, quotas, folders.state),
        document_sender=DocumentSender(catalogs, known_folders, context_builder, workspaces, one_shot_turns),
        eval_launcher=EvalLauncher(store, clock, folders, git_runner, catalogs),
        evaluator=Evaluator(store, folders, trial_runner),
        proposal_drafter=ProposalDrafter(store, catalogs, workspaces, one_shot_turns),
        bridge=Bridge(store, {"command": CommandSink(children, clock)}, appended),
        notifier=notifier,
        open_tmux=TmuxServer,
        metrics=metrics,
        event_appended=appended,
        started_at=rfc3339(clock.wall()),
        socket_path=lambda: listener.path,
        stop=listener.stop,
    )
    store.on_displaced = listener.stop
    store.on_commit = daemon.status_changed.fire
    for pool in (interactive, bulk, slots):
        pool.on_change = daemon.status_changed.fire
    return daemon
