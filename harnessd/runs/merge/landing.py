"""Finds a merge's target, commits as the user, and moves their branch. Everything here does blocking I/O."""

import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import PRIVATE_GIT_DIR
from harnessd.git import unresolved, worktree_links
from harnessd.git.repository import Git, listed
from harnessd.runs.merge import overlap
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import run_branch


class NotNow(HarnessError):
    """Something of the user's is in the way of a merge, and may be gone later.

    Its hint says only how to clear the way. What follows then depends on how the run was queued.
    """


@dataclass(frozen=True)
class Target:
    """Where a run lands."""

    branch: str | None  # None for a detached HEAD
    commit: str
    checkout: Path | None  # the work tree that has it checked out, if any
    # git still lists a worktree with the branch, whose folder has been deleted.
    was_checked_out: bool = False

    @property
    def name(self) -> str:
        return self.branch or "the detached HEAD"


def find_target(project_git: Git, run: RunRecord, branch: str | None) -> Target:
    """Find the target's commit and checkout.

    `branch` is None for a run that began on a detached HEAD, which lands wherever its checkout now is.
    """
    root = project_git.at(Path(run.root))
    branch = branch or root.current_branch()
    if branch is None and (root.cwd / ".git").exists():
        return _require_idle(project_git, Target(None, root("rev-parse", "HEAD"), root.cwd))
    commit = project_git.maybe("show-ref", "--verify", "--hash", f"refs/heads/{branch}") if branch else None
    if commit is None or branch == run.branch:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"There is no branch {branch!r} to merge into."
            if branch
            else "There is no branch to merge into.",
            f"Name one: hctl merge {run.id} --into BRANCH",
        )
    for checkout in run_branch.checkouts_of(project_git):
        if checkout.branch == branch and checkout.is_missing:
            return Target(branch, commit, None, was_checked_out=True)
        if checkout.branch == branch:
            folder = root.cwd if checkout.path == project_git.cwd else checkout.path
            return _require_idle(project_git, Target(branch, commit, folder))
    return Target(branch, commit, None)


def _require_idle(project_git: Git, target: Target) -> Target:
    """Return the target, or raise NotNow if an agent's turn or a git operation is under way in its checkout."""
    assert target.checkout
    link = worktree_links.linked_git_dir(target.checkout)
    if link and link.name == PRIVATE_GIT_DIR:
        under_way: str | None = "an agent's turn"
    else:
        under_way = unresolved.operation(project_git.at(target.checkout))
    if under_way:
        raise NotNow(
            ErrorCode.CONFLICT,
            f"{target.checkout} has {target.name}, and is in the middle of {under_way}. Nothing was merged.",
            "Let that finish.",
        )
    return target


def uncommitted_overlap(project_git: Git, run: RunRecord, target: Target, tree: str) -> overlap.Overlap:
    """The user's uncommitted files that landing this tree commits. Raises NotNow if it would overwrite any other."""
    if target.checkout is None:
        return overlap.Overlap()
    found = overlap.find(project_git.at(target.checkout), run, target.commit, tree)
    if found.in_the_way:
        raise NotNow(
            ErrorCode.CONFLICT,
            f"The merge would overwrite your uncommitted changes to: {listed(found.in_the_way)}. Nothing was merged.",
            "Commit them, or set them aside.",
        )
    return found


def commit_as_user(
    project_git: Git, run: RunRecord, target: Target, tree: str, parents: Sequence[str], message: str
) -> str:
    """Make the commit in the user's checkout, where their conditional includes and relative key paths apply."""
    folder = target.checkout or Path(run.root)
    return commit_in(project_git.at(folder) if folder.exists() else project_git, tree, parents, message)


def commit_in(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """Make a commit as the user of a checkout, signed if they sign theirs."""
    if git.maybe("var", "GIT_AUTHOR_IDENT") is None or git.maybe("var", "GIT_COMMITTER_IDENT") is None:
        raise HarnessError(
            ErrorCode.GIT_FAILED,
            "git does not know your name and email, so it cannot commit as you.",
            'Set them: git config --global user.name "NAME" && git config --global user.email "EMAIL"',
        )
    # Unlike `git commit`, commit-tree ignores this setting.
    sign = ["--gpg-sign"] if git.maybe("config", "--type=bool", "commit.gpgSign") == "true" else []
    return git(
        "commit-tree",
        *sign,
        *(word for parent in parents for word in ("-p", parent)),
        tree,
        stdin=message.encode(),
    )


def land(project_git: Git, run: RunRecord, target: Target, commit: str) -> None:
    """Move the target to a commit: by `merge` if it is checked out, and else by `fetch`.

    Both only fast-forward, and both refuse to disturb work in progress.
    """
    if target.checkout:
        options = (
            "--quiet",
            "--ff-only",
            "--no-squash",
            "--no-autostash",
            "--no-overwrite-ignore",
            "--no-verify-signatures",
        )
        git = project_git.at(target.checkout)
        included = overlap.Overlap()
        if run.base_parent or run.is_attached:
            included = uncommitted_overlap(project_git, run, target, commit)
        with _keeping_permissions(git, target.commit, commit):
            result = included.run_merge(git, commit, lambda: git.attempt("merge", *options, commit))
    else:
        options = (
            "--quiet",
            "--no-write-fetch-head",
            "--no-tags",
            "--no-recurse-submodules",
            "--no-prune",
            "--no-auto-gc",
        )
        fetch = ["-c", "protocol.file.allow=always", "fetch", *options]
        if target.was_checked_out:
            fetch.append("--update-head-ok")
        result = project_git.attempt(*fetch, ".", f"{commit}:refs/heads/{target.branch}")
    if result.status:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"git would not move {target.name}, so nothing was merged: {result.errors[-1000:]}",
            f"Once that is settled, run `hctl merge {run.id}` again.",
        )


@contextmanager
def _keeping_permissions(git: Git, old: str, new: str) -> Iterator[None]:
    """Give the files that the block changes their old permissions, since git makes each anew under the umask."""
    before = {}
    for path in git.changed_paths(old, new, "--diff-filter=M"):
        with suppress(OSError):
            before[git.cwd / path] = (git.cwd / path).lstat().st_mode
    yield
    for file, old_mode in before.items():
        with suppress(OSError):
            new_mode = file.lstat().st_mode
            wanted = stat.S_IMODE(old_mode)
            if not new_mode & stat.S_IXUSR:
                wanted &= ~0o111
            elif not old_mode & stat.S_IXUSR:
                # Executable for whoever can read it.
                wanted |= (wanted & 0o444) >> 2
            if stat.S_ISREG(old_mode) and stat.S_ISREG(new_mode) and wanted != stat.S_IMODE(new_mode):
                file.chmod(wanted)


def holds_run(project_git: Git, run: RunRecord, branch: str) -> bool:
    """Whether a branch has the commit as which a run was merged, or a rebased or cherry-picked copy of it."""
    ref = f"refs/heads/{branch}"
    if run.merged_commit and project_git.is_ancestor(run.merged_commit, ref):
        return True
    return bool(project_git.maybe("rev-list", "-1", "-F", f"--grep=Harness-Run: {run.id}", ref, "--"))


def has_landed(project_git: Git, run: RunRecord, commit: str) -> bool:
    """Whether the run's target holds a commit."""
    if run.target:
        return project_git.is_ancestor(commit, f"refs/heads/{run.target}")
    return project_git.at(Path(run.root)).is_ancestor(commit, "HEAD")
