"""The one way out of a sandbox whose network is closed: an HTTP proxy for the allowed hosts, and forwarded ports.

The child has a loopback of its own, and nothing else. Before its command starts, adapters/runtimes/enter.py opens
listening sockets there, and hands them to the daemon over a Unix socket. The daemon, which is outside, accepts on
them. So no process of ours stays inside, and the child can start servers on any other port.

The first socket is the proxy, which HTTP_PROXY and HTTPS_PROXY name. It sees a host's name, and never inside TLS. Each
further socket stands for the same port on this machine's loopback, and carries any protocol. Before them comes the
open file of that loopback's counters.
"""

import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import h11
from anyio import to_thread
from anyio.abc import ByteStream, SocketListener, TaskGroup

from harnessd.config import hosts
from harnessd.config.hosts import LOCALHOST, Address
from harnessd.execution.sandbox import upstream
from harnessd.execution.sandbox.upstream import Unreachable
from harnessd.work.background import background_tasks

_log = logging.getLogger(__name__)

# In a child's scratch folder: the Unix socket over which the listening sockets arrive.
HANDOVER_SOCKET = "proxy"
# It is in the status line of a refusal, which many programs quote.
REFUSAL_WORDS = "Refused by the sandbox"

_MAX_SOCKETS = 253  # the most that one message can carry
_MAX_COUNTERS_BYTES = 16 * 1024
_MAX_CONNECTIONS = 256
_MAX_NOTED_HOSTS = 200
_REQUEST_TIMEOUT_S = 60
# The last two offer HTTP/2, as Cargo does. After such a switch, further requests could not be judged.
_DROPPED_HEADERS = (
    b"host",
    b"connection",
    b"proxy-connection",
    b"proxy-authorization",
    b"upgrade",
    b"http2-settings",
)
_CONNECTION_ERRORS = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)

# Asked at each connection whether the child may make it. It is told whether the child's own hosts allow
# that, and may wait for a person.
HostJudge = Callable[[Address, bool], Awaitable[bool]]


class Proxy:
    """The network of one child. `env` holds the user's own proxy settings."""

    def __init__(self, allowed: Sequence[str], env: Mapping[str, str], judge: HostJudge | None) -> None:
        self.refused: list[Address] = []
        self.has_met_closed_port = False  # on its own loopback. It is known once the child has ended
        self._allowed = allowed
        self._env = env
        self._judge = judge
        self._connections = anyio.Semaphore(_MAX_CONNECTIONS)

    @asynccontextmanager
    async def serving(self, scratch: Path) -> AsyncIterator[None]:
        """Serve a child's network for as long as the block lasts."""
        with await to_thread.run_sync(_listen_for_handover, scratch / HANDOVER_SOCKET) as handover:
            async with background_tasks() as tasks:
                tasks.start_soon(self._serve, handover, tasks)
                yield

    async def _serve(self, handover: socket.socket, tasks: TaskGroup) -> None:
        with ExitStack() as stack:
            received = await _receive_descriptors(handover)
            if not received:
                return
            counters, *descriptors = received
            stack.callback(os.close, counters)
            stack.callback(self._read_counters, counters)
            sockets = [stack.enter_context(_as_socket(descriptor)) for descriptor in descriptors]
            async with anyio.create_task_group() as accepting:
                for position, listening in enumerate(sockets):
                    port = listening.getsockname()[1] if position else None
                    accepting.start_soon(self._accept, listening, port, tasks)

    def _read_counters(self, counters: int) -> None:
        """Read the kernel's table, which has a line of names and a line of numbers for each protocol."""
        with suppress(OSError, ValueError):
            lines = os.pread(counters, _MAX_COUNTERS_BYTES, 0).splitlines()
            names, numbers = (line.split() for line in lines if line.startswith(b"Tcp:"))
            self.has_met_closed_port = int(numbers[names.index(b"AttemptFails")]) > 0

    async def _accept(self, listening: socket.socket, port: int | None, tasks: TaskGroup) -> None:
        """Accept the connections to the proxy or, if there is a `port`, those to forward to it."""
        async with await SocketListener.from_socket(listening) as listener:
            while True:
                await self._connections.acquire()
                try:
                    tasks.start_soon(self._handle, await listener.accept(), port)
                except _CONNECTION_ERRORS as error:
                    # Such as a want of descriptors, which passes.
                    _log.warning("proxy_accept_failed", exc_info=error)
                    self._connections.release()
                    await anyio.sleep(1)

    async def _handle(self, child: ByteStream, port: int | None) -> None:
        try:
            with suppress(*_CONNECTION_ERRORS, h11.ProtocolError, Unreachable):
                if port is None:
                    await self._handle_request(child)
                elif await self._may_reach(Address(LOCALHOST, port)):
                    await _join(
                        child, await upstream.connect_directly(Address(LOCALHOST, port), is_named=True)
                    )
        finally:
            self._connections.release()
            await anyio.aclose_forcefully(child)

    async def _handle_request(self, child: ByteStream) -> None:
        """Serve one request: a tunnel, or plain HTTP. The connection then ends, so each request is judged."""
        reader = h11.Connection(h11.SERVER)
        with anyio.fail_after(_REQUEST_TIMEOUT_S):
            request = await _next_event(reader, child)
        if not isinstance(request, h11.Request):
            return
        is_tunnel = request.method == b"CONNECT"
        target = request.target.decode("ascii")
        address = hosts.address_of(target)
        if not address or not address.port or not (is_tunnel or target.startswith("http://")):
            await _answer(child, 400, "Not a request for a proxy")
            return
        if not await self._may_reach(address):
            await _answer(child, 403, f"{REFUSAL_WORDS}: {address.entry} is not among the allowed hosts")
            return
        # A host that only a wildcard covers was never named, by an entry or to the judge.
        wildcards = [entry for entry in self._allowed if "*" in entry]
        is_named = not hosts.allows(wildcards, address) or hosts.allows(
            set(self._allowed) - set(wildcards), address
        )
        try:
            route = await upstream.connect(address, self._env, is_tunnel=is_tunnel, is_named=is_named)
        except Unreachable as error:
            await _answer(child, 502, f"Could not connect to {address.entry}: {error}")
            return
        if is_tunnel:
            await _join(
                child, route.stream, b"HTTP/1.1 200 Connection established\r\n\r\n", reader.trailing_data[0]
            )
        else:
            await _relay_request(child, reader, request, route)

    async def _may_reach(self, address: Address) -> bool:
        is_allowed = hosts.allows(self._allowed, address)
        if self._judge:
            is_allowed = await self._judge(address, is_allowed)
        if not is_allowed and address not in self.refused and len(self.refused) < _MAX_NOTED_HOSTS:
            self.refused.append(address)
        return is_allowed


