"""What every flow of a run works with. `app.py` builds it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from harnessd.clock import Clock
from harnessd.config.settings import Settings, SettingsFile
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.repository import Checkout, Git, GitRunner
from harnessd.memory.building import ContextBuilder
from harnessd.memory.erasure import IndexEraser
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.registry.catalog import Catalog
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.phases.one_shot_turn import OneShotTurns
from harnessd.runs.state.records import RunRecord
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks, Signal
from harnessd.workspace.agents import Agent
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.workspaces import Workspaces


class Activities:
    """What is going on for each run, so that a pause or a cancel can stop it."""

    def __init__(self) -> None:
        self._scopes: dict[anyio.CancelScope, str] = {}

    @contextmanager
    def interruptible(self, run_id: str) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._scopes[scope] = run_id
            try:
                yield scope
            finally:
                del self._scopes[scope]

    def interrupt(self, run_id: str) -> None:
        for scope, owner in self._scopes.items():
            if owner == run_id:
                scope.cancel()


class Followers:
    """The runs that a client is following."""

    def __init__(self) -> None:
        self._run_ids: list[str] = []

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._run_ids

    @contextmanager
    def following(self, run_id: str) -> Iterator[None]:
        self._run_ids.append(run_id)
        try:
            yield
        finally:
            self._run_ids.remove(run_id)


@dataclass(frozen=True)
class Services:
    """Whoever changes a run's worktree, or runs its children, holds `locks` for the run's id."""

    store: Store
    clock: Clock
    folders: Folders
    git_runner: GitRunner
    settings_file: SettingsFile
    catalogs: Catalogs
    worktrees: Worktrees
    children: Children
    interactive_agents: InteractiveAgents
    agents: Mapping[str, Agent]
    slots: Pool
    interactive: Pool
    bulk: Pool
    dispatcher: Dispatcher
    known_folders: KnownFolders
    quotas: ProjectQuotas
    context_builder: ContextBuilder
    index_eraser: IndexEraser
    config_file: Path
    workspaces: Workspaces
    env_store: ClientEnvStore
    one_shot_turns: OneShotTurns
    locks: KeyedLocks = field(default_factory=KeyedLocks)
    activities: Activities = field(default_factory=Activities)
    lendings: list[str] = field(default_factory=list)
    queued: set[str] = field(default_factory=set)
    followers: Followers = field(default_factory=Followers)
    # `changed` fires when any run changes state; `stirred` also when one writes to a log.
    changed: Signal = field(default_factory=Signal)
    stirred: Signal = field(default_factory=Signal)

    def git(self, cwd: Path | str, env: Mapping[str, str] = os.environ) -> Git:
        return self.git_runner.at(cwd, env)

    async def locate(self, cwd: str, env: Mapping[str, str] = os.environ) -> Checkout:
        return await self.interactive.run(self.git(cwd, env).locate)

    def settings(self) -> Settings:
        """As config.toml has them now or, while it has a mistake, as it last had them. Blocks."""
        return self.settings_file.current()

    def catalog(self, root: Path, cwd: Path | str | None = None) -> Catalog:
        """Of the project that a command typed in `cwd` is about, or else of the one at `root`. Blocks."""
        return self.catalogs.of(root, cwd)

    def worktree(self, run: RunRecord, env: Mapping[str, str] | None = None) -> Worktree:
        return self.worktrees.of(run, env)
