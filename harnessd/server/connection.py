"""One client's socket, as a stream of frames.

It is an asyncio.Protocol, unlike the rest of the daemon, because that is much faster than an anyio stream here.
"""

import asyncio
import select
import socket
import struct
import sys
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, cast

import anyio

from harness_protocol.framing import LineSplitter
from harnessd.work.waiting import Signal

_WRITE_BUFFER_BYTES = 256 * 1024
_CLOSE_TIMEOUT_S = 5.0
# Socket options of macOS, which Python does not name.
_SOL_LOCAL = 0
_LOCAL_PEERCRED = 1
_LOCAL_PEERPID = 2
_XUCRED_BYTES = 76


class ClientProcess(NamedTuple):
    """The process at the other end of a socket, as the kernel reports it."""

    pid: int
    uid: int


class Connection(asyncio.Protocol):
    """One client's connection, which yields its frames.

    It reads no more while frames wait to be taken, so a client that floods only slows itself.
    """

    peer: ClientProcess

    def __init__(self, on_connect: Callable[["Connection"], None]) -> None:
        self.is_backed_up = False
        self._on_lost: Callable[[], None] = lambda: None
        # A frame with none waiting before it is offered to this function, which says whether it has taken it.
        self.take_at_once: Callable[[bytes | None], bool] = lambda frame: False
        self._on_connect = on_connect
        self._lines = LineSplitter()
        self._frames: deque[bytes | None] = deque()
        self._readable = Signal()
        self._writable = Signal()
        self._is_reading = True
        self._has_ended = False
        self._lost = anyio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(high=_WRITE_BUFFER_BYTES)
        self._socket = transport.get_extra_info("socket")
        try:
            self.peer = peer_of(self._socket)
        except OSError:
            # On macOS, ENOTCONN says that the client has gone already, as a hook does at its deadline.
            self._transport.abort()
            return
        self._on_connect(self)

    def data_received(self, data: bytes) -> None:
        if self._frames and self._is_reading:
            self._is_reading = False
            self._transport.pause_reading()
        frames = self._lines.feed(data)
        if self._frames or len(frames) != 1 or not self.take_at_once(frames[0]):
            self._frames.extend(frames)
            self._readable.fire()

    def eof_received(self) -> bool:
        """Note the end of the client's input, and return whether to keep the connection open.

        A client such as `nc` ends its input and still waits for answers. One that has gone does not.
        """
        self._frames.extend(self._lines.feed(b"\n"))
        self._has_ended = True
        self._readable.fire()
        hangups = select.poll()
        hangups.register(self._socket.fileno(), select.POLLOUT)
        return not any(event & select.POLLHUP for _, event in hangups.poll(0))

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_ended = True
        self._lost.set()
        self._readable.fire()
        self.resume_writing()
        self._on_lost()

    def call_when_lost(self, callback: Callable[[], None]) -> None:
        """Have a function called when the connection is lost, or at once if it has been."""
        self._on_lost = callback
        if self._lost.is_set():
            callback()

    def pause_writing(self) -> None:
        self.is_backed_up = True

    def resume_writing(self) -> None:
        self.is_backed_up = False
        self._writable.fire()

    def __aiter__(self) -> "Connection":
        return self

    async def __anext__(self) -> bytes | None:
        """The next frame, or None in place of one that is too long."""
        while not self._frames:
            if self._has_ended:
                raise StopAsyncIteration
            if not self._is_reading:
                self._is_reading = True
                self._transport.resume_reading()
            await self._readable.upcoming().wait()
        return self._frames.popleft()

    def send(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame)

    async def drained(self) -> None:
        """Wait until the client has read enough of what it was sent."""
        while self.is_backed_up:
            await self._writable.upcoming().wait()

    async def close(self) -> None:
        """Close the connection, after giving the client a moment to take what has been sent."""
        self._transport.close()
        with anyio.move_on_after(_CLOSE_TIMEOUT_S, shield=True):
            await self._lost.wait()
        self.abort()

    def abort(self) -> None:
        if not self._lost.is_set():
            self._transport.abort()


def peer_of(sock: socket.socket) -> ClientProcess:
    """Ask the kernel who has connected."""
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return ClientProcess(pid, uid)
    _, uid = struct.unpack_from("II", sock.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES))
    return ClientProcess(sock.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID), uid)
