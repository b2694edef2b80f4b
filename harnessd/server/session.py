"""The requests on one connection: the handshake, and then requests that overlap and are answered in any order.

Each request gets a task of its own, but for the small writes that `handlers.start_batched` takes.
"""

import errno
import logging
import os
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import anyio
from anyio.abc import TaskGroup
from prometheus_client import CollectorRegistry, Counter, Histogram

from harness_protocol import frames, known_secrets
from harness_protocol.calls import Call, Empty, Stream
from harness_protocol.daemon import CancelRequest, Hello, SubscribeStatus, Welcome
from harness_protocol.documents import AttachEditor, WatchDocument
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.evals import WaitForEval
from harness_protocol.frames import RequestId
from harness_protocol.framing import MAX_FRAME_BYTES
from harness_protocol.methods import METHODS
from harness_protocol.recall import WaitForIndex
from harness_protocol.runs import WaitForRun
from harness_protocol.version import PROTOCOL, VERSION
from harnessd.api import handlers
from harnessd.api.context import Context
from harnessd.api.daemon_parts import Daemon
from harnessd.api.requester import Requester
from harnessd.server import decoding
from harnessd.server.connection import Connection
from harnessd.store.database import LATENCY_BUCKETS_S
from harnessd.store.transaction import Origin
from harnessd.store.writer import QueuedWrite, disk_full
from harnessd.work.waiting import Signal

MAX_OPEN_REQUESTS = 256
MAX_OPEN_WAITS = 64
_WAITS = (WaitForRun, WaitForEval, WaitForIndex, SubscribeStatus, AttachEditor, WatchDocument)
_log = logging.getLogger(__name__)

_CANCELLED = HarnessError(
    ErrorCode.CANCELLED, "The request was cancelled.", "Send it again if it is still wanted."
)
_STOPPING = HarnessError(
    ErrorCode.SHUTTING_DOWN,
    "The daemon is stopping.",
    "Unfinished runs go on when it starts again: hctl daemon start",
)


class RequestMetrics:
    """The latency of requests by method, and the errors that were sent by code."""

    def __init__(self, registry: CollectorRegistry) -> None:
        seconds = Histogram(
            "harnessd_request_seconds",
            "Time to answer.",
            ["method"],
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )
        self.seconds = cache(seconds.labels)
        self.errors = Counter("harnessd_request_errors", "Errors sent.", ["code"], registry=registry)


@dataclass(eq=False)
class _OpenRequest:
    """A request that has not been answered. It is also its handler's Outlet."""

    connection: Connection
    id: RequestId | None  # None for a notification, which gets no answer
    call: Call[Any]
    scope: anyio.CancelScope
    ended_by: HarnessError | None = None

    @property
    def key(self) -> object:
        return self if self.id is None else self.id

    @property
    def only_waits(self) -> bool:
        """Whether it may stay open for hours, and nothing is lost by ending it."""
        return isinstance(self.call, _WAITS) or getattr(self.call, "follow", False)

    @property
    def is_backed_up(self) -> bool:
        return self.connection.is_backed_up

    @property
    def peer_pid(self) -> int:
        return self.connection.peer.pid

    def end(self, error: HarnessError) -> None:
        self.ended_by = error
        self.scope.cancel()

    def progress(self, text: str) -> None:
        if self.id is not None:
            self.connection.send(frames.progress_frame(self.id, text))

    def item(self, item: object) -> None:
        if self.id is not None:
            self.connection.send(frames.item_frame(self.id, item))

    async def drained(self) -> None:
        await self.connection.drained()


