"""Uncommitted changes in the checkout that a merge lands in. Everything here does blocking I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from harnessd.git import checkouts, trees
from harnessd.git.repository import Git, GitResult, nul_separated
from harnessd.runs.state.snapshot import RunRecord


@dataclass(frozen=True)
class Overlap:
    """Uncommitted files that a run included, and that its merge therefore commits.

    `superseded` are still as the run took them, and become the merged version. `edited_since` were not touched
    by the run; the user's later edits to them stay, uncommitted. `present` is the tree of the user's files.
    """

    superseded: Sequence[str] = ()
    edited_since: Sequence[str] = ()
    present: str = ""
    # Those that the run did not include, and that the merge would overwrite.
    in_the_way: Sequence[str] = ()

    def run_merge(self, git: Git, commit: str, merge: Callable[[], GitResult]) -> GitResult:
        """Run `merge` with these files in the way. git allows that if its index already holds their result."""
        if not self.superseded and not self.edited_since:
            return merge()
        index = git("write-tree")
        paths = [*self.superseded, *self.edited_since]
        _switch_files(git, self.present, commit, self.superseded)
        _on_paths(git, paths, "reset", "--quiet", commit)
        result = merge()
        if result.status:
            _switch_files(git, commit, self.present, self.superseded)
            _on_paths(git, paths, "reset", "--quiet", index)
        return result


def find(git: Git, run: RunRecord, target: str, merged: str) -> Overlap:
    """The uncommitted files that the merged tree changes."""
    paths = set(git.uncommitted_paths()).intersection(git.changed_paths(target, merged))
    found = Overlap()
    if paths and (run.base_parent or run.is_attached):
        copied = checkouts.to_copy(git, git.cwd, target, run.outside_git)
        present = trees.tree_of_checkout(git, copied)
        # The user's files as the run took them.
        taken = run.tree if run.is_attached else run.base
        edited = set(git.changed_paths(taken, present)).intersection(git.changed_paths(merged, present))
        untouched = (paths & edited).difference(git.changed_paths(taken, merged))
        found = Overlap(sorted(paths - edited), sorted(untouched), present)
        paths = (paths & edited) - untouched
    return replace(found, in_the_way=sorted(paths))


def _switch_files(git: Git, old: str, new: str, paths: Sequence[str]) -> None:
    """Turn these files from their version in one tree into that in another."""
    differing = sorted(set(git.changed_paths(old, new)).intersection(paths))
    if differing:
        # Only a file that the index knows can be removed.
        _on_paths(git, differing, "reset", "--quiet", old)
        _on_paths(git, differing, "restore", "--staged", "--worktree", f"--source={new}")


def _on_paths(git: Git, paths: Sequence[str], *command: str) -> None:
    literal = git.with_env(GIT_LITERAL_PATHSPECS="1")
    literal(*command, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=nul_separated(paths))
