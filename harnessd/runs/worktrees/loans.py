"""`hctl takeover --here`: lends a run's branch to the user's checkout, and takes it back.

git lets only one checkout have a branch. So opening a loan detaches the run's worktree, and switches the user's
checkout, the borrower, to the branch. Closing it commits their edits, and switches both back. A loan is open for as
long as its file exists, which is written before the first switch and removed after the last.

Everything here does blocking I/O, and can be repeated after a crash.
"""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git import checkouts, trees, unresolved
from harnessd.git.repository import Git, listed
from harnessd.runs.state.snapshot import RunRecord
from harnessd.workspace.folders import Folders, read_file

_SWITCH = ("switch", "--quiet", "--no-guess", "--no-overwrite-ignore")


class _LoanRecord(Struct, kw_only=True):
    """The file that records a loan."""

    checkout: str
    back_to: list[str]  # the arguments of the `git switch` that returns the checkout to where it was
    untracked: list[str]  # the user's own files, which never join the run


class BranchLoan:
    """The loan of one run's branch, which may or may not be open."""

    def __init__(
        self, project_git: Git, worktree_git: Callable[[], Git], run: RunRecord, folders: Folders
    ) -> None:
        self._project_git = project_git
        self._worktree_git = worktree_git
        self._run = run
        self._folders = folders
        self._record = folders.file(run.id, "loan.json")

    @property
    def is_open(self) -> bool:
        return self._record.exists()

    @property
    def borrower(self) -> str | None:
        """The checkout that has the branch."""
        loan = read_file(self._record, _LoanRecord)
        return loan.checkout if loan else None

    def require_clean(self, checkout: Path) -> None:
        """Refuse a checkout that has uncommitted changes, or is in the middle of a git operation."""
        git = self._project_git.at(checkout)
        _require_nothing_unresolved(git)
        changed = git.uncommitted_paths(untracked="no")
        if changed and not self.is_open:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"{checkout} has uncommitted changes, which would become part of the run: {listed(changed)}.",
                f"Commit them or set them aside, or work in the run's worktree: hctl takeover {self._run.id}",
            )

    def open(self, checkout: Path) -> None:
        """Switch a checkout to the run's branch. The work must have been saved, and any earlier loan closed."""
        self.require_clean(checkout)
        git = self._project_git.at(checkout)
        branch = git.current_branch()
        back_to = [branch] if branch else ["--detach", git("rev-parse", "HEAD")]
        # Ignored files are recorded as the user's own too, since the run's branch may not ignore them.
        ignored = git.entries("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        self._folders.write(
            self._record,
            _LoanRecord(checkout=str(checkout), back_to=back_to, untracked=git.uncommitted_paths() + ignored),
        )
        try:
            self._worktree_git()(*_SWITCH, "--detach")
            git(*_SWITCH, self._run.branch)
        except HarnessError as error:
            self.close()
            error.hint = f"Set that aside, or work in the run's worktree: hctl takeover {self._run.id}"
            raise

    def borrowed_tree(self) -> str | None:
        """The tree of the user's files, or None unless their checkout is on the run's branch."""
        loan = self._read()
        if loan is None:
            return None
        git = self._project_git.at(Path(loan.checkout))
        if git.current_branch() != self._run.branch:
            return None
        copied = checkouts.to_copy(git, git.cwd, self._run.base, self._run.outside_git)
        return trees.tree_of_checkout(git, copied, loan.untracked)

    def close(self) -> str | None:
        """Commit the user's edits to the branch and, if they are still on it, return them to where they were.

        Returns a sentence for the user on what was done, or None if no loan was open.
        """
        loan = self._read()
        if loan is None:
            return None
        git = self._project_git.at(Path(loan.checkout))
        if (git.cwd / ".git").exists():
            _require_nothing_unresolved(git)
        edited: list[str] = []
        tree = self.borrowed_tree()
        if tree:
            head = git("rev-parse", "HEAD")
            edited = git.changed_paths(head, tree)
            if edited:
                commit = trees.commit_as_daemon(git, tree, [head], f"Edits of run {self._run.id}")
                git("update-ref", "HEAD", commit, head)
            git("reset", "--quiet")
            if git.maybe(*_SWITCH, *loan.back_to) is None:
                # Their branch may be gone. The files stay as they are, and the run's branch is free.
                git(*_SWITCH, "--detach")
        if self._folders.worktree(self._run.id).exists():
            self._worktree_git()(*_SWITCH, self._run.branch)
        self._record.unlink()
        if not tree:
            return f"{loan.checkout} has left {self._run.branch}, so only what was committed there counts."
        committed = f"Committed to {self._run.branch}: {listed(edited)}. " if edited else ""
        return f"{committed}{loan.checkout} is back on {git.current_branch() or 'a detached HEAD'}."

    def _read(self) -> _LoanRecord | None:
        """The record of the open loan, with the borrower's present path. None if no loan is open."""
        loan = read_file(self._record, _LoanRecord)
        if loan and not Path(loan.checkout).exists():
            # It may have moved with the repository.
            root = self._project_git.at(Path(self._run.root))
            if root.current_branch() == self._run.branch:
                loan.checkout = self._run.root
        return loan


def _require_nothing_unresolved(git: Git) -> None:
    """Refuse a checkout that has conflicts, or is in the middle of a git operation."""
    problem = unresolved.in_work_tree(git)
    if problem:
        raise problem
