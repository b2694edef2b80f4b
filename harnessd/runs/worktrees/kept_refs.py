"""Keeps the commits of a run that its branch does not hold, under `refs/harnessd/kept/`. It does blocking I/O."""

from collections.abc import Iterable

from harnessd.git.repository import Git, line_separated
from harnessd.git.trees import commit_as_daemon
from harnessd.runs.state.snapshot import RunRecord


def prefix(run_id: str) -> str:
    return f"refs/harnessd/kept/{run_id}/"


def pin(run_id: str) -> str:
    """The ref that keeps a run's last saved commit from `git gc`, whatever is done to its branch."""
    return f"refs/harnessd/{run_id}"


def keep_commits(git: Git, run: RunRecord, commits: Iterable[str], branch_tip: str) -> None:
    """Give a ref to each commit that would be on none once the run's branch is at `branch_tip`."""
    candidates = set(commits) - {branch_tip}
    if not candidates:
        return
    other_refs = (f"--exclude=refs/heads/{run.branch}", f"--exclude={pin(run.id)}", "--glob=refs/*")
    # Not those of one worktree, which go with it, nor the stash, which the next entry replaces.
    passing = (
        "--exclude=refs/bisect/*",
        "--exclude=refs/rewritten/*",
        "--exclude=refs/worktree/*",
        "--exclude=refs/stash",
    )
    listing = git(
        *("rev-list", "--parents", "--ignore-missing", "--stdin", "--not", branch_tip, *passing, *other_refs),
        stdin=line_separated(candidates),
    )
    unreachable = [line.split() for line in listing.splitlines()]
    parents = {parent for _, *its_parents in unreachable for parent in its_parents}
    tips = [commit for commit, *_ in unreachable if commit not in parents]
    if tips:
        updates = (f"update {prefix(run.id)}{commit[:12]} {commit}" for commit in tips)
        git("update-ref", "--stdin", stdin=line_separated(updates))


def keep_files(git: Git, run: RunRecord, tree: str, head: str | None, branch_tip: str) -> None:
    """Keep the commit that a work tree is on, and its files if no commit has them."""
    heads = [head] if head else []
    ref = f"{prefix(run.id)}files-{tree[:12]}"
    is_committed = any(git.tree_of(commit) == tree for commit in [*heads, branch_tip])
    if not is_committed and git.commit_of(ref) is None:
        git("update-ref", ref, commit_as_daemon(git, tree, heads, f"Uncommitted files of run {run.id}"))
    keep_commits(git, run, heads, branch_tip)


def of_run(git: Git, run_id: str) -> list[str]:
    return git("for-each-ref", "--format=%(refname)", prefix(run_id)).splitlines()
