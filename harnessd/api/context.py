"""What a handler is given, and how a keyed write happens only once."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

import anyio
import msgspec
from prometheus_client import CollectorRegistry

from harness_protocol.calls import Write
from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harnessd.context.library import Library
from harnessd.context.projects import project_at
from harnessd.delivery.remotes import Remotes
from harnessd.documents.desk import Desk
from harnessd.documents.panes import TmuxOpener
from harnessd.quality.evaluator import Evaluator
from harnessd.runs.services import Services
from harnessd.store import idempotency
from harnessd.store.transaction import Commit, Origin, Transaction
from harnessd.work.waiting import Signal

T = TypeVar("T")
Outcome = TypeVar("Outcome")

# The name by which `hctl mcp` says hello.
MCP = "mcp"
# A request is the same request whatever its deadline, and whichever shell sends it again.
_NOT_PART_OF_A_REQUEST = ("key", "timeout_s", "env")


class Outlet(Protocol):
    """The way back to the client, before a request's result."""

    def progress(self, text: str) -> None: ...

    def item(self, item: object) -> None: ...

    @property
    def is_backed_up(self) -> bool: ...

    async def drained(self) -> None: ...

    @property
    def peer_pid(self) -> int: ...


@dataclass
class Notes:
    """What came of starting the daemon's optional parts."""

    metrics_url: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Daemon:
    """`appended` fires for each event, and `pulse` whenever the status may have changed."""

    services: Services
    remotes: Remotes
    desk: Desk
    evaluator: Evaluator
    open_tmux: TmuxOpener
    registry: CollectorRegistry
    appended: Signal
    started_at: str
    socket_path: Callable[[], str]
    stop: Callable[[], None]
    pulse: Signal = field(default_factory=Signal)
    notes: Notes = field(default_factory=Notes)


@dataclass(frozen=True)
class Context:
    daemon: Daemon
    origin: Origin
    outlet: Outlet

    @property
    def services(self) -> Services:
        return self.daemon.services

    @property
    def library(self) -> Library:
        return self.daemon.services.library

    @property
    def is_from_a_run(self) -> bool:
        return self.services.children.includes(self.outlet.peer_pid)

    @property
    def is_from_an_agent(self) -> bool:
        return self.origin.provenance == MCP or self.services.is_an_agents(self.outlet.peer_pid)

    async def once(
        self, call: Write[Any], outcome: type[Outcome], action: Callable[[Commit], Awaitable[Outcome]]
    ) -> Outcome:
        """Run `action`, unless this key has been used; then return what it gave that time.

        `action` makes its decisive write through the `Commit` that it is given, and that write returns
        the outcome, which is stored with the key in the same transaction. An action whose effect is
        outside the database makes no such write, and its outcome is stored after it.
        """
        store = self.services.store
        if call.key is None:
            return await action(lambda write: store.write(write, self.origin))
        key = key_of(call)
        origin = replace(self.origin, idempotency_key=call.key)
        committed: list[object] = []

        async def commit(write: Callable[[Transaction], T]) -> T:
            @wraps(write)
            def write_with_key(db: Transaction) -> T:
                result = write(db)
                idempotency.remember(db, key, result)
                return result

            # Shielded, so that the lock is held until a second request with this key can see the first.
            with anyio.CancelScope(shield=True):
                committed.append(await store.write(write_with_key, origin))
            return cast(T, committed[0])

        async with self.services.locks.hold(key.slot):
            if earlier := await store.read(lambda db: idempotency.recall(db, key)):
                return msgspec.json.decode(earlier, type=outcome)
            result = await action(commit)
            return result if committed else await commit(lambda _: result)

    async def write_once(
        self, call: Write[Any], outcome: type[Outcome], write: Callable[[Transaction], Outcome]
    ) -> Outcome:
        """Like `once`, for an action that is a single write. That needs no lock, and only one commit."""
        if call.key is None:
            return await self.services.store.write(write, self.origin)
        key = key_of(call)

        @wraps(write)
        def write_with_key(db: Transaction) -> Outcome:
            if earlier := idempotency.recall(db, key):
                return msgspec.json.decode(earlier, type=outcome)
            idempotency.remember(db, key, result := write(db))
            return result

        return await self.services.store.write(write_with_key, replace(self.origin, idempotency_key=call.key))


def key_of(call: Write[Any]) -> idempotency.Key:
    params = {
        name: value for name, value in msgspec.to_builtins(call).items() if name not in _NOT_PART_OF_A_REQUEST
    }
    project = ""
    if cwd := params.pop("cwd", None):
        # A run can be named from a folder that is gone.
        with suppress(HarnessError):
            project = project_at(cwd)
    return idempotency.Key(digest([project, call.method, call.key]), digest(params))
