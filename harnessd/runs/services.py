"""What every flow of a run works with. `app.py` builds it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harnessd.clock import Clock
from harnessd.config.settings import Settings, SettingsFile
from harnessd.execution.children import Children
from harnessd.execution.interactive import InteractiveAgents
from harnessd.git.repository import Checkout, Git
from harnessd.git.runner import GitRunner
from harnessd.memory.building import ContextBuilder
from harnessd.memory.erasure import IndexEraser
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.registry.catalog import Catalog
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.creation import RunCreator
from harnessd.runs.phases.one_shot_turn import OneShotTurns
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.records import RunRecord
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks
from harnessd.workspace.agents import Agent
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.workspaces import Workspaces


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
    locks: KeyedLocks
    run_activity: RunActivity
    run_envs: RunEnvs
    run_views: RunViews
    run_creator: RunCreator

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
