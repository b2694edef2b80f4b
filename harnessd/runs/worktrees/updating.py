"""Makes a requested update: merges another commit into a run's work, and leaves any conflict markers in its files.

The merge is committed to the run's branch, markers and all, so that no git operation is left open and nothing but
editing is needed. Such a commit is never proved or landed. It is recorded before the worktree is touched, so after a
crash the branch tells whether the update was made.
"""

from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git import checkouts
from harnessd.git.repository import Saved, listed
from harnessd.git.trees import commit_as_daemon
from harnessd.runs.state import records, updates
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot, UpdateRecord
from harnessd.runs.worktrees import run_branch
from harnessd.runs.worktrees.carrying import carry, with_included
from harnessd.runs.worktrees.saving import save_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction


@dataclass(frozen=True)
class _Joined:
    new_base: str
    merged: str
    conflicts: list[str]


async def make_update(
    store: Store, worktrees: Worktrees, snapshot: RunSnapshot, update: UpdateRecord
) -> bool:
    """Return False if it must wait until the work has no conflicts of its own. The caller holds the run's lock."""
    run = snapshot.run
    worktree = await worktrees.open(run)
    was_made = await to_thread.run_sync(_holds, worktree, run, update.merged)
    if was_made and update.new_base and update.merged:
        await _finish(store, worktree, run, update.new_base, update.merged)
        return True
    if snapshot.progress.has_untouched_conflicts:
        return False
    saving = await save_work(store, run, worktree, "Edits")
    if saving.unresolved:
        return False
    work = saving.branch
    if update.since:
        run = structs.replace(run, base=update.since, base_parent=None)
    joined = await to_thread.run_sync(_join, worktree, run, work, update.onto)

    def intend_update(db: Transaction) -> bool:
        if records.load(db, run.id).requested_update != update:
            return False
        updates.intend(
            db,
            run,
            update,
            work=work.commit,
            new_base=joined.new_base,
            merged=joined.merged,
            conflicts=joined.conflicts,
        )
        return True

    with anyio.CancelScope(shield=True):
        if await store.write(intend_update):
            await to_thread.run_sync(_move_worktree, worktree, run, work, joined.merged)
            await _finish(store, worktree, run, joined.new_base, joined.merged)
    return True


def _holds(worktree: Worktree, run: RunRecord, commit: str | None) -> bool:
    if commit is None:
        return False
    tip = run_branch.tip(worktree.project_git, run)
    return tip is not None and worktree.project_git.is_ancestor(commit, tip.commit)


def _join(worktree: Worktree, run: RunRecord, work: Saved, onto: str) -> _Joined:
    git = worktree.project_git
    new_base = onto
    if run.base_parent:
        # The user's uncommitted changes stay a part of the base, and do not become the run's work.
        included = with_included(git, run, onto)
        if included != git.tree_of(onto):
            new_base = commit_as_daemon(git, included, [onto], "Uncommitted changes")
    if work.commit == run.base:
        return _Joined(new_base, new_base, [])
    tree, conflicts = carry(git, run, work, onto)
    if tree == work.tree and git.is_ancestor(new_base, work.commit):
        return _Joined(new_base, work.commit, conflicts)
    message = f"Bring {onto[:8]} into run {run.id}"
    if conflicts:
        message += ", with conflicts"
    return _Joined(new_base, commit_as_daemon(git, tree, [work.commit, new_base], message), conflicts)


def _move_worktree(worktree: Worktree, run: RunRecord, work: Saved, merged: str) -> None:
    """Move the branch and the files from work that has just been saved. Does blocking I/O."""
    if not worktree.exists:
        worktree.project_git("update-ref", f"refs/heads/{run.branch}", merged)
        return
    edited = set(worktree.nested_work()).intersection(_changed_submodules(worktree, work.commit, merged))
    if edited:
        raise HarnessError(
            ErrorCode.BLOCKED,
            f"The update changes submodules that have been edited in {worktree.path}: {listed(sorted(edited))}.",
            "Move that work somewhere safe, and undo it there.",
        )
    # Left as they are, they would be saved as work that undoes the change.
    for path in _changed_submodules(worktree, work.commit, merged):
        checkouts.delete(worktree.path / path)
    worktree.git("reset", "--quiet", "--hard", merged)


def _changed_submodules(worktree: Worktree, old: str, new: str) -> list[str]:
    changes = worktree.project_git.changes(old, new)
    return [change.path for change in changes if change.old and change.old.is_gitlink]


async def _finish(store: Store, worktree: Worktree, run: RunRecord, new_base: str, merged: str) -> None:
    def read_result() -> tuple[Saved, Saved, list[str]]:
        git = worktree.project_git
        if worktree.exists:
            checkouts.add_submodules(git.at(worktree.path), Path(run.root))
        return (
            Saved(new_base, git.tree_of(new_base)),
            Saved(merged, git.tree_of(merged)),
            git.changed_paths(new_base, merged),
        )

    base, head, changed = await to_thread.run_sync(read_result)

    def finish_update(db: Transaction) -> None:
        updates.finish(db, run.id, base, head, changed)

    await store.write(finish_update)
