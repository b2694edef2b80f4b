"""Works out the tree that a merge would land, without touching any checkout. It does blocking I/O."""

from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git.repository import Git, Saved, listed
from harnessd.git.trees import altered, commit_as_daemon, merge_tree
from harnessd.runs.merge.landing import Target
from harnessd.runs.state.snapshot import RunRecord


def merge_into_target(project_git: Git, run: RunRecord, work: Saved, target: Target, worktree: Path) -> Saved:
    """The run's change on top of the target, as a commit that the checks can be run on."""
    whole = _combined(project_git, run, work, target, worktree)
    if not run.base_parent or target.checkout != Path(run.root):
        return whole
    # Included changes that the user has since discarded or stashed stay out, unless the run built on them.
    dropped = set(project_git.changed_paths(run.base_parent, run.base)).difference(
        project_git.changed_paths(run.base, work.tree), project_git.at(target.checkout).uncommitted_paths()
    )
    kept = {
        change.path: change.old
        for change in project_git.changes(target.commit, whole.tree)
        if change.path in dropped
    }
    return altered(project_git, whole.commit, kept) if kept else whole


def _combined(project_git: Git, run: RunRecord, work: Saved, target: Target, worktree: Path) -> Saved:
    """Merge the run's own change into the target, or raise CONFLICT."""
    origin = run.base_parent or run.base
    holds_origin = project_git.is_ancestor(origin, target.commit)
    if holds_origin and project_git.is_ancestor(target.commit, work.commit):
        return work
    ours = target.commit
    if run.base_parent or not holds_origin:
        # Only the run's own change may land, and not the commits of a base that was amended or dropped.
        ours = commit_as_daemon(
            project_git, _with_included(project_git, run, target), [run.base], "The target, on the base"
        )
    result = merge_tree(project_git, ours, work.commit)
    if result.status not in (0, 1) or not result.output:
        raise HarnessError(
            ErrorCode.GIT_FAILED,
            f"git cannot merge the run with {target.name}: {result.errors[-500:]}",
            "Merging into a branch that has moved needs git 2.38 or later.",
        )
    tree, *conflicts = result.text.split("\0")[:-1]
    if conflicts and ours != target.commit:
        resolved = _as_resolved_in_the_work(project_git, run.base, work, target, tree, conflicts)
    else:
        resolved = None if result.status else tree
    if resolved is None:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {run.id} conflicts with {target.name}, in: {listed(conflicts)}. Nothing was merged.",
            f"Run `git merge {target.branch or target.commit}` in {worktree}, resolve the conflicts, "
            f"and then run `hctl verify {run.id}`.",
        )
    return Saved(
        commit_as_daemon(project_git, resolved, [target.commit, work.commit], f"Merge run {run.id}"), resolved
    )


def _as_resolved_in_the_work(
    project_git: Git, base: str, work: Saved, target: Target, tree: str, conflicts: list[str]
) -> str | None:
    """Settle the conflicts of a merge made on the run's base, if the target has since been merged into the work.

    That merge cannot see the resolution, so it would conflict for ever. None if there is no resolution.
    """
    shared = project_git.maybe("merge-base", target.commit, work.commit)
    ordinary = merge_tree(project_git, target.commit, work.commit)
    if not shared or ordinary.status or project_git.is_ancestor(shared, base):
        return None
    differences = project_git.changes(tree, ordinary.text.partition("\0")[0])
    resolved = {change.path: change.new for change in differences if change.path in conflicts}
    return altered(project_git, commit_as_daemon(project_git, tree, [], "Conflicted"), resolved).tree


def _with_included(project_git: Git, run: RunRecord, target: Target) -> str:
    """The target's tree, with the uncommitted changes that the run included. Where both differ, the target's wins."""
    tree = project_git.tree_of(target.commit)
    if run.base_parent is None:
        return tree
    result = merge_tree(
        project_git, commit_as_daemon(project_git, tree, [run.base_parent], "The target"), run.base
    )
    combined, *conflicts = result.text.split("\0")[:-1] or [tree]
    theirs = {
        change.path: change.new for change in project_git.changes(combined, tree) if change.path in conflicts
    }
    if not theirs:
        return combined
    return altered(project_git, commit_as_daemon(project_git, combined, [], "Both"), theirs).tree
