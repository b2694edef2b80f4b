"""Makes and removes the checkouts that the daemon owns: a run's worktree, and the clean ones for checks.

Everything here does blocking I/O.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git import filter_state, worktree_links
from harnessd.git.repository import GITLINK_MODE, Git

_NOT_SPARSE = ("-c", "core.sparseCheckout=false")
# git's list of worktrees is not safe against concurrent changes. Repositories share these locks by hash.
_WORKTREE_LIST_LOCKS = [threading.Lock() for _ in range(16)]


def add(project_git: Git, folder: Path, root: Path, *options_and_commit: str) -> Git:
    """Make a linked worktree at `folder`, in place of whatever is there, and return git in it.

    `options_and_commit` are for `git worktree add`. `root` is the user's checkout, which has the submodules.
    """
    delete(folder)
    with _worktree_list_lock(project_git):
        entry = _add_entry(project_git, folder, root, *options_and_commit)
    git = worktree_links.git_in(project_git, folder, entry)
    git(*_NOT_SPARSE, "reset", "--quiet", "--hard")
    add_submodules(project_git.at(folder), root)
    return git


def register(project_git: Git, folder: Path, root: Path, commit: str) -> Path:
    """Make a new entry in the repository for a worktree that has lost its own. No file of the worktree changes."""
    with _worktree_list_lock(project_git), tempfile.TemporaryDirectory() as scratch:
        entry = worktree_links.find_entry(project_git.cwd, folder)
        if entry:
            return entry
        entry = _add_entry(project_git, Path(scratch, folder.name), root, "--lock", "--detach", commit)
        worktree_links.git_in(project_git, folder, entry)(*_NOT_SPARSE, "read-tree", commit)
        worktree_links.point_entry_at(entry, folder)
    return entry


def _worktree_list_lock(project_git: Git) -> threading.Lock:
    return _WORKTREE_LIST_LOCKS[hash(project_git.cwd) % len(_WORKTREE_LIST_LOCKS)]


def _add_entry(project_git: Git, folder: Path, root: Path, *options_and_commit: str) -> Path:
    """Add a worktree with no files yet, and return its entry in the repository."""
    # Twice forced, for the entry that a crash may have left at this path.
    options = ("--quiet", "--force", "--force", "--no-checkout")
    project_git(*_NOT_SPARSE, "worktree", "add", *options, str(folder), *options_and_commit)
    entry = worktree_links.linked_git_dir(folder)
    assert entry, "git has just made it"
    # Before any file is checked out, since a filter may need it for that.
    filter_state.copy(project_git, root, entry)
    return entry


def remove(project_git: Git, folder: Path) -> None:
    """Remove a worktree and its entry, whatever state they are in."""
    # git goes first: it outlives a crash of the daemon, so no entry is left without its folder.
    # It is not `prune`, which would also drop the user's worktrees on a disk that is unplugged.
    for _ in range(2):
        with _worktree_list_lock(project_git):
            project_git.attempt("worktree", "remove", "--force", "--force", str(folder))
        if not folder.exists():
            return
        delete(folder)


def submodules(git: Git, commit: str = "HEAD") -> dict[str, str]:
    """Return the commit of each submodule, by its path."""
    if not (git.cwd / ".gitmodules").exists():
        return {}
    entries = (entry.split("\t", 1) for entry in git.entries("ls-tree", "-r", "-z", commit))
    return {path: facts.split()[2] for facts, path in entries if facts.startswith(GITLINK_MODE)}


def add_submodules(git: Git, root: Path) -> None:
    """Clone the missing submodules from the user's copies: no network is needed, and their config is left alone."""
    for path, commit in submodules(git).items():
        if not (root / path / ".git").exists() or (git.cwd / path / ".git").exists():
            continue
        clone = ("-c", "protocol.file.allow=always", "clone", "--quiet", "--shared", "--no-checkout")
        git(*clone, str(root / path), str(git.cwd / path))
        submodule = git.at(git.cwd / path)
        if submodule.maybe("checkout", "--quiet", "--detach", commit) is None:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"The submodule {path} is at {commit[:12]}, a commit that {root / path} does not have.",
                "Fetch that commit there.",
            )
        add_submodules(submodule, root / path)


def to_copy(
    project_git: Git, root: Path, base: str | None, patterns: Sequence[str], withheld: Sequence[str] = ()
) -> list[str]:
    """List what the patterns of `copy` match in the user's checkout, less what is `withheld` or `base` tracks."""
    matches = sorted({str(path.relative_to(root)) for pattern in patterns for path in root.glob(pattern)})
    if not matches:
        return []
    tracked: set[str] = set()
    if base:
        tracked.update(project_git.entries("ls-tree", "-r", "-z", "--name-only", "--full-tree", base))
    kept_back = {str(path.relative_to(root)) for pattern in withheld for path in root.glob(pattern)}
    real_kept_back = [os.path.realpath(root / path) for path in kept_back]
    mixed_folders = {str(parent) for path in tracked | kept_back for parent in Path(path).parents}

    def untracked(path: str) -> Iterator[str]:
        if any(Path(os.path.realpath(root / path)).is_relative_to(each) for each in real_kept_back):
            return
        if path in mixed_folders and (root / path).is_dir():
            for name in sorted(os.listdir(root / path)):
                yield from untracked(os.path.normpath(f"{path}/{name}"))
        elif path not in tracked and ".git" not in Path(path).parts:
            yield path

    return [path for match in matches for path in untracked(match)]


def size_bytes(folder: Path) -> int:
    """Add up the sizes of a folder's files."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def delete(folder: Path) -> None:
    """Delete a folder if it exists, read-only parts included."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Some tools, such as Go, make their folders read-only.
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)
