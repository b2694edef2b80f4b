"""What a handler is given, and how a keyed write happens only once."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

import anyio
import msgspec
from anyio import to_thread

from harness_protocol.batches import StartBatch
from harness_protocol.calls import Write
from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harness_protocol.repositories import FolderLocation
from harness_protocol.runs import StartRun
from harnessd.api.daemon_parts import Daemon
from harnessd.api.requester import Requester
from harnessd.execution.interactive import descends_from_an_agent_program
from harnessd.projects.project_records import Place
from harnessd.store import idempotency
from harnessd.store.transaction import Commit, Origin, Reader, Transaction

T = TypeVar("T")
Outcome = TypeVar("Outcome")

# The name by which `hctl mcp` says hello.
MCP = "mcp"
# A request is the same request whatever its deadline, and whichever shell sends it again.
_NOT_PART_OF_A_REQUEST = ("key", "timeout_s", "env", "cwd")


class Outlet(Protocol):
    """Sends progress and streamed items to the client, before a request's result."""

    def progress(self, text: str) -> None: ...

    def item(self, item: object) -> None: ...

    @property
    def is_backed_up(self) -> bool: ...

    async def drained(self) -> None: ...

    @property
    def peer_pid(self) -> int: ...


@dataclass(frozen=True)
class Context:
    """What a handler knows of one request: who sent it, from which folder, and how to answer.

    `located` is the request's folder and its project, or why there is none. It is None if it names no folder.
    """

    daemon: Daemon
    origin: Origin
    outlet: Outlet
    requester: Requester
    located: tuple[FolderLocation, Place] | HarnessError | None = None

    @property
    def location(self) -> FolderLocation:
        return self._require_folder()[0]

    @property
    def place(self) -> Place:
        return self._require_folder()[1]

    def key_of(self, call: Write[Any]) -> idempotency.Key:
        """Make the request's idempotency key, within its project if it has one."""
        # A run can be named from a folder that is gone.
        has_project = isinstance(self.located, tuple) and hasattr(call, "cwd")
        if not has_project:
            return key_of(call, "")
        if isinstance(call, StartRun | StartBatch):
            # Its project may get its key only as the run is made, since a dry run registers nothing.
            return key_of(call, self.location.home)
        return key_of(call, self.place.project)

    def _require_folder(self) -> tuple[FolderLocation, Place]:
        if isinstance(self.located, HarnessError):
            raise self.located
        assert self.located, "only a request that names a folder has a place"
        return self.located

    @property
    def is_from_a_run(self) -> bool:
        return self.requester.is_from_a_run

    async def is_from_an_agent(self) -> bool:
        """Whether a model is asking, through MCP or through a process of its own."""
        return self.origin.provenance == MCP or await self.is_from_an_agents_process()

    async def is_from_a_person(self) -> bool:
        """Whether nothing suggests that a model will read the answer, be it one that has never run our hooks."""
        if self.requester.is_confined or await self.is_from_an_agent():
            return False
        return not await to_thread.run_sync(descends_from_an_agent_program, self.requester.pid)

    async def is_from_an_agents_process(self) -> bool:
        """Whether the requester descends from a run, or from an interactive agent that has run a hook."""
        if self.is_from_a_run:
            return True
        agent_pid = await to_thread.run_sync(self.daemon.interactive_agents.ancestor_of, self.requester.pid)
        return agent_pid is not None

    async def read_with_files(self, function: Callable[[Reader], T]) -> T:
        """Run a read that also touches the index or the user's files, on an interactive worker."""
        return await self.daemon.interactive.read(self.daemon.store, function)

    async def once(
        self, call: Write[Any], outcome: type[Outcome], action: Callable[[Commit], Awaitable[Outcome]]
    ) -> Outcome:
        """Run `action`, unless this key has been used; then return what it gave that time.

        `action` makes its decisive write through the `Commit` that it is given, and that write returns
        the outcome, which is stored with the key in the same transaction. An action whose effect is
        outside the database makes no such write, and its outcome is stored after it.
        """
        store = self.daemon.store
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

        async with self.daemon.locks.hold(key.slot):
            earlier = await store.read(lambda db: idempotency.recall(db, key))
            if earlier:
                return msgspec.json.decode(earlier, type=outcome)
            result = await action(commit)
            if committed:
                return result
            return await commit(lambda _: result)

    async def write_once(
        self, call: Write[Any], outcome: type[Outcome], write: Callable[[Transaction], Outcome]
    ) -> Outcome:
        """Like `once`, for an action that is a single write. That needs no lock, and only one commit."""
        if call.key is None:
            return await self.daemon.store.write(write, self.origin)
        key = self.key_of(call)

        @wraps(write)
        def write_with_key(db: Transaction) -> Outcome:
            earlier = idempotency.recall(db, key)
            if earlier:
                return msgspec.json.decode(earlier, type=outcome)
            result = write(db)
            idempotency.remember(db, key, result)
            return result

        return await self.daemon.store.write(write_with_key, replace(self.origin, idempotency_key=call.key))


def key_of(call: Write[Any], project_key: str) -> idempotency.Key:
    """Make a request's idempotency key, which holds within one project and one method."""
    params = {
        name: value for name, value in msgspec.to_builtins(call).items() if name not in _NOT_PART_OF_A_REQUEST
    }
    return idempotency.Key(digest([project_key, call.method, call.key]), digest(params))
