"""Works out the commit that a run builds on, from its target and its parents. It does blocking I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git import trees
from harnessd.git.repository import Git, Saved
from harnessd.runs.state import parent_work
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import kept_refs


@dataclass(frozen=True)
class Joined:
    """The merge of as many commits as merge cleanly, and the others."""

    base: Saved
    conflicting: list[str]


def target_tip(git: Git, target: str | None) -> str | None:
    return git.commit_of(f"refs/heads/{target}") if target else None


def commit_of_parent(git: Git, parent: RunRecord) -> str:
    """The commit that has a parent's work. One that was merged on a remote may not have been fetched."""
    for commit in (parent.merged_commit, parent.head):
        if commit and git.commit_of(commit):
            return commit
    raise HarnessError(
        ErrorCode.BLOCKED,
        f"The repository no longer has the work of run {parent.id}, which this run comes after.",
        f"Bring back its commit {parent.merged_commit or parent.head}.",
    )


def commits_of_parents(git: Git, parents: Sequence[RunRecord], tip: str | None = None) -> list[str]:
    """The commits that have the parents' work, landed ones first. `tip` stands for those that it holds."""
    commits = []
    for parent in sorted(parents, key=lambda parent: not parent.merged_commit):
        if parent_work.needed_no_change(parent):
            continue
        commit = commit_of_parent(git, parent)
        if tip and parent.merged_commit and git.is_ancestor(commit, tip):
            commit = tip
        commits.append(commit)
    return list(dict.fromkeys(commits))


def join(git: Git, run_id: str, commits: Sequence[str]) -> Joined:
    """Merge commits, with no checkout."""
    independent = git("merge-base", "--independent", *commits).split()
    base, *others = [commit for commit in commits if commit in independent]
    conflicting = []
    for commit in others:
        result = trees.merge_tree(git, base, commit)
        if result.status:
            conflicting.append(commit)
            continue
        tree = result.text.partition("\0")[0]
        base = trees.commit_as_daemon(
            git, tree, [base, commit], f"Join the work that run {run_id} comes after"
        )
    return Joined(Saved(base, git.tree_of(base)), conflicting)


def fork_point(git: Git, work: str, other: str) -> str:
    """The last commit that two have in common."""
    return git("merge-base", work, other)


def clear_branch(git: Git, run: RunRecord, new_base: str) -> None:
    """Make way for the new base of a run that has no work. A pause has left its branch at the old one."""
    git("update-ref", kept_refs.pin(run.id), new_base)
    if git.commit_of(f"refs/heads/{run.branch}"):
        git("update-ref", "-d", f"refs/heads/{run.branch}", run.head)
