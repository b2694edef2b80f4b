"""The Unix socket: who may connect, and how the daemon stops listening."""

import asyncio
import logging
import os
import pwd
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup, TaskStatus

from harness_protocol import files
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.frames import error_frame
from harness_protocol.paths import Places, make_private_folder
from harnessd.api.context import Daemon, Requester
from harnessd.server.connection import Connection
from harnessd.server.manager import ServiceManager
from harnessd.server.session import RequestMetrics, Session

MAX_CONNECTIONS = 512
DRAIN_TIMEOUT_S = 10.0
_log = logging.getLogger(__name__)


class Listener:
    """Listens on the daemon's socket, and starts a session for each client.

    Only the holder of the state folder's lock may listen, so replacing an old socket file is safe.
    """

    def __init__(self, places: Places, manager: ServiceManager) -> None:
        self.path = ""
        self._socket_file: os.stat_result | None = None
        self._manager = manager
        self._places = places
        self._server: asyncio.Server | None = None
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
        self._metrics = RequestMetrics(daemon.registry)
        self._user = _user_name()
        async with anyio.create_task_group() as deadline:
            async with anyio.create_task_group() as self._tasks:
                try:
                    await self._bind()
                    task_status.started()
                    await self._stopping.wait()
                finally:
                    self._tasks = None
                    self._manager.tell("STOPPING=1")
                    self._unbind()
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

    async def _abort_stragglers(self) -> None:
        await anyio.sleep(DRAIN_TIMEOUT_S)
        for session in self._sessions:
            session.abort()

    async def _bind(self) -> None:
        listening = await to_thread.run_sync(self._open_socket)
        options: dict[str, Any] = {}
        if sys.version_info >= (3, 13):
            options["cleanup_socket"] = False
        self._server = await asyncio.get_running_loop().create_unix_server(
            lambda: Connection(self._on_connect), sock=listening, backlog=MAX_CONNECTIONS, **options
        )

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
        files.write_atomically(
            Path(self._places.socket_record), os.fsencode(self.path) + b"\n", durable=False
        )
        return listening

    def _unbind(self) -> None:
        # If the state folder was removed, the path may be another daemon's by now.
        with suppress(FileNotFoundError, NotADirectoryError):
            if self._socket_file and os.path.samestat(self._socket_file, os.stat(self.path)):
                os.unlink(self.path)
        if self._server:
            self._server.close()

    def _on_connect(self, connection: Connection) -> None:
        if self._tasks:
            self._tasks.start_soon(self._converse, connection)
        else:
            connection.abort()

    async def _converse(self, connection: Connection) -> None:
        """Serve one connection until it ends, or tell it why it is refused."""
        try:
            requester = await to_thread.run_sync(
                Requester.identify, self._daemon.children, connection.peer.pid, limiter=self._identifying
            )
            refusal = self._find_refusal(connection)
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

    def _find_refusal(self, connection: Connection) -> HarnessError | None:
        if connection.peer.uid != os.getuid():
            _log.warning("peer_refused", extra={"uid": connection.peer.uid})
            return HarnessError(
                ErrorCode.FORBIDDEN, "This daemon serves only its own user.", "Use your own daemon."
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


def _user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return f"uid {os.getuid()}"