def _listen_for_handover(path: Path) -> socket.socket:
    listening = socket.socket(socket.AF_UNIX)
    try:
        listening.bind(str(path))
        listening.listen(1)
    except OSError:
        listening.close()
        raise
    listening.setblocking(False)
    return listening


async def _receive_descriptors(handover: socket.socket) -> list[int]:
    """Take the descriptors from the first connection, which is made before any of the child's own code runs."""
    await anyio.wait_readable(handover)
    with handover.accept()[0] as connection:
        connection.setblocking(False)
        await anyio.wait_readable(connection)
        descriptors = socket.recv_fds(connection, 1, _MAX_SOCKETS)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def _as_socket(descriptor: int) -> socket.socket:
    received = socket.socket(fileno=descriptor)
    received.setblocking(False)
    return received


async def _next_event(reader: h11.Connection, child: ByteStream) -> object:
    while True:
        event = reader.next_event()
        if event is not h11.NEED_DATA:
            return event
        reader.receive_data(await child.receive())


async def _answer(child: ByteStream, status: int, words: str) -> None:
    text = " ".join(words.split()).encode("ascii", "replace")
    head = b"HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
    await child.send(head % (status, text, len(text) + 1) + text + b"\n")


async def _relay_request(
    child: ByteStream, reader: h11.Connection, request: h11.Request, route: upstream.Route
) -> None:
    """Pass on one plain request, and its answer. Nothing that follows it is passed on: that could name another host."""
    url = urlsplit(request.target)
    target = request.target
    if not route.is_http_proxy:
        target = url._replace(scheme=b"", netloc=b"").geturl() or b"/"
    headers = [
        (name, value) for name, value in request.headers.raw_items() if name.lower() not in _DROPPED_HEADERS
    ]
    headers += [(b"Host", url.netloc.rpartition(b"@")[2]), (b"Connection", b"close"), *route.headers]
    writer = h11.Connection(h11.CLIENT)

    async def send_request() -> None:
        event: object = h11.Request(method=request.method, target=target, headers=headers)
        with suppress(*_CONNECTION_ERRORS, h11.ProtocolError):
            while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                data = writer.send(event)
                if data:
                    await route.stream.send(data)
                event = await _next_event(reader, child)
        # Unless the reader has merely stopped, at an offer of HTTP/2 or a second request, the child has gone.
        if reader.their_state is not h11.MUST_CLOSE and event is not h11.PAUSED:
            tasks.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(send_request)
            await _copy(route.stream, child)
            tasks.cancel_scope.cancel()
    finally:
        await anyio.aclose_forcefully(route.stream)


async def _join(child: ByteStream, server: ByteStream, to_child: bytes = b"", to_server: bytes = b"") -> None:
    """Move bytes both ways until the server has ended, after sending each side what is given for it."""
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_copy, child, server, to_server)
            await _copy(server, child, to_child)
            tasks.cancel_scope.cancel()
    finally:
        await anyio.aclose_forcefully(server)


async def _copy(source: ByteStream, sink: ByteStream, first: bytes = b"") -> None:
    with suppress(*_CONNECTION_ERRORS):
        if first:
            await sink.send(first)
        async for data in source:
            await sink.send(data)
    # TLS, as to the user's proxy, cannot be closed in one direction alone. And uvloop raises
    # RuntimeError if the other side has reset the connection.
    with suppress(*_CONNECTION_ERRORS, NotImplementedError, RuntimeError):
        await sink.send_eof()
