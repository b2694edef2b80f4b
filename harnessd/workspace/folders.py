"""A run's files in the state folder."""

import json
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from harness_protocol import known_secrets
from harness_protocol.events import digest
from harness_protocol.paths import make_private_folder, open_private
from harness_protocol.redaction import REDACTED, redact
from harnessd.crash_points import crash_point
from harnessd.store import backups
from harnessd.workspace import work_folder

S = TypeVar("S")

_MAX_RUNS_WITH_TYPED_TEXTS = 200

# These decide which git runs and what it ignores, so a tree's hash depends on them. None is a credential.
_GIT_VARIABLES = (
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "HARNESS_UMASK",
)


class ClientEnv(Struct, kw_only=True):
    """What a run borrows from the person who started it, and what must never enter the database.

    `task` is as they typed it. `instructions` gives the same for each redacted instruction.
    An eval has `prompts` instead, by the names of its tasks.
    `checkouts` are those that their Python may have installed as editable. With `detach`, they are not watching.
    """

    env: dict[str, str]
    checkouts: list[str] = []
    task: str | None = None
    instructions: dict[str, str] = {}
    detach: bool = False
    prompts: dict[str, str] = {}


class TypedTexts(Struct):
    """The part of a Caller that a person typed."""

    task: str | None = None
    instructions: dict[str, str] = {}


class Folders:
    """Records lie under `state`. Whatever a child runs in lies under `work`, which is mostly the same folder."""

    def __init__(self, state: Path, work: Path | None = None) -> None:
        self.state = state.resolve()
        self.work = work_folder.establish(self.state, work or self.state)
        self.caches = self.work / "caches"
        self._typed_texts: dict[str, TypedTexts] = {}
        for name in ("runs", "callers", "tenancies", "partial"):
            make_private_folder(self.state / name)
        for name in ("worktrees", "checkouts", "caches"):
            make_private_folder(self.work / name)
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
        return self._earlier_or_new(self.state / "worktrees" / run_id, self.work / "worktrees" / run_id)

    def worktrees(self) -> list[Path]:
        """All that exist. Does blocking I/O."""
        return sorted({path for root in (self.state, self.work) for path in root.glob("worktrees/*")})

    def rescued(self, run_id: str) -> Path:
        """Where the files of a run's worktree go if its repository is gone."""
        return self.work / "rescued" / run_id

    def holds(self, path: Path) -> bool:
        """Whether a path is among the daemon's own."""
        return path.is_relative_to(self.state) or path.is_relative_to(self.work)

    def checkout(self, project: Path, lane: int) -> Path:
        """The same for every run, since build caches hold absolute paths."""
        return self.work / "checkouts" / f"{_short_name(project)}-{lane}"

    def read_only_checkout(self, run_id: str, phase: str) -> Path:
        return self.work / "checkouts" / f"{run_id}-{digest(phase)[:8]}"

    def cache(self, project: Path, user: int | Literal["worktree"]) -> Path:
        """A lane of the checks never shares a cache with an agent."""
        return self.caches / f"{_short_name(project)}-{user}"

    def home(self, project: Path, user: int | str) -> Path:
        """What isolated children have for a home: one for each lane of the checks, and one for each run's worktree."""
        if isinstance(user, str):
            return self._earlier_or_new(self.file(user, "home"), self.work / "runs" / user / "home")
        return self.caches / f"{_short_name(project)}-{user}-home"

    def project_logs(self, root: Path) -> Path:
        """For checks that belong to no run. Only the latest are kept."""
        return self.state / "verify" / _short_name(root)

    def derived_from(self, project: Path, root: Path) -> list[Path]:
        """A repository's build caches, private homes and logs of no run. They are named after its path."""
        return [*(self.state / "caches").glob(f"{_short_name(project)}-*"), self.project_logs(root)]

    def logs(self, run_id: str) -> Path:
        return self.file(run_id, "logs")

    def file(self, run_id: str, name: str) -> Path:
        return self.state / "runs" / run_id / name

    def agent(self, run_id: str, name: str) -> Path:
        return self.file(run_id, "agents") / digest(name)[:12]

    def keep_client_env(self, run_id: str, client_env: ClientEnv) -> None:
        """The texts that an earlier caller typed are kept with it."""
        earlier = self.typed_texts(run_id)
        client_env.task = client_env.task or earlier.task
        client_env.instructions = earlier.instructions | client_env.instructions
        self.write(self.file(run_id, "git-env.json"), _git_part(client_env.env))
        self.write(self._caller_file(run_id), client_env)
        self.remember_typed_texts(run_id, TypedTexts(client_env.task, client_env.instructions))

    def typed_texts(self, run_id: str) -> TypedTexts:
        """What was typed for a run. It outlasts the caller's file, but only in memory."""
        if run_id not in self._typed_texts and (client_env := self.client_env(run_id)):
            return TypedTexts(client_env.task, client_env.instructions)
        return self._typed_texts.get(run_id) or TypedTexts()

    def remember_typed_texts(self, run_id: str, texts: TypedTexts) -> None:
        """Only if a record masks some part of them."""
        self._typed_texts.pop(run_id, None)
        if any(REDACTED in masked for masked in (redact(texts.task or ""), *texts.instructions)):
            self._typed_texts[run_id] = texts
        for oldest in list(self._typed_texts)[:-_MAX_RUNS_WITH_TYPED_TEXTS]:
            self._typed_texts.pop(oldest, None)

    def recall_callers(self) -> None:
        """After a restart, learn again what the callers of runs and evals have lent. Does blocking I/O."""
        for path in self._caller_files():
            if client_env := read_file(path, ClientEnv):
                known_secrets.learn(known_secrets.in_variables(client_env.env))
                if path.parent.name == "callers":
                    self.remember_typed_texts(path.stem, TypedTexts(client_env.task, client_env.instructions))

    def drop_from_callers(self, value: str) -> None:
        """Drop each variable and typed text that holds a value. Does blocking I/O."""

        def without_it(texts: dict[str, str]) -> dict[str, str]:
            return {key: text for key, text in texts.items() if value not in text}

        def drop_typed(texts: ClientEnv | TypedTexts) -> None:
            texts.instructions = without_it(texts.instructions)
            if value in (texts.task or ""):
                texts.task = None

        for texts in list(self._typed_texts.values()):
            drop_typed(texts)
        for path in self._caller_files():
            if client_env := read_file(path, ClientEnv):
                kept = msgspec.structs.replace(
                    client_env, env=without_it(client_env.env), prompts=without_it(client_env.prompts)
                )
                drop_typed(kept)
                if kept != client_env:
                    self.write(path, kept)

    def client_env(self, run_id: str) -> ClientEnv | None:
        return read_file(self._caller_file(run_id), ClientEnv)

    def forget_client_env(self, run_id: str) -> None:
        self._caller_file(run_id).unlink(missing_ok=True)

    def forget_client_envs_unless(self, is_needed: Callable[[str], bool]) -> None:
        for path in (self.state / "callers").iterdir():
            if not is_needed(path.name.removesuffix(".json")):
                path.unlink()

    def git_env(self, run_id: str) -> Mapping[str, str]:
        """Enough of the caller's environment to look at the run's work, however much later."""
        return read_file(self.file(run_id, "git-env.json"), dict[str, str]) or _git_part(os.environ)

    def _earlier_or_new(self, earlier: Path, new: Path) -> Path:
        """What was made in the state folder, before there was a separate one for work, stays there."""
        return earlier if earlier != new and earlier.exists() else new

    def _caller_files(self) -> list[Path]:
        return [*self.state.glob("callers/*.json"), *self.state.glob("evals/*/caller.json")]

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
