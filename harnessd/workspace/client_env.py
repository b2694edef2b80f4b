"""The environment of the client that started some work, and the private files in which it is kept.

Commands run with the variables of the person's own shell. Those hold credentials, so they never enter the database.
Nor does a task as it was typed, if it holds a secret. Both are in a file for only as long as the work may need them.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct, structs

from harness_protocol import files, known_secrets
from harness_protocol.paths import make_private_folder
from harness_protocol.redaction import REDACTED, redact
from harnessd.execution import environment
from harnessd.git.repository import Checkout
from harnessd.workspace.folders import Folders, read_file

_MAX_OWNERS_WITH_TYPED_TEXTS = 200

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
    """The variables of the person who started some work, and their words before redaction."""

    env: dict[str, str]
    checkouts: list[str] = []  # the work trees that their Python may have installed as editable
    task: str | None = None  # as they typed it
    instructions: dict[str, str] = {}  # as they typed each, by its redacted text
    detach: bool = False  # whether they are not watching
    commit_message: str | None = None  # as they gave it to `hctl merge`
    prompts: dict[str, str] = {}  # an eval has these in place of a task, by the names of its tasks


class TypedTexts(Struct):
    """The part of a `ClientEnv` that a person typed."""

    task: str | None = None
    instructions: dict[str, str] = {}


class ClientEnvStore:
    """Keeps one `ClientEnv` for each owner. Its methods do blocking I/O.

    Two parts outlast the file. The variables that git needs stay on disk, and the typed texts stay in memory.
    """

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._typed_texts: dict[str, TypedTexts] = {}  # oldest first

    def load(self, owner: str) -> ClientEnv | None:
        return read_file(self._file(owner), ClientEnv)

    def save(self, owner: str, client_env: ClientEnv) -> None:
        """Keep a client's environment, after adding to it the texts that earlier clients typed."""
        earlier = self.typed_texts(owner)
        client_env.task = client_env.task or earlier.task
        client_env.instructions = earlier.instructions | client_env.instructions
        self._folders.write(self._git_env_file(owner), _git_part(client_env.env))
        self._folders.write(self._file(owner), client_env)
        self.remember_typed_texts(owner, _typed_part(client_env))

    def save_for_all(self, tasks: Mapping[str, str], client_env: ClientEnv) -> None:
        """Keep one environment for many new owners, given with their tasks.

        Those whose task has no secret share one file, by hard links: a thousand synced copies would take too long.
        A later `save` replaces only that owner's link.
        """
        first = None
        for owner, task in tasks.items():
            if redact(task) != task:
                self.save(owner, structs.replace(client_env, task=task))
            elif first is None or not self._share(first, owner):
                self.save(owner, structs.replace(client_env, task=None))
                first = owner
        files.sync(self._folders.client_envs)

    def _share(self, source: str, owner: str) -> bool:
        """Return False on a disk that has no hard links, or no more of them for this file."""
        make_private_folder(self._git_env_file(owner).parent)
        try:
            os.link(self._git_env_file(source), self._git_env_file(owner))
            os.link(self._file(source), self._file(owner))
        except OSError:
            return False
        return True

    def delete(self, owner: str) -> None:
        self._file(owner).unlink(missing_ok=True)

    def delete_all_unless(self, is_needed: Callable[[str], bool]) -> None:
        for path in self._folders.client_envs.iterdir():
            if not is_needed(path.name.removesuffix(".json")):
                path.unlink()

    def git_env(self, owner: str) -> Mapping[str, str]:
        """Return enough of the client's environment to look at the work with git, however much later."""
        return read_file(self._git_env_file(owner), dict[str, str]) or _git_part(os.environ)

    def typed_texts(self, owner: str) -> TypedTexts:
        remembered = self._typed_texts.get(owner)
        if remembered:
            return remembered
        client_env = self.load(owner)
        return _typed_part(client_env) if client_env else TypedTexts()

    def remember_typed_texts(self, owner: str, texts: TypedTexts) -> None:
        """Keep texts in memory, but only if the database has some part of them masked."""
        self._typed_texts.pop(owner, None)
        if any(REDACTED in masked for masked in (redact(texts.task or ""), *texts.instructions)):
            self._typed_texts[owner] = texts
        for oldest in list(self._typed_texts)[:-_MAX_OWNERS_WITH_TYPED_TEXTS]:
            self._typed_texts.pop(oldest, None)

    def recall_secrets(self) -> None:
        """After a restart, learn again the secrets and the typed texts in every kept environment, evals' included."""
        # The runs of a batch share one file.
        for path in {path.stat().st_ino: path for path in self._all_files()}.values():
            client_env = read_file(path, ClientEnv)
            if client_env is None:
                continue
            known_secrets.learn(known_secrets.in_variables(client_env.env))
            if path.parent == self._folders.client_envs:
                self.remember_typed_texts(path.stem, _typed_part(client_env))

    def erase_value(self, value: str) -> None:
        """Drop each variable and each typed text that holds a value."""

        def without_it(texts: dict[str, str]) -> dict[str, str]:
            return {key: text for key, text in texts.items() if value not in text}

        def drop_typed(texts: ClientEnv | TypedTexts) -> None:
            texts.instructions = without_it(texts.instructions)
            if value in (texts.task or ""):
                texts.task = None

        for texts in list(self._typed_texts.values()):
            drop_typed(texts)
        for path in self._all_files():
            client_env = read_file(path, ClientEnv)
            if client_env is None:
                continue
            kept = structs.replace(
                client_env, env=without_it(client_env.env), prompts=without_it(client_env.prompts)
            )
            drop_typed(kept)
            if value in (kept.commit_message or ""):
                kept.commit_message = None
            if kept != client_env:
                self._folders.write(path, kept)

    def _all_files(self) -> list[Path]:
        return [*self._folders.client_envs.glob("*.json"), *self._folders.state.glob("evals/*/caller.json")]

    def _file(self, owner: str) -> Path:
        return self._folders.client_envs / f"{owner}.json"

    def _git_env_file(self, owner: str) -> Path:
        return self._folders.file(owner, "git-env.json")


def client_env_for(checkout: Checkout, env: Mapping[str, str]) -> ClientEnv:
    """A client's environment, made fit for children in another checkout. Does blocking I/O."""
    work_trees = environment.work_trees_of(checkout.root, checkout.git_dir)
    return ClientEnv(env=environment.for_run(env, checkout.root, work_trees), checkouts=work_trees)


def client_env_in_place(checkout: Checkout, env: Mapping[str, str]) -> ClientEnv:
    """A client's environment, for checks that run in its own work tree. Does blocking I/O."""
    work_trees = environment.work_trees_of(checkout.root, checkout.git_dir)
    return ClientEnv(env=environment.in_place(env, checkout.root, work_trees), checkouts=work_trees)


def _git_part(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in _GIT_VARIABLES if name in env}


def _typed_part(client_env: ClientEnv) -> TypedTexts:
    return TypedTexts(client_env.task, client_env.instructions)
