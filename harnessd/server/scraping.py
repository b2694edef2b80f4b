"""The opt-in listener for Prometheus: loopback, one path, and nothing but metrics."""

import logging
import re
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import SocketStream, TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from harness_protocol.errors import HarnessError
from harnessd.api import metrics
from harnessd.api.daemon_parts import Daemon

_MAX_HEAD_BYTES = 8192
_MAX_CONNECTIONS = 16
_TIMEOUT_S = 10.0
# A web page could reach loopback through a name of its own, but cannot choose this header.
_OUR_HOST = re.compile(
    rb"^host:[ \t]*(127\.0\.0\.1|localhost)(:\d+)?[ \t]*\r?$", re.IGNORECASE | re.MULTILINE
)
_CONNECTION_ERRORS = (
    OSError,
    anyio.BrokenResourceError,
    anyio.IncompleteRead,
    anyio.DelimiterNotFound,
    HarnessError,
)
_log = logging.getLogger(__name__)


async def serve(daemon: Daemon, port: int, *, task_status: TaskStatus[None]) -> None:
    """Serve /metrics until cancelled. A port that is taken gives a warning, and the daemon goes on without it."""
    try:
        listener = await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=port)
    except OSError as error:
        daemon.startup_notes.warnings.append(
            f"Metrics are not served on port {port}: {error.strerror}. Change metrics.port, and restart the daemon."
        )
        _log.warning("metrics_not_served", extra={"port": port, "problem": error.strerror})
        task_status.started()
        return
    daemon.startup_notes.metrics_url = f"http://127.0.0.1:{port}/metrics"
    task_status.started()
    async with listener:
        await listener.serve(partial(_answer, daemon, anyio.Semaphore(_MAX_CONNECTIONS)))


async def _answer(daemon: Daemon, room: anyio.Semaphore, stream: SocketStream) -> None:
    """Answer one HTTP request, and close the connection. Past the limit of connections, only close it."""
    with suppress(anyio.WouldBlock, *_CONNECTION_ERRORS):
        async with stream:
            room.acquire_nowait()
            try:
                with anyio.move_on_after(_TIMEOUT_S):
                    head = await BufferedByteReceiveStream(stream).receive_until(b"\r\n\r\n", _MAX_HEAD_BYTES)
                    await stream.send(await _reply(daemon, head))
            finally:
                room.release()


async def _reply(daemon: Daemon, head: bytes) -> bytes:
    if not _OUR_HOST.search(head):
        return _response("403 Forbidden", b"Ask for 127.0.0.1 or localhost.\n")
    if not re.match(rb"GET /metrics[ ?]", head):
        return _response("404 Not Found", b"There is only GET /metrics.\n")
    return _response("200 OK", await metrics.text(daemon))


def _response(status: str, body: bytes) -> bytes:
    kind = "text/plain; version=0.0.4; charset=utf-8"
    headers = f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body
