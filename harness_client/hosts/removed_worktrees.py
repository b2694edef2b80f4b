"""Finds the repository of a conversation whose worktree has been removed.

Git keeps no record of a worktree that was removed properly, so this weighs what is left. A wrong guess would put one
project's words into another's memory, so it answers only if exactly one repository fits.
"""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness_client.hosts.transcripts import Transcript
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import FolderLocation, canonical_remote, locate, upwards

# Every repository has these, so they tell nothing.
_USUAL_BRANCHES = ("", "main", "master", "develop", "dev", "trunk")
_MAX_NEIGHBOURS = 500
_MAX_COMMITS = 2000
_GIT_TIMEOUT_S = 20


class RepositoryFinder:
    """Looks among the repositories of known folders, and those beside the folder that is gone."""

    def __init__(self, known_folders: Iterable[str]) -> None:
        self._known = _repositories_at(known_folders)

    def find(self, transcript: Transcript) -> str | None:
        """Return a folder of the conversation's repository, or None if that cannot be told."""
        cwd = transcript.cwd
        living = next(folder for folder in upwards(os.path.abspath(cwd)) if os.path.isdir(folder))
        around = _repositories_at([living])
        candidates = self._known | around | _repositories_in(living)
        remote = canonical_remote(transcript.remote)
        repositories = candidates.values()
        # From the surest sign to the weakest.
        for found in (
            [each for each in repositories if _lists_worktree(each, cwd)],
            [each for each in repositories if remote and each.remote == remote],
            [each for each in around.values() if not remote and not _is_dotfiles(each)],
            [
                each
                for each in repositories
                if not (remote and each.remote) and _fits(each, transcript, living)
            ],
        ):
            if found:
                is_one_project = all(found[0].is_same_project(other) for other in found)
                return found[0].home if is_one_project else None
        return None


def _repositories_at(folders: Iterable[str]) -> dict[str, FolderLocation]:
    """Return the repositories that hold these folders, by their git directories."""
    found = {}
    for folder in filter(os.path.isdir, folders):
        with suppress(HarnessError, OSError):
            location = locate(folder)
            if location.git_dir:
                found[location.git_dir] = location
    return found


@cache
def _repositories_in(folder: str) -> dict[str, FolderLocation]:
    with suppress(OSError):
        paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder))[:_MAX_NEIGHBOURS]]
        return _repositories_at(path for path in paths if os.path.exists(f"{path}/.git"))
    return {}


def _lists_worktree(repository: FolderLocation, cwd: str) -> bool:
    """Whether git still lists the worktree, as it does for one that was only deleted."""
    for pointer in Path(repository.git_dir).glob("worktrees/*/gitdir"):
        with suppress(OSError):
            link = os.path.join(pointer.parent, os.fsdecode(pointer.read_bytes()).strip())
            if Path(os.path.realpath(cwd)).is_relative_to(os.path.dirname(os.path.realpath(link))):
                return True
    return False


def _is_dotfiles(repository: FolderLocation) -> bool:
    """Whether it is the home folder, or above that. Such a repository has every project inside it."""
    return Path(os.path.realpath(Path.home())).is_relative_to(repository.root)


def _fits(repository: FolderLocation, transcript: Transcript, living: str) -> bool:
    """Whether a conversation's branch, and one more sign, point to this repository.

    `living` is the nearest folder above the conversation's that still exists.
    """
    branches = {row.branch or transcript.branch for row in transcript.rows}.difference(_USUAL_BRANCHES)
    known = branches & _branch_names(repository.git_dir)
    name = os.path.basename(repository.home).removesuffix(".git")
    is_named_after_it = any(
        part == name or part.startswith((f"{name}-", f"{name}_", f"{name}."))
        for part in transcript.cwd.split("/")
    )
    edits = [row.text for row in transcript.rows if row.role == "tool" and row.text.startswith("Edited ")]
    edited = {path for edit in edits for path in edit.removeprefix("Edited ").split(", ")}
    has_its_files = any(
        "/" in path and not os.path.isabs(path) and os.path.exists(f"{repository.home}/{path}")
        for path in edited
    )
    if not known:
        # A branch is often deleted with its worktree. Then the folder's name must tell of both.
        names_its_branch = any(branch.rpartition("/")[2] in transcript.cwd for branch in branches)
        return is_named_after_it and bool(branches) and (names_its_branch or has_its_files)
    is_beside_it = os.path.dirname(repository.home) == os.path.realpath(living)
    is_unusual = any(not branch.isalpha() for branch in known)
    return is_named_after_it or is_beside_it or is_unusual or has_its_files


@cache
def _branch_names(git_dir: str) -> set[str]:
    """Return the names of a repository's branches, here and on its remotes, and of those that it has merged."""
    names = set(_git(git_dir, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split())
    names.update(_git(git_dir, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes").split())
    limit = f"--max-count={_MAX_COMMITS}"
    for subject in _git(git_dir, "log", "--merges", "--format=%s", limit).splitlines():
        if subject.startswith("Merge branch '"):
            names.add(subject.split("'")[1])
        elif subject.startswith("Merge pull request "):
            names.add(subject.partition("/")[2])
    for entry in _git(git_dir, "log", "--walk-reflogs", "--format=%gs", limit).splitlines():
        if entry.startswith("merge "):
            names.add(entry.removeprefix("merge ").partition(":")[0])
    return names


def _git(git_dir: str, *arguments: str) -> str:
    """Run a git command that only reads. A repository that cannot be read says nothing."""
    command = ["git", "-c", "log.showSignature=false", f"--git-dir={git_dir}", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_GIT_TIMEOUT_S, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
