"""Opens the worktree of a run, and guards it with a lock."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TypeVar

from anyio import to_thread

from harnessd.git.runner import GitRunner
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.users_worktree import UsersWorktree
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.work.waiting import KeyedLocks
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders

T = TypeVar("T")


@dataclass(frozen=True)
class Worktrees:
    """Makes a `Worktree` for any run."""

    git_runner: GitRunner
    folders: Folders
    env_store: ClientEnvStore
    locks: KeyedLocks = field(default_factory=KeyedLocks)

    def of(self, run: RunRecord, env: Mapping[str, str] | None = None) -> Worktree:
        """A run's worktree. Without `env` it does blocking I/O, to read the variables that were kept for git."""
        project_git = self.git_runner.at(run.git_dir, env or self.env_store.git_env(run.id))
        if run.is_attached:
            return UsersWorktree(project_git, run, self.folders)
        return Worktree(project_git, run, self.folders)

    async def open(self, run: RunRecord, env: Mapping[str, str] | None = None) -> Worktree:
        """As `of`, for the event loop."""
        return await to_thread.run_sync(self.of, run, env)

    async def look(
        self, run: RunRecord, question: Callable[[Worktree], T], env: Mapping[str, str] | None = None
    ) -> T:
        """Ask something about a run's worktree for a client, on an interactive worker."""
        return await self.git_runner.interactive.run(lambda: question(self.of(run, env)))

    def lock(self, run_id: str) -> AbstractAsyncContextManager[object]:
        """Whoever changes a run's worktree, or runs its children, holds this. A working run's driver does."""
        return self.locks.hold(run_id)

    async def take_branch_back(
        self, run: RunRecord, env: Mapping[str, str], say: Callable[[str], None]
    ) -> None:
        """End `takeover --here`, if the user's checkout has the run's branch, and say where that checkout now is."""
        if await self.look(run, lambda worktree: worktree.loan.is_open, env):
            async with self.lock(run.id):
                whereabouts = await to_thread.run_sync(lambda: self.of(run, env).loan.close())
            if whereabouts:
                say(whereabouts)
