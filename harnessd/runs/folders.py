"""A run's files in the state folder."""

import json
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from harness_protocol.events import digest
from harness_protocol.paths import make_private_folder, open_private
from harnessd.crash_points import crash_point
from harnessd.store import backups

S = TypeVar("S")

# These decide which git runs and what it ignores, so a tree's hash depends on them. None is a credential.
_GIT_VARIABLES = (
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
)


class Caller(Struct, kw_only=True):
    """What a run borrows from the person who started it, and what must never enter the database.

    `task` is as they typed it. `instructions` gives the same for each redacted instruction.
    `checkouts` are those that their Python may have installed as editable. With `detach`, they are not watching.
    """

    env: dict[str, str]
    checkouts: list[str] = []
    task: str | None = None
    instructions: dict[str, str] = {}
    detach: bool = False


class Folders:
    def __init__(self, state: Path) -> None:
        self.state = state.resolve()
        for name in ("runs", "worktrees", "checkouts", "callers", "tenancies", "caches", "partial"):
            make_private_folder(self.state / name)
        # What the last daemon was writing when it died, which may hold credentials.
        for path in (self.state / "partial").iterdir():
            path.unlink()

    def write(self, path: Path, value: object) -> None:
        """Replace a private file, atomically and durably. `json` can hold file names that are not UTF-8."""
        make_private_folder(path.parent)
        partial = self.state / "partial" / secrets.token_hex(8)
        try:
            with open(partial, "w", opener=open_private) as file:
                json.dump(msgspec.to_builtins(value), file)
                file.flush()
                os.fsync(file.fileno())
            crash_point("file.replace.before")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        backups.sync(path.parent)

    def worktree(self, run_id: str) -> Path:
        return self.state / "worktrees" / run_id

    def checkout(self, project: Path, lane: int) -> Path:
        """The same for every run, since build caches hold absolute paths."""
        return self.state / "checkouts" / f"{_short_name(project)}-{lane}"

    def reading_room(self, run_id: str, phase: str) -> Path:
        return self.state / "checkouts" / f"{run_id}-{digest(phase)[:8]}"

    def cache(self, project: Path, user: int | Literal["worktree"]) -> Path:
        """A lane of the checks never shares a cache with an agent."""
        return self.state / "caches" / f"{_short_name(project)}-{user}"

    def home(self, project: Path, user: int | str) -> Path:
        """What isolated children have for a home: one for each lane of the checks, and one for each run's worktree."""
        if isinstance(user, str):
            return self.file(user, "home")
        return self.state / "caches" / f"{_short_name(project)}-{user}-home"

    def project_logs(self, root: Path) -> Path:
        """For checks that belong to no run. Only the latest are kept."""
        return self.state / "verify" / _short_name(root)

    def logs(self, run_id: str) -> Path:
        return self.file(run_id, "logs")

    def file(self, run_id: str, name: str) -> Path:
        return self.state / "runs" / run_id / name

    def agent(self, run_id: str, name: str) -> Path:
        return self.file(run_id, "agents") / digest(name)[:12]

    def keep_caller(self, run_id: str, caller: Caller) -> None:
        self.write(self.file(run_id, "git-env.json"), _git_part(caller.env))
        self.write(self._caller_file(run_id), caller)

    def caller(self, run_id: str) -> Caller | None:
        return read_file(self._caller_file(run_id), Caller)

    def forget_caller(self, run_id: str) -> None:
        self._caller_file(run_id).unlink(missing_ok=True)

    def forget_callers_unless(self, is_needed: Callable[[str], bool]) -> None:
        for path in (self.state / "callers").iterdir():
            if not is_needed(path.name.removesuffix(".json")):
                path.unlink()

    def git_env(self, run_id: str) -> Mapping[str, str]:
        """Enough of the caller's environment to look at the run's work, however much later."""
        return read_file(self.file(run_id, "git-env.json"), dict[str, str]) or _git_part(os.environ)

    def _caller_file(self, run_id: str) -> Path:
        return self.state / "callers" / f"{run_id}.json"


def _short_name(path: Path) -> str:
    return digest(str(path))[:12]


def _git_part(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in _GIT_VARIABLES if name in env}


def read_file(path: Path, shape: type[S]) -> S | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), shape)
    except FileNotFoundError:
        return None
