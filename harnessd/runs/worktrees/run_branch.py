"""A run's branch: where it is, what the next commit on it follows, and moving it. It all does blocking I/O."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git.repository import Git, Saved, line_separated
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import kept_refs
from harnessd.workflow import states


class RepositoryGone(HarnessError):
    """The repository was deleted, or another has taken its place. `worktree` is None if the run has none."""

    def __init__(self, run: RunRecord, worktree: Path | None) -> None:
        hint = "If it has only moved, run `hctl ls` in its new folder, and the run follows it."
        if worktree:
            hint += f" If not, take what you need from {worktree}, which still has the run's files."
        if run.state not in states.FINAL:
            hint += f" `hctl cancel {run.id}` ends the run."
        message = f"The repository of run {run.id} is gone: {run.root} no longer has the run's commits."
        super().__init__(ErrorCode.GIT_FAILED, message, hint)


class UsersCheckout(NamedTuple):
    """One line of `git worktree list`. git names the git directory for a submodule or --separate-git-dir."""

    path: Path
    branch: str | None
    is_missing: bool


def checkouts_of(project_git: Git) -> list[UsersCheckout]:
    """All the work trees of a repository, the main one first."""
    found = []
    for block in project_git("worktree", "list", "--porcelain", "-z").split("\0\0")[:-1]:
        facts = dict(line.partition(" ")[::2] for line in block.split("\0"))
        branch = facts.get("branch", "").removeprefix("refs/heads/") or None
        found.append(UsersCheckout(Path(facts["worktree"]), branch, "prunable" in facts))
    return found


def names_for(git: Git, run_ids: Iterable[str]) -> list[str | None]:
    """The name of each new run's branch, or None for the usual one."""
    # In any letter case, for the disks that ignore it.
    names = git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/[Hh]*").lower().splitlines()
    is_taken = "harness" in names
    return [f"harness-{run_id}" if is_taken else None for run_id in run_ids]


def tip(project_git: Git, run: RunRecord) -> Saved | None:
    """The branch's commit or, if it has been deleted, the run's last saved one. None if that is gone too."""
    return project_git.commit_and_tree(f"refs/heads/{run.branch}") or project_git.commit_and_tree(run.head)


def move(project_git: Git, run: RunRecord, commit: str, left_behind: Iterable[str] = ()) -> None:
    """Move the branch; nothing else does. Whatever the new commit does not hold is kept on another ref first."""
    kept_refs.keep_commits(project_git, run, [run.head, *left_behind], commit)
    updates = [f"update refs/heads/{run.branch} {commit}", f"update {kept_refs.pin(run.id)} {commit}"]
    project_git("update-ref", "--stdin", stdin=line_separated(updates))


def merged_ref(run_id: str) -> str:
    return f"refs/harnessd/merged/{run_id}"


def retire(project_git: Git, run: RunRecord) -> bool:
    """Move a landed run's branch out of the user's list of branches, and return whether it was.

    It stays if it has work that did not land, or if it is checked out.
    """
    branch = f"refs/heads/{run.branch}"
    now = project_git.commit_and_tree(branch)
    landed = project_git.commit_and_tree(run.merged_head or run.head)
    if not run.merged_commit or now is None or landed is None or now.tree != landed.tree:
        return False
    if any(checkout.branch == run.branch for checkout in checkouts_of(project_git)):
        return False
    updates = [f"update {merged_ref(run.id)} {now.commit}", f"delete {branch} {now.commit}"]
    project_git("update-ref", "--stdin", stdin=line_separated(updates))
    return True


def next_parent(project_git: Git, run: RunRecord, branch_tip: str, head: str | None) -> str:
    """The commit on which a worktree's files are saved, given its HEAD."""
    newest = branch_tip if project_git.is_ancestor(run.head, branch_tip) else run.head
    if head is None or head == newest or not project_git.is_ancestor(run.base, head):
        return newest
    if not project_git.is_ancestor(head, newest):
        return head
    # HEAD has gone back. If that undid a merge of the target, a commit on top of it would undo the target's work.
    undone = ("rev-list", "--count", newest, "--not", head)
    users_refs = ("--exclude=harness[/-]*", "--branches", "--remotes")
    return newest if project_git(*undone) == project_git(*undone, *users_refs) else head


def last_shared_commit(project_git: Git, run: RunRecord, *heads: str) -> str:
    """The base, unless the target has since been merged into these commits. What that brought is not the run's."""
    if not run.target or run.merged_commit:
        return run.base
    shared = project_git.maybe("merge-base", f"refs/heads/{run.target}", *heads) or run.base
    is_newer = shared not in (run.base, run.head) and project_git.is_ancestor(run.base, shared)
    return shared if is_newer else run.base