class Session:
    """Reads requests from one connection, starts them, and sends their answers."""

    def __init__(
        self, connection: Connection, requester: Requester, daemon: Daemon, metrics: RequestMetrics, user: str
    ) -> None:
        self._connection = connection
        self._requester = requester
        self._daemon = daemon
        self._metrics = metrics
        self._user = user
        # The name that the client gave in its hello.
        self._client: str | None = None
        self._open: dict[object, _OpenRequest] = {}
        # The ids of the batched writes that have not been answered.
        self._batched: set[object] = set()
        self._answered = Signal()
        self._reading = anyio.CancelScope()
        self._is_draining = False

    async def serve(self) -> None:
        """Serve until the client has gone, or has ended its input and got its answers."""
        async with anyio.create_task_group() as requests:

            def take_at_once(frame: bytes | None) -> bool:
                if not self._has_room() or self._connection.is_backed_up or self._is_draining:
                    return False
                self._accept(frame, requests)
                return True

            self._connection.call_when_lost(requests.cancel_scope.cancel)
            self._connection.take_at_once = take_at_once
            try:
                with self._reading:
                    async for frame in self._connection:
                        self._accept(frame, requests)
                        await self._wait_for_room()
            finally:
                self._connection.take_at_once = lambda frame: False
            for request in self._open.values():
                if request.only_waits:
                    request.end(_STOPPING if self._is_draining else _CANCELLED)
            while self._batched:
                await self._answered.upcoming().wait()

    def drain(self) -> None:
        """Take no more requests, and finish those that do work."""
        self._is_draining = True
        self._reading.cancel()

    def abort(self) -> None:
        """End every open request, since the daemon can wait no longer."""
        for request in self._open.values():
            request.end(_STOPPING)

    def _has_room(self) -> bool:
        return len(self._open) + len(self._batched) < MAX_OPEN_REQUESTS

    async def _wait_for_room(self) -> None:
        await self._connection.drained()
        while not self._has_room():
            await self._answered.upcoming().wait()
        await anyio.lowlevel.checkpoint()

    def _accept(self, frame: bytes | None, requests: TaskGroup) -> None:
        """Start the request in a frame, or send the error that says why it cannot start."""
        try:
            request = decoding.decode_request(frame)
        except HarnessError as error:
            self._send_error(decoding.salvage_id(frame), error)
            return
        try:
            if self._client is None and request.method != Hello.method:
                hint = f'Send it with the params {{"protocol": {PROTOCOL}, "client": "NAME"}}.'
                raise HarnessError(ErrorCode.HELLO_REQUIRED, "The first request must be `hello`.", hint)
            self._start(request.id, decoding.decode_call(request), requests)
        except HarnessError as error:
            self._reply(request.id, error)

    def _start(self, request_id: RequestId | None, call: Call[Any], requests: TaskGroup) -> None:
        if isinstance(call, Hello):
            self._client = call.client
            self._reply(request_id, Welcome(protocol=PROTOCOL, version=VERSION, capabilities=sorted(METHODS)))
        elif isinstance(call, CancelRequest):
            if call.id in self._open:
                self._open[call.id].end(_CANCELLED)
            self._reply(request_id, Empty())
        elif request_id in self._open or request_id in self._batched:
            raise HarnessError(
                ErrorCode.INVALID_REQUEST, "A request with this id is still open.", "Use a new id."
            )
        elif not self._start_batched(request_id, call):
            requests.start_soon(self._answer, self._admit(request_id, call))

    def _start_batched(self, request_id: RequestId | None, call: Call[Any]) -> bool:
        """Start a request without a task, and return whether that could be done."""
        key = object() if request_id is None else request_id
        started_at = time.monotonic()

        def answer(write: QueuedWrite) -> None:
            self._batched.discard(key)
            self._answered.fire()
            self._reply(request_id, _as_harness_error(write.error, call) if write.error else write.result)
            self._metrics.seconds(call.method).observe(time.monotonic() - started_at)

        try:
            is_started = handlers.start_batched(
                self._daemon, self._requester, self._client or "", call, answer
            )
        except Exception as error:
            raise _as_harness_error(error, call) from None
        if is_started:
            self._batched.add(key)
        return is_started

    def _admit(self, request_id: RequestId | None, call: Call[Any]) -> _OpenRequest:
        """Register a request as open, unless the connection's limits refuse it."""
        request = _OpenRequest(self._connection, request_id, call, anyio.CancelScope())
        if request_id is None and isinstance(call, Stream):
            raise HarnessError(ErrorCode.INVALID_REQUEST, "A stream needs an id.", "Give it one.")
        if (
            request.only_waits
            and len([other for other in self._open.values() if other.only_waits]) >= MAX_OPEN_WAITS
        ):
            raise HarnessError(
                ErrorCode.BUSY,
                f"This connection has {MAX_OPEN_WAITS} open streams.",
                "Cancel one.",
                retry_after_s=1,
            )
        self._open[request.key] = request
        return request

    async def _answer(self, request: _OpenRequest) -> None:
        """Run a request's handler within its deadline, and send the result or the error."""
        call = request.call
        started_at = time.monotonic()
        env = getattr(call, "env", None)
        if env:
            known_secrets.learn(known_secrets.in_variables(env))
        origin = Origin(self._user, provenance=self._client or "", correlation_id=os.urandom(8).hex())
        limit_s = call.timeout_s and max(call.timeout_s, 0.001)
        outcome: object = None
        try:
            with request.scope, self._daemon.clock.limit(limit_s):
                outcome = await handlers.handle(Context(self._daemon, origin, request, self._requester), call)
        except Exception as error:
            outcome = _as_harness_error(error, call)
        finally:
            del self._open[request.key]
            self._answered.fire()
        self._reply(request.id, outcome or request.ended_by or _deadline_error(call))
        if not request.only_waits:
            self._metrics.seconds(call.method).observe(time.monotonic() - started_at)

    def _reply(self, request_id: RequestId | None, outcome: object) -> None:
        if request_id is None:
            return
        if isinstance(outcome, HarnessError):
            self._send_error(request_id, outcome)
            return
        frame = frames.result_frame(request_id, outcome)
        if len(frame) > MAX_FRAME_BYTES:
            too_large = HarnessError(ErrorCode.TOO_LARGE, "The answer would be over 16 MiB.", "Ask for less.")
            self._send_error(request_id, too_large)
        else:
            self._connection.send(frame)

    def _send_error(self, request_id: RequestId | None, error: HarnessError) -> None:
        self._metrics.errors.labels(error.code).inc()
        self._connection.send(frames.error_frame(request_id, error))


def _deadline_error(call: Call[Any]) -> HarnessError:
    return HarnessError(
        ErrorCode.DEADLINE,
        f"{call.method} did not finish within {call.timeout_s:g} seconds.",
        "Try again with more time. A write may still have been made; its `key` makes sending it again safe.",
    )


def _as_harness_error(error: Exception, call: Call[Any]) -> HarnessError:
    """Turn any error into one for the client. One that nobody foresaw is logged."""
    if isinstance(error, HarnessError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full()
    if isinstance(error, OSError) and error.errno == errno.E2BIG:
        message = "The environment, or a command, is more than this system can pass to a program."
        return HarnessError(
            ErrorCode.TOO_LARGE, message, "Unset its largest variables, or shorten the command."
        )
    _log.error("request_failed", exc_info=error, extra={"method": call.method})
    return HarnessError(
        ErrorCode.INTERNAL, f"{call.method} failed: {error!r}", "The details are in `hctl daemon logs`."
    )
