"""Makes the daemon's own trees and commits, without touching any checkout's index."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harnessd.runs.git import Entry, Git, Saved, nul_separated

# Running the tests leaves these behind, in projects that have not thought to ignore them.
_LITTER = (":(glob)**/__pycache__/**", ":(glob)**/.pytest_cache/**")
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "harnessd"), ("EMAIL", "harnessd@localhost"))
}


def commit_as_daemon(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    options = [word for parent in parents for word in ("-p", parent)]
    return git.with_env(**_IDENTITY)("commit-tree", "--no-gpg-sign", *options, tree, stdin=message.encode())


def altered(project: Git, commit: str, entries: Mapping[str, Entry | None]) -> Saved:
    """A commit like another, but with these files set or, for None, removed."""
    absent = Entry("0", "0" * len(commit))
    ordered = sorted(entries.items(), key=lambda item: item[1] is not None)
    lines = (f"{' '.join(entry or absent)}\t{path}" for path, entry in ordered)
    with tempfile.TemporaryDirectory(prefix="harness-index-") as folder:
        git = project.with_env(GIT_INDEX_FILE=str(Path(folder, "index")))
        git("read-tree", commit)
        git("update-index", "--replace", "-z", "--index-info", stdin=nul_separated(lines))
        tree = git("write-tree")
    return Saved(commit_as_daemon(project, tree, [commit], "A trial"), tree)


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


def tree_of_checkout(git: Git, left_out: Sequence[str] = ()) -> str:
    """The tree of a user's checkout as it is now."""
    git_dir = Path(git("rev-parse", "--absolute-git-dir"))
    with staged(git, git_dir, git.commit_of("HEAD"), left_out) as (tree, _):
        return tree


def _reveal_hidden_edits(git: Git) -> None:
    entries = git.entries("ls-files", "-v", "-z")
    assumed = [entry[2:] for entry in entries if entry[0].islower()]
    # In a sparse checkout, a skipped file that is absent has not been deleted.
    skipped = [entry[2:] for entry in entries if entry[0] in "Ss" and os.path.lexists(git.cwd / entry[2:])]
    for option, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
        if paths:
            git("update-index", option, "-z", "--stdin", stdin=nul_separated(paths))
