"""The two links between a checkout of ours and its repository. Everything here does blocking I/O.

The checkout's `.git` file names a git directory. The repository's *entry* for the checkout, a folder under
`.git/worktrees/`, holds its HEAD and index, and names the checkout in the file `gitdir`.
"""

import glob
import os
import secrets
from contextlib import suppress
from pathlib import Path

from harness_protocol import files
from harnessd.git.repository import Git

# The file through which a private git directory includes the user's config. A sandbox may put a cleaned copy there.
USERS_CONFIG = "users-config"


def find_entry(common_dir: Path, folder: Path) -> Path | None:
    """Find a checkout's entry, and repair it if the state folder has moved.

    It is found from the repository's side, since whoever works in the checkout can change its `.git`.
    """
    usual = common_dir / "worktrees" / folder.name
    # git adds a number to a name that is taken.
    numbered = glob.glob(f"{glob.escape(folder.name)}[0-9]*", root_dir=usual.parent)
    for entry in [usual, *(usual.with_name(name) for name in numbered)]:
        if _read_link(entry / "gitdir", "") == folder.resolve() / ".git":
            return entry
    former = _read_link(usual / "gitdir", "")
    if former and not former.parent.exists():
        # The state folder has moved.
        point_entry_at(usual, folder)
        return usual
    return None


def git_in(project_git: Git, folder: Path, entry: Path) -> Git:
    """Return git in the checkout, with the user's config and refs, wherever its `.git` leads."""
    return project_git.at(folder).with_env(GIT_DIR=str(entry), GIT_WORK_TREE=str(folder))


def linked_git_dir(folder: Path) -> Path | None:
    """Return where the checkout's `.git` file leads, or None if it is no such file."""
    return _read_link(folder / ".git", "gitdir: ")


def point_checkout_at(folder: Path, git_dir: Path) -> None:
    replace_file(folder / ".git", b"gitdir: " + os.fsencode(git_dir) + b"\n")


def point_entry_at(entry: Path, folder: Path) -> None:
    replace_file(entry / "gitdir", os.fsencode(folder.resolve() / ".git") + b"\n")


def replace_file(path: Path, content: bytes) -> None:
    """Write a file in a git directory atomically, and never through a symbolic link that has taken its place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # git ignores a name that ends in .lock, so a draft that a crash leaves is never taken for a ref.
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.lock")
    files.write_atomically(path, content, mode=0o644, draft=draft, durable=False)


def _read_link(file: Path, prefix: str) -> Path | None:
    """Return the path that a one-line file names after `prefix`, or None if it cannot be read."""
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as link:
                target = os.fsdecode(link.readline(8192)).removeprefix(prefix).rstrip("\n")
            return (file.parent / target).resolve()
    return None
