"""The blocking client."""

import os
import socket
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any, Self, cast

from harness_client import exchange
from harness_client.connect import connect, find_places
from harness_protocol.calls import Call, Item, Result, Stream
from harness_protocol.daemon import Welcome
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.frames import Reply, RequestId

_MAX_UNREAD_ITEMS = 100_000


class Client:
    """One connection to the daemon, for one thread. Calls may be made while a stream is being read.

    `home` stands for HARNESSD_HOME, and `name` is recorded with the changes that this client makes.
    """

    welcome: Welcome

    def __init__(
        self, *, name: str = "python", home: str | os.PathLike[str] | None = None, autostart: bool = True
    ) -> None:
        self._unread: dict[RequestId | None, deque[Reply]] = {}
        for tries_left in reversed(range(exchange.CONNECT_TRIES)):
            self._exchange = exchange.Exchange()
            self._socket: socket.socket = connect(find_places(home), autostart=autostart)
            try:
                self.welcome = self.call(exchange.hello(name))
                return
            except BaseException as error:
                self.close()
                if not (tries_left and exchange.is_daemon_leaving(error)):
                    raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. The daemon cancels whatever is still open on it."""
        self._socket.close()

    def call(self, call: Call[Result], *, on_progress: exchange.OnProgress | None = None) -> Result:
        """Send a request and return its result, or raise HarnessError."""
        exchange.require_kind(call, is_stream=False)
        with closing(self._replies(call)) as replies:
            while not exchange.is_final(reply := next(replies)):
                exchange.report_progress(reply, on_progress)
        return cast(Result, exchange.decode_answer(call, reply))

    def stream(self, call: Stream[Item]) -> Generator[Item, None, None]:
        """Yield a stream's items. Closing the generator cancels the stream."""
        exchange.require_kind(call, is_stream=True)
        with closing(self._replies(call)) as replies:
            while not exchange.is_final(reply := next(replies)):
                if reply.method == "item":
                    yield exchange.decode_answer(call, reply)
        exchange.decode_answer(call, reply)

    def _replies(self, call: Call[Any]) -> Generator[Reply, None, None]:
        """Send a request, and yield its replies. Closing the generator before the last one cancels the request."""
        request_id, frame = self._exchange.request(call)
        timeout_s = exchange.client_timeout_s(call)
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        unread = self._unread[request_id] = deque()
        is_open = True
        try:
            self._socket.settimeout(timeout_s)
            # A daemon that refuses this connection says why and closes it, so read on.
            with suppress(BrokenPipeError):
                self._socket.sendall(frame)
            while True:
                while not unread:
                    self._receive(deadline)
                is_open = not exchange.is_final(unread[0])
                yield unread.popleft()
        except TimeoutError:
            raise exchange.timeout_error(call) from None
        except OSError as error:
            raise exchange.disconnected_error() from error
        finally:
            self._unread.pop(request_id, None)
            if is_open:
                with suppress(OSError):
                    self._socket.sendall(exchange.cancel_frame(request_id))

    def _receive(self, deadline: float | None) -> None:
        """Read from the socket once, and queue each reply for its request."""
        timeout_s = None
        if deadline is not None:
            timeout_s = max(deadline - time.monotonic(), 0.001)
        self._socket.settimeout(timeout_s)
        for request_id, reply in self._exchange.replies(self._socket.recv(exchange.READ_BYTES)):
            unread = self._unread.get(request_id)
            if unread is None:
                continue
            if len(unread) >= _MAX_UNREAD_ITEMS:
                self.close()
                raise HarnessError(
                    ErrorCode.LAGGED,
                    "A stream on this connection was left unread for too long.",
                    "Connect again, and resume from the last item that was read.",
                )
            unread.append(reply)
