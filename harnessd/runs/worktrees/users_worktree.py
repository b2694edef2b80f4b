"""The work of an attached run, which lies in the user's own work tree. Everything here does blocking I/O."""

from pathlib import Path

from harnessd.config.project import ProjectConfig
from harnessd.git import checkouts, trees, unresolved
from harnessd.git.copies import Copies
from harnessd.git.repository import Git, Saved
from harnessd.git.trees import commit_as_daemon
from harnessd.git.unresolved import UnresolvedWork
from harnessd.runs.worktrees import kept_refs, run_branch
from harnessd.runs.worktrees.worktree import Saving, Worktree, WorktreeNotes
from harnessd.workflow import states


class UsersWorktree(Worktree):
    """The user's own work tree, in place of a worktree, for an attached run. It is only read, until the run ends."""

    def leave_out(self, paths: list[str]) -> None:
        """Name the files that are no part of the work."""
        self._folders.write(self._notes_file, WorktreeNotes(copied=paths))

    def ensure(self, config: ProjectConfig) -> None:
        raise AssertionError("no agent of ours works in an attached run")

    def present_tree(self) -> str:
        tip = self._branch_tip()
        git = self._users_git()
        if git is None:
            return tip.tree
        # Matched each time, since the user may make such a file during the run.
        copied = checkouts.to_copy(git, git.cwd, self._run.base, self._run.outside_git)
        return trees.tree_of_checkout(git, copied, self._notes().copied)

    def unfinished_operation(self, *, may_conclude_merge: bool = False) -> UnresolvedWork | None:
        """A merge in the user's own checkout is never concluded here."""
        git = self._users_git()
        return unresolved.in_work_tree(git) if git else None

    def save(self, message: str, *, is_final: bool = True) -> Saving:
        saved = self._branch_tip()
        tree = self.present_tree()
        problem = self.unfinished_operation()
        if tree != saved.tree and not problem:
            saved = Saved(commit_as_daemon(self.project_git, tree, [saved.commit], message), tree)
        run_branch.move(self.project_git, self._run, saved.commit)
        return Saving(saved, tree, problem or self._markers_in(tree) or self._copied_content())

    def remove(self) -> None:
        self.project_git("update-ref", "-d", kept_refs.pin(self._run.id))

    def _copied_content(self) -> UnresolvedWork | None:
        git = self._users_git()
        if git is None:
            return None
        copied = checkouts.to_copy(git, git.cwd, self._run.base, self._run.outside_git)
        return unresolved.copied_content(Copies(git, copied))

    def _users_git(self) -> Git | None:
        root = Path(self._run.root)
        if self._run.state in states.FINAL or not (root / ".git").exists():
            return None
        return self.project_git.at(root)
