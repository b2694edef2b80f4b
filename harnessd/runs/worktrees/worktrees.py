"""Opens the worktree of a run."""

from collections.abc import Mapping
from dataclasses import dataclass

from harnessd.git.repository import GitRunner
from harnessd.runs.state.records import RunRecord
from harnessd.runs.worktrees.worktree import UsersWorktree, Worktree
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders


@dataclass(frozen=True)
class Worktrees:
    """Makes a `Worktree` for any run."""

    git_runner: GitRunner
    folders: Folders
    env_store: ClientEnvStore

    def of(self, run: RunRecord, env: Mapping[str, str] | None = None) -> Worktree:
        """Without `env`, git gets the variables that were kept from whoever last continued the run."""
        project = self.git_runner.at(run.project, env or self.env_store.git_env(run.id))
        if run.is_attached:
            return UsersWorktree(project, run, self.folders)
        return Worktree(project, run, self.folders)
