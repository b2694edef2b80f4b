"""Gives a new git directory what filters keep in the user's, such as git-crypt's keys. It does blocking I/O.

A filter looks for its state in the git directory of the work tree that it runs in. Nothing says which files those
are, so all that git itself did not make is copied. It is not linked, or `git-crypt lock` would delete the user's key.
"""

import os
import re
import shutil
from pathlib import Path

from harnessd.git.repository import Git

# Git LFS finds the user's store by itself, through the common directory or the alternates.
_NOT_FILTER_STATE = re.compile(
    r"""[A-Z_]+ | config(\.worktree)? | description | hooks | info | index | logs | objects | refs | packed-refs
    | reftable | shallow | worktrees | modules | branches | remotes | rr-cache | rebase-(merge|apply) | sequencer
    | commondir | gitdir | locked | lost-found | svn | lfs | (sharedindex\.|gc\.|fsmonitor|harnessd).* | .*\.lock""",
    re.VERBOSE,
)
# More than this is a store of content or some tool's cache, and no key or setting.
_MAX_BYTES = 8 * 1024 * 1024
_MAX_FILES = 200


def copy(project_git: Git, root: Path, git_dir: Path) -> None:
    """Copy the filters' state to `git_dir`, but for what it has already. `root` is the user's checkout."""
    # Most repositories have nothing that could be such state, which shows without starting git.
    if root / ".git" == project_git.cwd and not _possible_state(project_git.cwd):
        return
    if project_git.maybe("config", "--get-regexp", r"^filter\..*\.(clean|smudge|process)$") is None:
        return
    users_own = project_git.at(root).maybe("rev-parse", "--absolute-git-dir")
    for source_dir in dict.fromkeys([Path(users_own or project_git.cwd), project_git.cwd]):
        for source in _possible_state(source_dir):
            for file in _files_if_few(source):
                destination = git_dir / file.relative_to(source_dir)
                if not os.path.lexists(destination):
                    destination.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    shutil.copy2(file, destination)


def _possible_state(git_dir: Path) -> list[Path]:
    return [path for path in git_dir.iterdir() if not _NOT_FILTER_STATE.fullmatch(path.name)]


def _files_if_few(path: Path) -> list[Path]:
    """List the files at a path, or none if they are too many or too large to be a filter's keys and settings."""
    # People keep the worktrees of a bare repository inside it.
    if (path / ".git").exists():
        return []
    files = []
    total_bytes = 0
    candidates = path.rglob("*") if path.is_dir() else [path]
    for file in candidates:
        if file.is_file():
            files.append(file)
            total_bytes += file.stat().st_size
        if total_bytes > _MAX_BYTES or len(files) > _MAX_FILES:
            return []
    return files
