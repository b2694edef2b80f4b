"""Identifies the repository that a folder belongs to, for the daemon, `hctl` and the hook alike.

A path says little: repositories are renamed, copied and replaced. So `locate` also reads two things that travel
with one. Its mark is a random id in its git directory, which the daemon writes. Its remote is what its clones
have in common. Only git's own files are read: no process is started, and only the standard library is needed.
"""

import os
import re
from typing import NamedTuple

from harness_protocol import reftable, user_text
from harness_protocol.errors import ErrorCode, HarnessError

MARK_FILE = "harnessd-id"
# What the daemon's children get in place of the user's git directory. It lies in that of their linked worktree.
PRIVATE_GIT_DIR = "harnessd-private"
_MAX_CONFIG_CHARS = 1024 * 1024
_MARK = re.compile(r"[0-9a-f]{32}")
_URL = re.compile(r"(?:[a-z+]+://(?:[^/]*@)?([^/:]*)(?::\d*)?|(?:[^/]*@)?([^/:]+):)(.*)", re.IGNORECASE)
_REMOTE_SECTION = re.compile(r'^\s*\[\s*remote\s+"([^"\n]*)"\s*\]((?:(?!\n\s*\[).)*)', re.I | re.M | re.S)
_URL_SETTING = re.compile(r'^\s*url\s*=[ \t]*(?:"([^"\n]*)"|([^#;\n]*))', re.I | re.M)


class FolderLocation(NamedTuple):
    """A folder, and what identifies its project. Outside git, `git_dir`, `mark` and `remote` are empty."""

    cwd: str
    root: str  # the work tree that holds `cwd`
    home: str  # the project's own folder: the main work tree, as far as it can be told from here
    git_dir: str = ""  # git's common directory, which all worktrees share
    mark: str = ""
    remote: str = ""

    def is_same_project(self, other: "FolderLocation") -> bool:
        """Return whether the two folders belong to one repository, or to clones of one remote."""
        if self.remote and self.remote == other.remote:
            return True
        return (self.git_dir or self.home) == (other.git_dir or other.home)


def locate(cwd: str) -> FolderLocation:
    """Find the project that a folder belongs to.

    Outside git, the project is the nearest folder with a harness.toml, or else `cwd` itself.
    """
    cwd = os.path.realpath(cwd)
    if os.path.isfile(cwd):
        cwd = os.path.dirname(cwd)
    folders = upwards(cwd)
    for folder in folders:
        own_git_dir = _find_git_directory(folder)
        if own_git_dir:
            return _locate_in_repository(cwd, folder, own_git_dir)
    if not os.path.isdir(cwd):
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no folder {cwd}.", "Name one inside the project.")
    root = next((folder for folder in folders if os.access(f"{folder}/harness.toml", os.F_OK)), cwd)
    return FolderLocation(cwd, root, root)


def upwards(folder: str) -> list[str]:
    """Return an absolute folder, and each one above it."""
    folders = [folder]
    while folders[-1] != "/":
        folders.append(os.path.dirname(folders[-1]))
    return folders


def mark_of(git_dir: str) -> str:
    """Read a repository's mark. It is "" if the repository has none yet, or is not there."""
    try:
        mark = _first_line(f"{git_dir}/{MARK_FILE}")
    except OSError:
        return ""
    return mark if _MARK.fullmatch(mark) else ""


def remote_of(git_dir: str) -> str:
    """Read the canonical address of `origin`, or else of the first remote. It is "" if there is none."""
    try:
        with open(f"{git_dir}/config", encoding=user_text.ENCODING, errors="replace") as file:
            config = file.read(_MAX_CONFIG_CHARS)
    except OSError:
        return ""
    urls: dict[str, str] = {}
    for name, settings in _REMOTE_SECTION.findall(config):
        setting = _URL_SETTING.search(settings)
        if setting:
            urls.setdefault(name, (setting[1] or setting[2] or "").strip())
    url = urls.get("origin") or next(iter(urls.values()), "")
    if not url:
        return ""
    if url.startswith("file://") or not _URL.fullmatch(url):
        # git reads a relative path from the work tree.
        url = os.path.realpath(os.path.join(git_dir.removesuffix("/.git"), url.removeprefix("file://")))
    return canonical_remote(url)


def canonical_remote(url: str) -> str:
    """Reduce a remote's URL to host/path, which is the same for HTTPS and SSH and has no credentials."""
    address = url.strip()
    parts = _URL.fullmatch(address)
    if parts:
        address = f"{parts[1] or parts[2] or ''}/{parts[3].lstrip('/')}".lower()
    return address.rstrip("/").removesuffix(".git")


def branch_of(root: str) -> str:
    """Read the branch that a work tree is on. It is "" outside git, and for a detached HEAD."""
    own_git_dir = _find_git_directory(root)
    if own_git_dir is None:
        return ""
    try:
        if os.path.isdir(f"{own_git_dir}/reftable"):
            ref = reftable.head_target(f"{own_git_dir}/reftable")
        elif os.path.islink(f"{own_git_dir}/HEAD"):
            ref = os.readlink(f"{own_git_dir}/HEAD")
        else:
            ref = _first_line(f"{own_git_dir}/HEAD").removeprefix("ref: ")
    except (OSError, ValueError):
        return ""
    return ref.encode(errors="replace").decode().partition("refs/heads/")[2]


def _locate_in_repository(cwd: str, root: str, own_git_dir: str) -> FolderLocation:
    """Describe a folder in a repository. `own_git_dir` is the work tree's, and for a linked one names the common
    one.
    """
    own_git_dir = own_git_dir.removesuffix(f"/{PRIVATE_GIT_DIR}")
    try:
        common = _follow_pointer_file(f"{own_git_dir}/commondir")
        home = common.removesuffix("/.git") or "/"
    except (OSError, ValueError):
        common = own_git_dir
        home = root
    return FolderLocation(cwd, root, home, common, mark_of(common), remote_of(common))


def _find_git_directory(folder: str) -> str | None:
    """Find the git directory of the work tree or bare repository at `folder`. `.git` may be a folder, link or file."""
    link = f"{folder}/.git"
    if _is_git_directory(link):
        return os.path.realpath(link)
    if os.path.isfile(link):
        try:
            named = _follow_pointer_file(link, "gitdir: ")
        except (OSError, ValueError):
            return None
        return named if _is_git_directory(named) else None
    is_bare = _is_git_directory(folder) and os.path.isdir(f"{folder}/objects")
    return folder if is_bare and not folder.endswith("/.git") else None


def _is_git_directory(folder: str) -> bool:
    return os.access(f"{folder}/HEAD", os.F_OK, follow_symlinks=False)


def _follow_pointer_file(file: str, prefix: str = "") -> str:
    """Return the folder that one of git's pointer files names."""
    return os.path.realpath(os.path.join(os.path.dirname(file), _first_line(file).removeprefix(prefix)))


def _first_line(file: str) -> str:
    with open(file, "rb") as opened:
        return os.fsdecode(opened.readline(8192)).rstrip("\r\n")
