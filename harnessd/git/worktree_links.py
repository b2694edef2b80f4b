"""The two links between a checkout of ours and its repository. Everything here does blocking I/O.

The checkout's `.git` file names a git directory. The repository's *entry* for the checkout, a folder under
`.git/worktrees/`, holds its HEAD and index, and names the checkout in the file `gitdir`.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from harnessd.git.repository import Git


def find_entry(common_dir: Path, folder: Path) -> Path | None:
    """It is found from the repository's side, since whoever works in the checkout can change its `.git`."""
    usual = common_dir / "worktrees" / folder.name
    # git adds a number to a name that is taken.
    for entry in [usual, *usual.parent.glob(f"{folder.name}[0-9]*")]:
        if _read_link(entry / "gitdir", "") == folder.resolve() / ".git":
            return entry
    former = _read_link(usual / "gitdir", "")
    if former and not former.parent.exists():
        # The state folder has moved.
        point_entry_at(usual, folder)
        return usual
    return None


def git_in(project: Git, folder: Path, entry: Path) -> Git:
    """git in the checkout, with the user's config and refs, wherever its `.git` leads."""
    return project.at(folder).with_env(GIT_DIR=str(entry), GIT_WORK_TREE=str(folder))


def linked_git_dir(folder: Path) -> Path | None:
    """Where the checkout's `.git` file leads. None if it is no such file."""
    return _read_link(folder / ".git", "gitdir: ")


def point_checkout_at(folder: Path, git_dir: Path) -> None:
    replace_file(folder / ".git", b"gitdir: " + os.fsencode(git_dir) + b"\n")


def point_entry_at(entry: Path, folder: Path) -> None:
    replace_file(entry / "gitdir", os.fsencode(folder.resolve() / ".git") + b"\n")


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically, and never through a symbolic link that has taken its place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.lock")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read_link(file: Path, prefix: str) -> Path | None:
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as link:
                target = os.fsdecode(link.readline(8192)).removeprefix(prefix).rstrip("\n")
            return (file.parent / target).resolve()
    return None
