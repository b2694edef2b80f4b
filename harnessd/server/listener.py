"""The Unix sockets: who may connect, and how the daemon stops listening."""

import asyncio
import logging
import os
import pwd
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup, TaskStatus

from harness_protocol import files
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.frames import error_frame
from harness_protocol.paths import Places, make_private_folder
from harnessd.api.daemon_parts import Daemon
from harnessd.api.requester import Requester
from harnessd.execution.children import AgentsSocket
from harnessd.server.connection import Connection
from harnessd.server.manager import ServiceManager
from harnessd.server.session import RequestMetrics, Session

MAX_CONNECTIONS = 512
DRAIN_TIMEOUT_S = 10.0
_AGENTS_HOME = "for-agents"
_log = logging.getLogger(__name__)


class Listener:
    """Listens on the daemon's socket, and starts a session for each client.

    A second socket is for agents. A sandbox shows only that one, and whoever connects to it counts as confined.

    Only the holder of the state folder's lock may listen, so replacing an old socket file is safe.
    """

    def __init__(self, places: Places, manager: ServiceManager) -> None:
        self.path = ""
        self._socket_file: os.stat_result | None = None
        self._manager = manager
        self._places = places
        self._server: asyncio.Server | None = None
        self._agents_server: asyncio.Server | None = None
        self._agents_socket_file: os.stat_result | None = None
        self._sessions: set[Session] = set()
        self._stopping = anyio.Event()
        self._tasks: TaskGroup | None = None
        # Threads of their own, so that no client waits to connect behind the daemon's other blocking work.
        self._identifying = anyio.CapacityLimiter(4)

    def stop(self) -> None:
        self._stopping.set()

    async def serve(self, daemon: Daemon, *, task_status: TaskStatus[None]) -> None:
        """Serve until `stop`, then give open requests a while to finish."""
        self._daemon = daemon
        self._metrics = RequestMetrics(daemon.metrics)
        self._user = _user_name()
        async with anyio.create_task_group() as deadline:
            async with anyio.create_task_group() as self._tasks:
                try:
                    await self._bind_for_agents()
                    await self._bind()
                    task_status.started()
                    await self._stopping.wait()
                finally:
                    self._tasks = None
                    self._manager.tell("STOPPING=1")
                    self._unbind()
                    self._unbind_for_agents()
                _log.info("draining", extra={"connections": len(self._sessions)})
                for session in self._sessions:
                    session.drain()
                deadline.start_soon(self._abort_stragglers)
            deadline.cancel_scope.cancel()

    async def restore_socket(self) -> None:
        """Bind the socket again if it, or the record of its path, has been removed."""
        is_there = await anyio.Path(self.path).exists()
        is_recorded = await to_thread.run_sync(self._places.recorded_socket) == self.path
        if self._tasks and not (is_there and is_recorded):
            _log.warning("socket_restored")
            self._unbind()
            await self._bind()
        for_agents = self._daemon.children.agents_socket
        if self._tasks and for_agents and not await anyio.Path(for_agents.path).exists():
            self._unbind_for_agents()
            await self._bind_for_agents()

    async def _abort_stragglers(self) -> None:
        await anyio.sleep(DRAIN_TIMEOUT_S)
        for session in self._sessions:
            session.abort()

    async def _bind(self) -> None:
        listening = await to_thread.run_sync(self._open_socket)
        self._server = await self._listen(listening, is_for_agents=False)

    async def _bind_for_agents(self) -> None:
        listening = await to_thread.run_sync(self._open_agents_socket)
        self._agents_server = await self._listen(listening, is_for_agents=True)

    async def _listen(self, listening: socket.socket, *, is_for_agents: bool) -> asyncio.Server:
        options: dict[str, Any] = {}
        if sys.version_info >= (3, 13):
            options["cleanup_socket"] = False
        on_connect = partial(self._on_connect, is_for_agents)
        return await asyncio.get_running_loop().create_unix_server(
            lambda: Connection(on_connect), sock=listening, backlog=MAX_CONNECTIONS, **options
        )

    def _open_agents_socket(self) -> socket.socket:
        """Bind the agents' socket, and record its path in a folder that holds nothing else. Does blocking I/O."""
        places = Places({"HARNESSD_HOME": os.path.join(self._places.state, _AGENTS_HOME)})
        make_private_folder(places.state)
        path = Path(places.choose_socket())
        listening = _bound_socket(path)
        self._agents_socket_file = os.stat(path)
        _record_path(places, str(path))
        self._daemon.children.agents_socket = AgentsSocket(Path(places.state), path)
        return listening

    def _open_socket(self) -> socket.socket:
        """Bind the socket, and record its path for clients. Does blocking I/O.

        A socket that the service manager made is its own: it is neither replaced nor removed.
        """
        given = self._manager.socket
        if given:
            self.path = given.getsockname()
            listening = given.dup()
        else:
            self.path = self._places.choose_socket()
            listening = _bound_socket(Path(self.path))
            self._socket_file = os.stat(self.path)
        _record_path(self._places, self.path)
        return listening

    def _unbind(self) -> None:
        _remove_socket(self.path, self._socket_file)
        if self._server:
            self._server.close()

    def _unbind_for_agents(self) -> None:
        for_agents = self._daemon.children.agents_socket
        if for_agents:
            _remove_socket(str(for_agents.path), self._agents_socket_file)
        if self._agents_server:
            self._agents_server.close()

    def _on_connect(self, is_for_agents: bool, connection: Connection) -> None:
        if self._tasks:
            self._tasks.start_soon(self._converse, connection, is_for_agents)
        else:
            connection.abort()

    async def _converse(self, connection: Connection, is_for_agents: bool) -> None:
        """Serve one connection until it ends, or tell it why it is refused."""
        try:
            requester = await to_thread.run_sync(
                Requester.identify,
                self._daemon.children,
                connection.peer.pid,
                is_for_agents,
                limiter=self._identifying,
            )
            refusal = self._find_refusal(connection, requester)
            if refusal:
                connection.send(error_frame(None, refusal))
                return
            session = Session(connection, requester, self._daemon, self._metrics, self._user)
            self._sessions.add(session)
            try:
                await session.serve()
            finally:
                self._sessions.discard(session)
        except Exception:
            _log.exception("connection_failed")
        finally:
            await connection.close()

    def _find_refusal(self, connection: Connection, requester: Requester) -> HarnessError | None:
        if connection.peer.uid != os.getuid():
            _log.warning("peer_refused", extra={"uid": connection.peer.uid})
            return HarnessError(
                ErrorCode.FORBIDDEN, "This daemon serves only its own user.", "Use your own daemon."
            )
        if requester.is_confined and not requester.binding:
            return HarnessError(
                ErrorCode.FORBIDDEN,
                "Of the processes in a sandbox, only an agent's may use the daemon.",
                "Go on without it, or run this outside the sandbox.",
            )
        if self._stopping.is_set():
            return HarnessError(ErrorCode.SHUTTING_DOWN, "The daemon is stopping.", "Try again in a moment.")
        if len(self._sessions) >= MAX_CONNECTIONS:
            return HarnessError(
                ErrorCode.BUSY, "The daemon has too many clients.", "Try again in a second.", retry_after_s=1
            )
        return None


def _bound_socket(path: Path) -> socket.socket:
    make_private_folder(path.parent)
    path.unlink(missing_ok=True)
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(str(path))
    path.chmod(0o600)
    return listening


def _record_path(places: Places, path: str) -> None:
    files.write_atomically(Path(places.socket_record), os.fsencode(path) + b"\n", durable=False)


def _remove_socket(path: str, bound: os.stat_result | None) -> None:
    """Remove a socket that we bound. If the state folder was removed, the path may be another daemon's by now."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if bound and os.path.samestat(bound, os.stat(path)):
            os.unlink(path)


def _user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return f"uid {os.getuid()}"
