"""Lends a confined agent its own login, and none of the other credentials that are stored with it.

The agent gets a private file with the entries that it needs. Renewing an OAuth token ends the old one. So while the
agent runs, a token that it renews is saved for the user, and one that is renewed elsewhere is passed on to it.
"""

import json
import logging
import os
import shlex
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import anyio
from anyio import to_thread

from harness_protocol import files, user_text
from harness_protocol.redaction import redact
from harnessd.execution.environment import home_of
from harnessd.work.background import background_tasks

_log = logging.getLogger(__name__)

# The keys that lead to one entry of a store, such as ("mcpOAuth", "tracker"). None stand for the whole store.
Keys = tuple[str, ...]

# All that an agent can change in the user's store. Other fields name addresses, which the user's own agent would trust.
_RENEWED_FIELDS = (
    *("accessToken", "refreshToken", "expiresAt"),
    *("access", "refresh", "expires"),
    *("tokens", "last_refresh"),
)
_MAX_STORE_BYTES = 1024 * 1024
_SYNC_INTERVAL_S = 2
_HELPER_TIMEOUT_S = 60
_MAX_SECURITY_LINE_CHARS = 4000  # `security -i` cuts a longer one


class LoginFailed(Exception):
    """A command of the user's did not give a login. The text says why."""


class LoginStore(Protocol):
    """Where the user's own agent keeps its credentials, as one JSON object. Both methods do blocking I/O."""

    def read(self) -> dict[str, Any]:
        """Return the object, or an empty one if there is none to be had."""

    def write(self, content: Mapping[str, Any]) -> None: ...


@dataclass(frozen=True)
class FileStore:
    path: Path

    def read(self) -> dict[str, Any]:
        return _read_object(self.path.resolve())

    def write(self, content: Mapping[str, Any]) -> None:
        files.replace(self.path.resolve(), json.dumps(content).encode())


@dataclass(frozen=True)
class KeychainStore:
    """One item of the macOS Keychain, which a confined agent cannot open."""

    service: str
    env: Mapping[str, str]

    def read_text(self) -> str:
        try:
            return run_helper(["security", "find-generic-password", *self._item(), "-w"], self.env)
        except LoginFailed:
            return ""

    def read(self) -> dict[str, Any]:
        text = self.read_text()
        # `security` prints in hex whatever is not plain ASCII.
        with suppress(ValueError):
            text = bytes.fromhex(text).decode()
        return _parse_object(text)

    def write(self, content: Mapping[str, Any]) -> None:
        words = ["add-generic-password", "-U", *self._item(), "-X", json.dumps(content).encode().hex()]
        # On stdin where it fits, since a command line can be seen by the user's other programs.
        line = shlex.join(words)
        if len(line) <= _MAX_SECURITY_LINE_CHARS:
            run_helper(["security", "-i"], self.env, stdin=f"{line}\n")
        else:
            run_helper(["security", *words], self.env)

    def _item(self) -> list[str]:
        return ["-a", self.env.get("USER") or home_of(self.env).name, "-s", self.service]


class LentLogin:
    """The private `copy` of some `entries` of a store, which is made at once. It all does blocking I/O.

    The agent must be unable to replace the folder that holds the copy.
    """

    def __init__(self, store: LoginStore, entries: Sequence[Keys], copy: Path) -> None:
        self._store = store
        self._entries = entries
        self._copy = copy
        self._lent: dict[str, Any] = {}
        self._lend(store.read())

    @property
    def is_renewable(self) -> bool:
        return any(_tokens_at(self._lent, keys) for keys in self._entries)

    def sync(self) -> None:
        """Pass on each token that either side has renewed. If both have, the user's stands."""
        stored = self._store.read()
        held = _read_object(self._copy)
        is_renewed = False
        for keys in self._entries:
            lent = _tokens_at(self._lent, keys)
            renewed = _tokens_at(held, keys)
            # An agent that is refused blanks its tokens, and that must not log the user out.
            is_whole = renewed.keys() >= lent.keys()
            if lent and renewed != lent and is_whole and _tokens_at(stored, keys) == lent:
                _entry_at(stored, keys).update(renewed)
                is_renewed = True
        if is_renewed:
            self._store.write(stored)
        if stored:
            self._lend(stored)

    def take_back(self) -> None:
        """Save what the agent has renewed, and delete its copy."""
        try:
            if self.is_renewable:
                self.sync()
        finally:
            with suppress(OSError):
                self._copy.unlink()

    def _lend(self, stored: Mapping[str, Any]) -> None:
        wanted: dict[str, Any] = {}
        for keys in self._entries:
            entry = _entry_at(stored, keys)
            if entry:
                place = wanted
                for key in keys:
                    place = place.setdefault(key, {})
                place.update(entry)
        if wanted != self._lent:
            with files.draft_file(files.draft_beside(self._copy), json.dumps(wanted).encode()) as draft:
                files.put_in_place(draft, self._copy, durable=False)
            self._lent = wanted


@asynccontextmanager
async def kept_in_sync(logins: Sequence[LentLogin]) -> AsyncIterator[None]:
    """Keep lent logins up to date for as long as the block lasts, and then take them back."""

    async def follow(login: LentLogin) -> None:
        while True:
            await anyio.sleep(_SYNC_INTERVAL_S)
            # The next round tries again.
            with suppress(OSError, LoginFailed):
                await to_thread.run_sync(login.sync)

    try:
        async with background_tasks() as tasks:
            for login in logins:
                if login.is_renewable:
                    tasks.start_soon(follow, login)
            yield
    finally:
        with anyio.CancelScope(shield=True):
            for login in logins:
                try:
                    await to_thread.run_sync(login.take_back)
                except (OSError, LoginFailed) as error:
                    _log.warning("login_not_saved", exc_info=error)


def run_helper(argv: Sequence[str], env: Mapping[str, str], stdin: str = "") -> str:
    """Run a command of the user's that gives a login, unconfined, and return what it prints. Raises LoginFailed.

    It starts in the root folder, so that nothing of the agent's work can steer it. Does blocking I/O.
    """
    try:
        done = subprocess.run(
            argv,
            env=env,
            cwd="/",
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_HELPER_TIMEOUT_S,
        )
    except OSError as error:
        raise LoginFailed(f"`{argv[0]}` cannot be started: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise LoginFailed(f"`{argv[0]}` gave no answer in {_HELPER_TIMEOUT_S} s") from None
    if done.returncode:
        raise LoginFailed(f"`{argv[0]}` failed: {redact(done.stderr.strip())[-500:]}")
    return done.stdout.strip()


def _entry_at(content: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    found: Any = content
    for key in keys:
        found = found.get(key)
        if not isinstance(found, dict):
            return {}
    return found  # type: ignore[no-any-return]


def _tokens_at(content: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    entry = _entry_at(content, keys)
    return {name: entry[name] for name in _RENEWED_FIELDS if entry.get(name)}


def _read_object(path: Path) -> dict[str, Any]:
    """Read a file of JSON, in whose place an agent could have put a link or a pipe."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return _parse_object(user_text.decode(file.read(_MAX_STORE_BYTES) or b"", "replace"))
    except OSError:
        return {}


def _parse_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        content = json.loads(text)
        if isinstance(content, dict):
            return content
    return {}
