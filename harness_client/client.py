"""The blocking client."""

import os
import socket
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any, Self, cast

from harness_client import exchange
from harness_client.connect import connect, places_of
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
            self._socket: socket.socket = connect(places_of(home), autostart=autostart)
            try:
                self.welcome = self.call(exchange.hello(name))
                return
            except BaseException as error:
                self.close()
                if not (tries_left and exchange.met_a_leaving_daemon(error)):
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
        return cast(Result, exchange.answer(call, reply))

    def stream(self, call: Stream[Item]) -> Generator[Item, None, None]:
        """Yield a stream's items. Closing the generator cancels the stream."""
        exchange.require_kind(call, is_stream=True)
        with closing(self._replies(call)) as replies:
            while not exchange.is_final(reply := next(replies)):
                if reply.method == "item":
                    yield exchange.answer(call, reply)
        exchange.answer(call, reply)

    def _replies(self, call: Call[Any]) -> Generator[Reply, None, None]:
        request_id, frame = self._exchange.request(call)
        patience_s = exchange.patience_s(call)
        deadline = None if patience_s is None else time.monotonic() + patience_s
        unread = self._unread[request_id] = deque()
        is_open = True
        try:
            self._socket.settimeout(patience_s)
            # A daemon that refuses this connection says why and closes it, so read on.
            with suppress(BrokenPipeError):
                self._socket.sendall(frame)
            while True:
                while not unread:
                    self._receive(deadline)
                is_open = not exchange.is_final(unread[0])
                yield unread.popleft()
        except TimeoutError:
            raise exchange.no_answer(call) from None
        except OSError as error:
            raise exchange.disconnected() from error
        finally:
            self._unread.pop(request_id, None)
            if is_open:
                with suppress(OSError):
                    self._socket.sendall(exchange.cancellation(request_id))

    def _receive(self, deadline: float | None) -> None:
        self._socket.settimeout(None if deadline is None else max(deadline - time.monotonic(), 0.001))
        for request_id, reply in self._exchange.replies(self._socket.recv(exchange.READ_BYTES)):
            if (unread := self._unread.get(request_id)) is None:
                continue
            if len(unread) >= _MAX_UNREAD_ITEMS:
                self.close()
                raise HarnessError(
                    ErrorCode.LAGGED,
                    "A stream on this connection was left unread for too long.",
                    "Connect again, and resume from the last item that was read.",
                )
            unread.append(reply)
