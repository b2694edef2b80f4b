"""The layout of the state folder: where worktrees, checkouts, caches, logs and small records lie.

An `owner` is the id of the work that files are kept for, which in practice is a run's.
"""

import json
import secrets
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from harness_protocol import files
from harness_protocol.events import digest
from harness_protocol.paths import make_private_folder
from harnessd.crash_points import crash_point
from harnessd.workspace import work_folder

S = TypeVar("S")


class Folders:
    """Names the daemon's folders and files. Making one creates the top-level folders.

    Records lie under `state`. Whatever a child runs in lies under `work`, which is usually the same folder.
    """

    def __init__(self, state: Path, work: Path | None = None) -> None:
        self.state = state.resolve()
        self.work = work_folder.establish(self.state, work or self.state)
        self.caches = self.work / "caches"
        # These two folders keep the names under which released versions wrote them.
        self.client_envs = self.state / "callers"
        self.pending_teardowns = self.state / "tenancies"
        self._drafts = self.state / "partial"
        for folder in (self.state / "runs", self.client_envs, self.pending_teardowns, self._drafts):
            make_private_folder(folder)
        for folder in (self.work / "worktrees", self.work / "checkouts", self.caches):
            make_private_folder(folder)
        # What the last daemon was writing when it died, which may hold credentials.
        for draft in self._drafts.iterdir():
            draft.unlink()

    def write(self, path: Path, value: object) -> None:
        """Replace a private JSON file, atomically and durably. Does blocking I/O."""
        make_private_folder(path.parent)
        # Unlike msgspec, `json` can hold file names that are not UTF-8.
        content = json.dumps(msgspec.to_builtins(value)).encode()
        with files.draft_file(self._drafts / secrets.token_hex(8), content) as draft:
            crash_point("file.replace.before")
            files.put_in_place(draft, path)

    def holds(self, path: Path) -> bool:
        """Return whether a path is among the daemon's own."""
        return path.is_relative_to(self.state) or path.is_relative_to(self.work)

    def worktree(self, owner: str) -> Path:
        return _earlier_or_new(self.state / "worktrees" / owner, self.work / "worktrees" / owner)

    def worktrees(self) -> list[Path]:
        """List all the worktrees that exist. Does blocking I/O."""
        return sorted({path for root in (self.state, self.work) for path in root.glob("worktrees/*")})

    def rescued(self, owner: str) -> Path:
        """Return where the files of a worktree go if its repository is gone."""
        return self.work / "rescued" / owner

    def checkout(self, git_dir: Path, lane: int) -> Path:
        """Return a lane's clean checkout. It is the same for every owner, since build caches hold absolute paths."""
        return self.work / "checkouts" / f"{_short_name(git_dir)}-{lane}"

    def read_only_checkout(self, owner: str, purpose: str) -> Path:
        return self.work / "checkouts" / f"{owner}-{digest(purpose)[:8]}"

    def checkout_for_learning(self, git_dir: Path) -> tuple[Path, Path]:
        """Return the checkout and the home in which a project's `setup` is watched for the hosts that it needs."""
        name = f"{_short_name(git_dir)}-learning"
        return self.work / "checkouts" / name, self.caches / f"{name}-home"

    def checkout_for_install(self, git_dir: Path) -> Path:
        """Return a new path at which to make an install. No other checkout's is longer, so any fits in its place."""
        return self.work / "checkouts" / f"{_short_name(git_dir)}-install-{secrets.token_hex(6)}"

    def installs(self, git_dir: Path) -> Path:
        """Return the folder of a repository's kept installs."""
        return self.caches / f"{_short_name(git_dir)}-installs"

    def checkout_apart(self, git_dir: Path, lane: int) -> tuple[Path, Path]:
        """Return the checkout and the home in which a lane runs a hidden check that has files."""
        name = f"{_short_name(git_dir)}-{lane}-apart"
        return self.work / "checkouts" / name, self.caches / f"{name}-home"

    def learned_hosts(self, git_dir: Path) -> Path:
        return learned_hosts_file(self.state, git_dir)

    def cache(self, git_dir: Path, user: int | Literal["worktree"]) -> Path:
        """Return the build cache of a lane, or of the project's worktrees. Checks never share one with an agent."""
        return self.caches / f"{_short_name(git_dir)}-{user}"

    def lane_home(self, git_dir: Path, lane: int) -> Path:
        """Return what the isolated checks of a lane have for a home."""
        return self.caches / f"{_short_name(git_dir)}-{lane}-home"

    def kept_home(self, git_dir: Path) -> Path:
        """Return the folder of the home from which each lane's is restored."""
        return self.caches / f"{_short_name(git_dir)}-kept-home"

    def agent_home(self, owner: str) -> Path:
        """Return what the isolated children in a worktree have for a home."""
        return _earlier_or_new(self.file(owner, "home"), self.work / "runs" / owner / "home")

    def project_logs(self, root: Path) -> Path:
        """Return the folder for the logs of checks that have no owner. Only the latest are kept."""
        return self.state / "verify" / _short_name(root)

    def derived_from(self, git_dir: Path, root: Path) -> list[Path]:
        """List a repository's build caches, private homes, hosts and ownerless logs, which are named after its path."""
        kept = self.caches.glob(f"{_short_name(git_dir)}-*")
        return [*kept, self.learned_hosts(git_dir).parent, self.project_logs(root)]

    def logs(self, owner: str) -> Path:
        return self.file(owner, "logs")

    def file(self, owner: str, name: str) -> Path:
        return self.state / "runs" / owner / name

    def agent(self, owner: str, name: str) -> Path:
        """Return the folder in which an adapter keeps the files of one conversation."""
        return self.file(owner, "agents") / digest(name)[:12]


def learned_hosts_file(state: Path, git_dir: Path) -> Path:
    """Return the record of a project's learned hosts. `hctl doctor` reads it too, and has no `Folders`."""
    return state / "hosts" / _short_name(git_dir) / "learned.json"


def read_file(path: Path, shape: type[S]) -> S | None:
    """Read what `Folders.write` wrote, or return None if there is no such file. Does blocking I/O."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), shape)
    except FileNotFoundError:
        return None


def _earlier_or_new(earlier: Path, new: Path) -> Path:
    """Choose a path. What was made in the state folder, before there was a separate one for work, stays there."""
    if earlier != new and earlier.exists():
        return earlier
    return new


def _short_name(path: Path) -> str:
    return digest(str(path))[:12]
