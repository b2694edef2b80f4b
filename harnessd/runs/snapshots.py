"""Turns the files of a work tree into a git tree, without touching its index."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harnessd.runs.git import Git, nul_separated

# Running the tests leaves these behind, in projects that have not thought to ignore them.
_LITTER = (":(glob)**/__pycache__/**", ":(glob)**/.pytest_cache/**")


@contextmanager
def staged(
    git: Git, git_dir: Path, base: str | None, left_out: Sequence[str] = ()
) -> Iterator[tuple[str, Path]]:
    """Give the tree of all that is in the work tree, and a temporary index that holds it.

    The paths in `left_out` stay as they are in `base`.
    """
    with tempfile.TemporaryDirectory(prefix="harness-index-") as folder:
        index = Path(folder, "index")
        # Starting from the real index keeps files that are tracked but ignored. Its mtime matters to git.
        with suppress(FileNotFoundError):
            shutil.copy2(git_dir / "index", index)
        git = git.with_env(GIT_INDEX_FILE=str(index))
        _reveal_hidden_edits(git)
        git("add", "--all")
        if base:
            pathspecs = nul_separated([*_LITTER, *(f":(literal){path}" for path in left_out)])
            git("reset", "--quiet", base, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=pathspecs)
        yield git("write-tree"), index


def tree_of_checkout(git: Git) -> str:
    """The tree of a user's checkout as it is now."""
    with staged(git, Path(git("rev-parse", "--absolute-git-dir")), git.commit_of("HEAD")) as (tree, _):
        return tree


def _reveal_hidden_edits(git: Git) -> None:
    entries = git.entries("ls-files", "-v", "-z")
    assumed = [entry[2:] for entry in entries if entry[0].islower()]
    # In a sparse checkout, a skipped file that is absent has not been deleted.
    skipped = [entry[2:] for entry in entries if entry[0] in "Ss" and os.path.lexists(git.cwd / entry[2:])]
    for option, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
        if paths:
            git("update-index", option, "-z", "--stdin", stdin=nul_separated(paths))
