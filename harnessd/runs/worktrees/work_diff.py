"""What a run has changed, as a diff."""

from harness_protocol.runs import Diff
from harnessd.git import diffs
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import run_branch
from harnessd.runs.worktrees.worktrees import Worktrees


def diff_work(worktrees: Worktrees, run: RunRecord, of_tree: str | None = None) -> Diff:
    """Compare a tree of the run's, by default its work as it is now, with what it began from. Does blocking I/O."""
    worktree = worktrees.of(run)
    if of_tree:
        return diffs.between(worktree.project_git, run.id, run.base, of_tree)
    tree = worktree.present_tree()
    base = run_branch.last_shared_commit(worktree.project_git, run, run.head)
    return diffs.between(worktree.project_git, run.id, base, tree)
