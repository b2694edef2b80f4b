"""The parts of the daemon that handlers can reach. `app/parts.py` builds them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry

from harnessd.bridge.forwarding import Bridge
from harnessd.clock import Clock
from harnessd.config.settings import SettingsFile
from harnessd.delivery.remotes import Remotes
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.panes import TmuxOpener
from harnessd.documents.recording import RoundRecorder
from harnessd.documents.sending import DocumentSender
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.runner import GitRunner
from harnessd.memory.building import ContextBuilder
from harnessd.memory.caches import SearchCaches
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.injecting import ContextInjector
from harnessd.memory.recording import ConversationRecorder
from harnessd.memory.search import Searcher
from harnessd.memory.spool import Spool
from harnessd.memory.watermarks import IndexWaiter
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.projects.tracker import ProjectTracker
from harnessd.quality.drafts import ProposalDrafter
from harnessd.quality.evaluator import Evaluator
from harnessd.quality.launching import EvalLauncher
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.creation import RunCreator
from harnessd.runs.engine.notifications import Notifier
from harnessd.runs.merge.merger import Merger
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.upkeep.backup_erasure import BackupEditor
from harnessd.upkeep.quotation_erasure import QuotationEraser
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks, Signal
from harnessd.workspace.agents import Agent
from harnessd.workspace.folders import Folders
from harnessd.workspace.workspaces import Workspaces


@dataclass
class StartupNotes:
    """What the daemon's start left for `hctl status` to show."""

    metrics_url: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Daemon:
    """The daemon's parts. A handler passes on to a feature only those that it uses."""

    store: Store
    clock: Clock
    folders: Folders
    disk: Disk
    settings_file: SettingsFile
    git_runner: GitRunner
    children: Children
    interactive_agents: InteractiveAgents
    interactive: Pool
    bulk: Pool
    slots: Pool
    dispatcher: Dispatcher
    locks: KeyedLocks
    # Projects
    known_folders: KnownFolders
    project_tracker: ProjectTracker
    quotas: ProjectQuotas
    # Memory
    indexes: IndexManager
    embedding_model: EmbeddingModel
    embedding_worker: EmbeddingWorker
    search_caches: SearchCaches
    searcher: Searcher
    index_waiter: IndexWaiter
    context_builder: ContextBuilder
    context_injector: ContextInjector
    spool: Spool
    conversation_recorder: ConversationRecorder
    # Erasure
    index_eraser: IndexEraser
    backup_editor: BackupEditor
    quotation_eraser: QuotationEraser
    # Runs
    agents: Mapping[str, Agent]
    catalogs: Catalogs
    workspaces: Workspaces
    worktrees: Worktrees
    run_activity: RunActivity
    run_envs: RunEnvs
    run_creator: RunCreator
    run_selector: RunSelector
    run_views: RunViews
    merger: Merger
    # The features above runs
    remotes: Remotes
    document_io: DocumentIO
    round_recorder: RoundRecorder
    document_sender: DocumentSender
    eval_launcher: EvalLauncher
    evaluator: Evaluator
    proposal_drafter: ProposalDrafter
    bridge: Bridge
    notifier: Notifier
    open_tmux: TmuxOpener
    metrics: CollectorRegistry
    event_appended: Signal
    started_at: str
    socket_path: Callable[[], str]
    stop: Callable[[], None]
    # Fires whenever the answer to `hctl status` may have changed.
    status_changed: Signal = field(default_factory=Signal)
    startup_notes: StartupNotes = field(default_factory=StartupNotes)
