"""The hosts that a project's `setup` reaches on a commit of the user's own. Its sandboxed children may reach them too.

No list of registries is kept in the code, since a registry's files often lie on hosts that no setting names. When
`setup` is refused a host, it is run once more, apart, on the user's own commit, with an empty home and no caches, and
every host is let through and noted. So nothing that an agent wrote has a say in what is learned.

Everything here does blocking I/O.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from harnessd.git.repository import Git
from harnessd.workspace import folders
from harnessd.workspace.folders import Folders


class LearnedHosts(Struct):
    """What the latest such install reached. `source` is a digest of its commit and its command."""

    source: str = ""
    hosts: list[str] = []


def load(state: Folders, git_dir: Path) -> LearnedHosts:
    return folders.read_file(state.learned_hosts(git_dir), LearnedHosts) or LearnedHosts()


def save(state: Folders, git_dir: Path, learned: LearnedHosts) -> None:
    state.write(state.learned_hosts(git_dir), learned)


def first_of_users_own(git: Git, candidates: Sequence[str], agents_branches: Collection[str]) -> str | None:
    """Return the first of some commits that a branch holds which is no agent's, here or on a remote."""
    for commit in filter(None, map(git.commit_of, candidates)):
        holders = git(
            "for-each-ref", "--format=%(refname)", f"--contains={commit}", "refs/heads", "refs/remotes"
        )
        if any(_branch_name(ref) not in agents_branches for ref in holders.splitlines()):
            return commit
    return None


def _branch_name(ref: str) -> str:
    if ref.startswith("refs/remotes/"):
        return ref.split("/", 3)[-1]
    return ref.removeprefix("refs/heads/")
