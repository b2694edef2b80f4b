"""What handlers can reach: the few parts that all features share, and each feature's own, by their class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, cast

from prometheus_client import CollectorRegistry

from harness_protocol.paths import Places
from harnessd.clock import Clock
from harnessd.config.settings import SettingsFile
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.runner import GitRunner
from harnessd.store.database import Store
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool, PoolMetrics
from harnessd.work.waiting import KeyedLocks, Signal
from harnessd.workspace.agents import Agent
from harnessd.workspace.folders import Folders

T = TypeVar("T")


@dataclass
class StartupNotes:
    """What the daemon's start left for `hctl status` to show."""

    metrics_url: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Daemon:
    """The daemon's shared parts, which `app/parts.py` builds. A handler passes on to a feature only those that it uses.

    A feature's own parts are not listed here. Its module in `app/wiring/` calls `add`, and a handler calls `part`.
    """

    places: Places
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
    pool_metrics: PoolMetrics
    dispatcher: Dispatcher
    locks: KeyedLocks
    agents: Mapping[str, Agent]
    metrics: CollectorRegistry
    event_appended: Signal
    started_at: str
    socket_path: Callable[[], str]
    stop: Callable[[], None]
    # Fires whenever the answer to `hctl status` may have changed.
    status_changed: Signal = field(default_factory=Signal)
    startup_notes: StartupNotes = field(default_factory=StartupNotes)
    _parts: dict[type, object] = field(default_factory=dict)

    def add(self, part: T) -> T:
        """Register a feature's part under its class, and return it."""
        assert type(part) not in self._parts, f"the daemon has a {type(part).__name__} already"
        self._parts[type(part)] = part
        return part

    def part(self, kind: type[T]) -> T:
        """The one part of this class."""
        return cast(T, self._parts[kind])
