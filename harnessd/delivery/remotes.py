"""The interfaces of GitHub and of an issue tracker, and `Remotes`, through which every call to them goes."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeVar

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft
from harnessd.clock import Clock
from harnessd.config import settings
from harnessd.config.project import LinearConfig
from harnessd.config.settings import SettingsFile
from harnessd.delivery.github_hosts import GITHUB_COM
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.workflow.contract import Ticket

C = TypeVar("C")
Stage = Literal["working", "qa", "done"]
# A check that has `stopped` ended without a verdict: it was cancelled, or waits for a person.
CheckStatus = Literal["pending", "passed", "failed", "stopped"]

MAX_LIMITS_IN_A_ROW = 10
_FIRST_WAIT_S = 60.0
_MAX_WAIT_S = 3700.0


class RemoteUnavailable(Exception):
    """The service could not be reached, or failed. A request may have had its effect all the same.

    A refusal, which asking again would not change, is a HarnessError.
    """


class RateLimited(Exception):
    """A service answered with its rate limit. It may have said how long to wait, or until what wall time."""

    def __init__(self, after_s: float | None = None, until: float | None = None) -> None:
        self.after_s = after_s
        self.until = until


class WaitForRateLimit(Exception):
    """A rate limit is in force until the wall time `until`. It `is_just_reached` if this request met it."""

    def __init__(self, service: str, until: float, *, is_just_reached: bool) -> None:
        moment = datetime.fromtimestamp(until).astimezone()
        super().__init__(f"{service}'s rate limit is reached, until {moment:%H:%M:%S %Z}.")
        self.until = until
        self.is_just_reached = is_just_reached


class RemotePull(NamedTuple):
    """A pull request as GitHub reports it. `head` is a commit, and `base` a branch."""

    number: int
    url: str
    status: Literal["open", "merged", "closed"]
    head: str
    base: str
    merge_commit: str | None
    body: str
    author: str


class RemoteCheck(NamedTuple):
    """One of the forge's own checks of a commit. `job` is set if it has a log."""

    id: str
    name: str
    status: CheckStatus
    details: str
    job: int | None = None


class RemoteChecks(NamedTuple):
    """The checks that could be read, and a sentence about each kind that could not."""

    checks: list[RemoteCheck]
    notices: list[str]


class RequestedChange(NamedTuple):
    """A change that a reviewer asks for."""

    id: str
    author: str
    location: str
    text: str


class RequestedChanges(NamedTuple):
    """The changes to act on, and sentences about what was left out or could not be read."""

    changes: list[RequestedChange]
    notices: list[str]


class Tracker(Protocol):
    """An issue tracker: Linear, or GitHub's issues."""

    async def ticket(self, key: str, states: LinearConfig) -> Ticket: ...

    async def move(self, ticket: Ticket, stage: Stage) -> str | None:
        """Move an issue to a stage, and return the name of its state, if the tracker has one for it. Idempotent."""

    async def link(self, ticket: Ticket, url: str, title: str) -> None:
        """Attach a pull request's URL to an issue. Idempotent."""


class Forge(Tracker, Protocol):
    """A server that hosts pull requests and their checks, as well as issues."""

    async def pulls(self, repository: str, branch: str, fork: str | None) -> list[RemotePull]:
        """List the pull requests from a branch, which may be a fork's, in any state, newest first."""

    async def pull(self, repository: str, number: int) -> RemotePull: ...

    async def publish(self, draft: Draft, number: int | None) -> RemotePull:
        """Open a pull request or, with a `number`, update that one."""

    async def retarget(self, repository: str, number: int, base: str) -> None:
        """Give a pull request another base branch. Idempotent."""

    async def checks(self, repository: str, commit: str) -> RemoteChecks: ...

    async def log(self, repository: str, job: int) -> str:
        """Return the end of a job's log, or nothing if it cannot be had."""

    async def requested_changes(
        self, repository: str, pull: RemotePull, handled_ids: Collection[str]
    ) -> RequestedChanges:
        """What reviewers with write access still ask for, less the changes whose ids are in `handled_ids`."""


@dataclass(frozen=True)
class Remotes:
    """Opens clients for GitHub and Linear, and keeps to their rate limits.

    A rate limit is stored, so that it holds for every run, and across a restart.
    """

    store: Store
    clock: Clock
    settings_file: SettingsFile
    # Each is given the API's address in config.toml and the caller's variables. GitHub is first given a host.
    open_github: Callable[[str, str, Mapping[str, str]], AbstractAsyncContextManager[Forge]]
    open_linear: Callable[[str, Mapping[str, str]], AbstractAsyncContextManager[Tracker]]

    def github(self, host: str, env: Mapping[str, str]) -> AbstractAsyncContextManager[Forge]:
        """Open a GitHub client. `host` is that of a git remote or an issue's URL, and is empty if that shows none."""
        service = "GitHub" if host in ("", GITHUB_COM) else host
        return self._open_client(service, lambda config: self.open_github(host, config.github_api, env))

    def tracker(self, name: str, host: str, env: Mapping[str, str]) -> AbstractAsyncContextManager[Tracker]:
        if name == "github":
            return self.github(host, env)
        return self._open_client("Linear", lambda config: self.open_linear(config.linear_api, env))

    @asynccontextmanager
    async def _open_client(
        self, service: str, connect: Callable[[settings.RemotesConfig], AbstractAsyncContextManager[C]]
    ) -> AsyncIterator[C]:
        """Yield a client. Raises WaitForRateLimit if the service's limit is in force, or is reached meanwhile."""
        sql = "SELECT until, strikes FROM rate_limits WHERE service = ?"
        rows = await self.store.read(lambda db: db.rows(sql, service))
        # The column `strikes` counts the answers in a row that were the rate limit.
        until, limits_in_a_row = rows[0] if rows else (0.0, 0)
        if self.clock.wall() < until <= self.clock.wall() + _MAX_WAIT_S:
            raise WaitForRateLimit(service, until, is_just_reached=False)

        def record_limit(db: Transaction) -> None:
            db.execute("INSERT OR REPLACE INTO rate_limits VALUES (?, ?, ?)", service, until, limits_in_a_row)

        config = (await to_thread.run_sync(self.settings_file.current)).remotes
        try:
            async with connect(config) as client:
                yield client
        except RateLimited as limit:
            until = self.clock.wall() + self._wait_s(limit, limits_in_a_row)
            limits_in_a_row = (limits_in_a_row + 1) % MAX_LIMITS_IN_A_ROW
            await self.store.write(record_limit)
            if limits_in_a_row == 0:
                message = f"{service} has answered with its rate limit {MAX_LIMITS_IN_A_ROW} times in a row."
                raise HarnessError(ErrorCode.BLOCKED, message, "Find what else uses that token.") from None
            raise WaitForRateLimit(service, until, is_just_reached=True) from None
        if limits_in_a_row:
            limits_in_a_row = 0
            await self.store.write(record_limit)

    def _wait_s(self, limit: RateLimited, limits_in_a_row: int) -> float:
        """How long to wait: as long as the service said, or else twice as long as the last time."""
        if limit.until is not None:
            wait_s = limit.until - self.clock.wall()
        elif limit.after_s is not None:
            wait_s = limit.after_s
        else:
            wait_s = _FIRST_WAIT_S * 2**limits_in_a_row
        return min(max(wait_s, 1.0), _MAX_WAIT_S)
