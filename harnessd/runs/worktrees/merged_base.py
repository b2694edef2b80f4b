"""Lets a run go on from work that is already merged."""

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git import trees
from harnessd.git.repository import Saved, listed
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.worktrees.saving import save_resolved_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction


async def build_on_merge(store: Store, worktrees: Worktrees, snapshot: RunSnapshot) -> None:
    """Make the merged commit the run's base, so that what follows is a change of its own. The caller holds the lock."""
    run = snapshot.run
    merged = str(run.merged_commit)
    worktree = await to_thread.run_sync(worktrees.of, run)
    await to_thread.run_sync(worktree.ensure, snapshot.contract.config)
    work = await save_resolved_work(store, run, worktree, "Edits")
    base = Saved(merged, await to_thread.run_sync(worktree.project_git.tree_of, merged))
    head = await to_thread.run_sync(_take_in, worktree, work, base, str(run.merged_head))

    def move_base(db: Transaction) -> None:
        records.update(
            db,
            run.id,
            head=head.commit,
            tree=head.tree,
            base=base.commit,
            base_tree=base.tree,
            base_parent=None,
            base_evidence="[]",
            merged_commit=None,
            merged_tree=None,
            merged_head=None,
        )
        records.record_event(
            db, run.id, "base.moved", f"Going on from the merged commit {merged[:8]}", base=merged
        )

    await store.write(move_base)


def _take_in(worktree: Worktree, work: Saved, merged: Saved, merged_head: str) -> Saved:
    """Merge the merged commit into the run's branch. `merged_head` is the commit of that branch that was merged."""
    project_git = worktree.project_git
    if project_git.is_ancestor(merged.commit, work.commit):
        return work
    theirs = trees.commit_as_daemon(project_git, merged.tree, [merged_head], "As merged")
    tree, *conflicts = trees.merge_tree(project_git, theirs, work.commit).text.split("\0")[:-1]
    if conflicts:
        raise HarnessError(
            ErrorCode.BLOCKED,
            f"Edits to the worktree conflict with the merged commit {merged.commit[:8]}, in: {listed(conflicts)}.",
            f"Run `git merge {merged.commit}` in {worktree.path}, and resolve them.",
        )
    commit = trees.commit_as_daemon(
        project_git, tree, [work.commit, merged.commit], f"Take in {merged.commit[:8]}"
    )
    worktree.git("reset", "--quiet", "--hard", commit)
    return Saved(commit, tree)
