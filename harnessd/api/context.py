"""What a handler is given, and how a keyed write happens only once."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

import anyio
import msgspec
from prometheus_client import CollectorRegistry

from harness_protocol.calls import Write
from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harness_protocol.repositories import Location
from harness_protocol.runs import StartRun
from harnessd.bridge.forwarding import Bridge
from harnessd.delivery.remotes import Remotes
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.panes import TmuxOpener
from harnessd.memory.service import MemoryService
from harnessd.projects.project_records import Place
from harnessd.quality.evaluator import Evaluator
from harnessd.runs.engine.notifications import Notifier
from harnessd.runs.services import Services
from harnessd.store import idempotency
from harnessd.store.transaction import Commit, Origin, Transaction
from harnessd.work.waiting import Signal

T = TypeVar("T")
Outcome = TypeVar("Outcome")

# The name by which `hctl mcp` says hello.
MCP = "mcp"
# A request is the same request whatever its deadline, and whichever shell sends it again.
_NOT_PART_OF_A_REQUEST = ("key", "timeout_s", "env", "cwd")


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
    document_io: DocumentIO
    evaluator: Evaluator
    bridge: Bridge
    notifier: Notifier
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
    """`located` is the request's folder and its project, or why there is none. It is None if it names no folder."""

    daemon: Daemon
    origin: Origin
    outlet: Outlet
    located: tuple[Location, Place] | HarnessError | None = None

    @property
    def location(self) -> Location:
        return self._require_folder()[0]

    @property
    def place(self) -> Place:
        return self._require_folder()[1]

    def key_of(self, call: Write[Any]) -> idempotency.Key:
        # A run can be named from a folder that is gone.
        has_project = isinstance(self.located, tuple) and hasattr(call, "cwd")
        if has_project and isinstance(call, StartRun):
            # Its project may get its key only as the run is made, since a dry run registers nothing.
            return key_of(call, self.location.home)
        return key_of(call, self.place.project if has_project else "")

    def _require_folder(self) -> tuple[Location, Place]:
        if isinstance(self.located, HarnessError):
            raise self.located
        assert self.located, "only a request that names a folder has a place"
        return self.located

    @property
    def services(self) -> Services:
        return self.daemon.services

    @property
    def memory_service(self) -> MemoryService:
        return self.daemon.services.memory_service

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
        key = self.key_of(call)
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
        key = self.key_of(call)

        @wraps(write)
        def write_with_key(db: Transaction) -> Outcome:
            if earlier := idempotency.recall(db, key):
                return msgspec.json.decode(earlier, type=outcome)
            idempotency.remember(db, key, result := write(db))
            return result

        return await self.services.store.write(write_with_key, replace(self.origin, idempotency_key=call.key))


def key_of(call: Write[Any], project: str) -> idempotency.Key:
    params = {
        name: value for name, value in msgspec.to_builtins(call).items() if name not in _NOT_PART_OF_A_REQUEST
    }
    return idempotency.Key(digest([project, call.method, call.key]), digest(params))
