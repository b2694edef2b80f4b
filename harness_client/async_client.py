"""The asynchronous client.

One background task reads the socket, and routes each reply to a bounded queue for its request. So any number of
calls and streams can share the connection, and a stream that nobody reads holds up no other.
"""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Generic, Self, cast

import anyio
from anyio.abc import UNIXSocketStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from harness_client import exchange
from harness_client.connect import connect, find_places
from harness_protocol.calls import Call, Item, Result, Stream
from harness_protocol.daemon import Welcome
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.frames import Reply, RequestId

_MAX_UNREAD_ITEMS = 4096
_SEND_TIMEOUT_S = 60.0
_SOCKET_ERRORS = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)


class AsyncClient:
    """One connection that any number of tasks may share. Use it with `async with`.

    Cancelling a task cancels its request in the daemon. The arguments are those of `Client`.
    """

    welcome: Welcome

    def __init__(
        self, *, name: str = "python", home: str | os.PathLike[str] | None = None, autostart: bool = True
    ) -> None:
        self._name = name
        self._connect = partial(connect, find_places(home), autostart=autostart)
        self._open_requests: dict[RequestId | None, MemoryObjectSendStream[Reply]] = {}
        self._failure: HarnessError | None = None

    async def __aenter__(self) -> Self:
        self._sending = anyio.Lock()
        for tries_left in reversed(range(exchange.CONNECT_TRIES)):
            self._exchange = exchange.Exchange()
            self._failure = None
            self._resources = AsyncExitStack()
            self._socket = await UNIXSocketStream.from_socket(await anyio.to_thread.run_sync(self._connect))
            try:
                await self._resources.enter_async_context(self._socket)
                tasks = await self._resources.enter_async_context(anyio.create_task_group())
                self._resources.callback(tasks.cancel_scope.cancel)
                tasks.start_soon(self._route_replies)
                self.welcome = await self.call(exchange.hello(self._name))
                break
            except BaseException as error:
                await self._resources.aclose()
                if not (tries_left and exchange.is_daemon_leaving(error)):
                    raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        # The exception is not passed on, or the task group would wrap it in an ExceptionGroup.
        await self._resources.aclose()

    async def call(self, call: Call[Result], *, on_progress: exchange.OnProgress | None = None) -> Result:
        """Send a request and return its result, or raise HarnessError."""
        exchange.require_kind(call, is_stream=False)
        with anyio.move_on_after(exchange.client_timeout_s(call)):
            async with self._request(call) as replies:
                while not exchange.is_final(reply := await self._receive_reply(replies)):
                    exchange.report_progress(reply, on_progress)
            return cast(Result, exchange.decode_answer(call, reply))
        raise exchange.timeout_error(call)

    @asynccontextmanager
    async def stream(self, call: Stream[Item]) -> AsyncIterator[AsyncIterator[Item]]:
        """Give an iterator over a stream's items. Leaving the block cancels the stream."""
        exchange.require_kind(call, is_stream=True)
        async with self._request(call) as replies:
            yield _Items(self, call, replies)

    @asynccontextmanager
    async def _request(self, call: Call[Any]) -> AsyncIterator[MemoryObjectReceiveStream[Reply]]:
        """Send a request, and give the queue of its replies. Leaving before the last reply cancels it."""
        if self._failure:
            raise self._failure
        request_id, frame = self._exchange.request(call)
        sender, replies = anyio.create_memory_object_stream[Reply](_MAX_UNREAD_ITEMS)
        self._open_requests[request_id] = sender
        with sender, replies:
            try:
                await self._send(frame)
                yield replies
            finally:
                if self._open_requests.pop(request_id, None):
                    await self._send(exchange.cancel_frame(request_id))

    async def _send(self, frame: bytes) -> None:
        # Shielded, since half a frame would spoil the next. The reader reports a broken connection.
        with anyio.move_on_after(_SEND_TIMEOUT_S, shield=True) as scope, suppress(*_SOCKET_ERRORS):
            async with self._sending:
                await self._socket.send(frame)
        if scope.cancelled_caught:
            await anyio.aclose_forcefully(self._socket)

    async def _receive_reply(self, replies: MemoryObjectReceiveStream[Reply]) -> Reply:
        try:
            return await replies.receive()
        except anyio.EndOfStream:
            raise self._failure or HarnessError(
                ErrorCode.LAGGED,
                f"More than {_MAX_UNREAD_ITEMS} items of this stream were left unread.",
                "Subscribe again from the last item that was read.",
            ) from None

    async def _route_replies(self) -> None:
        """Read the socket until it fails or closes, and then wake every open request."""
        try:
            while True:
                for request_id, reply in self._exchange.replies(await self._socket.receive()):
                    self._route(request_id, reply)
                    await anyio.lowlevel.checkpoint()
        except HarnessError as error:
            self._failure = error
        except _SOCKET_ERRORS:
            pass
        finally:
            self._failure = self._failure or exchange.disconnected_error()
            for sender in self._open_requests.values():
                sender.close()

    def _route(self, request_id: RequestId | None, reply: Reply) -> None:
        sender = self._open_requests.get(request_id)
        if sender:
            try:
                sender.send_nowait(reply)
            except (anyio.WouldBlock, anyio.ClosedResourceError):
                # One unread stream must not hold up the other requests.
                sender.close()
            if exchange.is_final(reply):
                del self._open_requests[request_id]


class _Items(Generic[Item]):
    """The iterator over one stream's items."""

    def __init__(
        self, client: AsyncClient, call: Stream[Item], replies: MemoryObjectReceiveStream[Reply]
    ) -> None:
        self._receive_reply = partial(client._receive_reply, replies)
        self._call = call

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        while not exchange.is_final(reply := await self._receive_reply()):
            if reply.method == "item":
                return cast(Item, exchange.decode_answer(self._call, reply))
        exchange.decode_answer(self._call, reply)
        raise StopAsyncIteration
