"""Carries a run's own change onto another commit, without touching any checkout. It does blocking I/O."""

from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git.repository import Git, Saved
from harnessd.git.trees import altered, commit_as_daemon, merge_tree
from harnessd.runs.state.snapshot import RunRecord


class Carried(NamedTuple):
    """The result of the merge. In a conflict the tree has markers, with the other commit's side first."""

    tree: str
    conflicts: list[str]


def carry(project_git: Git, run: RunRecord, work: Saved, onto: str) -> Carried:
    """Merge what a run has changed into a commit, which need not hold the run's base."""
    holds_origin = project_git.is_ancestor(run.base_parent or run.base, onto)
    if holds_origin and project_git.is_ancestor(onto, work.commit):
        return Carried(work.tree, [])
    ours = onto
    if run.base_parent or not holds_origin:
        # Only the run's own change is carried, and not the commits of a base that was amended or dropped.
        ours = commit_as_daemon(
            project_git, with_included(project_git, run, onto), [run.base], "The target, on the base"
        )
    result = merge_tree(project_git, ours, work.commit)
    if result.status not in (0, 1) or not result.output:
        raise HarnessError(
            ErrorCode.GIT_FAILED,
            f"git cannot merge the run with {onto[:8]}: {result.errors[-500:]}",
            "Merging into a branch that has moved needs git 2.38 or later.",
        )
    tree, *conflicts = result.text.split("\0")[:-1]
    if conflicts and ours != onto:
        resolved = _as_resolved_in_the_work(project_git, run.base, work, onto, tree, conflicts)
        if resolved:
            return Carried(resolved, [])
    if result.status and not conflicts:
        # Such as a folder that one side split into several, and to which the other added a file.
        conflicts = project_git.changed_paths(run.base, work.tree, "--diff-filter=A") or ["."]
    return Carried(tree, conflicts)


def _as_resolved_in_the_work(
    project_git: Git, base: str, work: Saved, onto: str, tree: str, conflicts: list[str]
) -> str | None:
    """Settle the conflicts of a merge made on the run's base, if the target has since been merged into the work.

    That merge cannot see the resolution, so it would conflict for ever. None if there is no resolution.
    """
    shared = project_git.maybe("merge-base", onto, work.commit)
    ordinary = merge_tree(project_git, onto, work.commit)
    if not shared or ordinary.status or project_git.is_ancestor(shared, base):
        return None
    differences = project_git.changes(tree, ordinary.text.partition("\0")[0])
    resolved = {change.path: change.new for change in differences if change.path in conflicts}
    return altered(project_git, commit_as_daemon(project_git, tree, [], "Conflicted"), resolved).tree


def with_included(project_git: Git, run: RunRecord, onto: str) -> str:
    """The target's tree, with the uncommitted changes that the run included. Where both differ, the target's wins."""
    tree = project_git.tree_of(onto)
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
