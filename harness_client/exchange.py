"""The client's half of the protocol, without I/O. Both clients are thin shells around it."""

import itertools
from collections.abc import Callable
from typing import Any

import msgspec

from harness_protocol.calls import Call, Stream, answer_type
from harness_protocol.daemon import CancelRequest, Hello
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.frames import Reply, RequestId, request_frame
from harness_protocol.framing import MAX_FRAME_BYTES, LineSplitter
from harness_protocol.version import PROTOCOL

OnProgress = Callable[[str], None]

CONNECT_TRIES = 3
HELLO_TIMEOUT_S = 10.0
# The daemon answers DEADLINE itself. A client waits this much longer, in case the daemon hangs.
DEADLINE_GRACE_S = 5.0
READ_BYTES = 256 * 1024


class Exchange:
    """Numbers requests, and turns received bytes into replies."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._lines = LineSplitter()

    def request(self, call: Call[Any]) -> tuple[int, bytes]:
        """Encode a request. Return its id and its frame."""
        request_id = next(self._ids)
        try:
            frame = request_frame(request_id, call.method, call)
        except UnicodeEncodeError as error:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS,
                f"The text {error.object[:80]!a} is not valid UTF-8.",
                "Pass text and paths that are encoded as UTF-8.",
            ) from error
        if len(frame) > MAX_FRAME_BYTES:
            raise HarnessError(
                ErrorCode.TOO_LARGE, "The request is over 16 MiB.", "Send less in one request."
            )
        return request_id, frame

    def replies(self, data: bytes) -> list[tuple[RequestId | None, Reply]]:
        """Pair each complete reply with its request's id. Empty `data` means that the daemon has gone."""
        if not data:
            raise disconnected_error()
        replies = []
        for line in self._lines.feed(data):
            reply = _decode(line or b"", Reply)
            if reply.error and reply.id is None:
                raise reply.error.as_error()
            # A notification names its request in its params.
            request_id = reply.params.id if reply.params else reply.id
            replies.append((request_id, reply))
        return replies


def hello(name: str) -> Hello:
    return Hello(protocol=PROTOCOL, client=name)


def is_daemon_leaving(error: BaseException) -> bool:
    """Return whether `hello` failed because the daemon is exiting.

    Such a daemon can still accept a connection. The next try finds its successor, or none.
    """
    return isinstance(error, HarnessError) and error.code in (ErrorCode.DISCONNECTED, ErrorCode.SHUTTING_DOWN)


def cancel_frame(request_id: int) -> bytes:
    return request_frame(None, CancelRequest.method, CancelRequest(id=request_id))


def require_kind(call: Call[Any], *, is_stream: bool) -> None:
    """Refuse a stream that is sent as a call, which would wait for ever, and the reverse, which would drop the
    answer.
    """
    name = type(call).__name__
    if is_stream and not isinstance(call, Stream):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"{name} is not a stream.", "Send it with the client's `call`."
        )
    if not is_stream and isinstance(call, Stream):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"{name} is a stream.", "Send it with the client's `stream`."
        )


def client_timeout_s(call: Call[Any]) -> float | None:
    """Return how long a client waits for a request's answer, or None for no limit."""
    if isinstance(call, Hello):
        return HELLO_TIMEOUT_S
    if call.timeout_s is None:
        return None
    return call.timeout_s + DEADLINE_GRACE_S


def is_final(reply: Reply) -> bool:
    """Return whether a reply ends its request, and is not an item or progress."""
    return reply.method is None


def decode_answer(call: Call[Any], reply: Reply) -> Any:
    """Decode a result or a stream's item, or raise the daemon's error."""
    if reply.error:
        raise reply.error.as_error()
    if reply.params:
        return _decode(reply.params.item, answer_type(type(call)))
    if isinstance(call, Stream):
        return _decode(reply.result, Any)
    return _decode(reply.result, answer_type(type(call)))


def report_progress(reply: Reply, on_progress: OnProgress | None) -> None:
    if on_progress and reply.method == "progress" and reply.params:
        on_progress(reply.params.text)


def disconnected_error() -> HarnessError:
    """Make the error for a lost connection."""
    return HarnessError(
        ErrorCode.DISCONNECTED,
        "The connection to the daemon was lost. A change that was under way may or may not have been made.",
        "Look at the present state with `hctl ls`, then run the command again if need be.",
    )


def timeout_error(call: Call[Any]) -> HarnessError:
    code = ErrorCode.UNREACHABLE if isinstance(call, Hello) else ErrorCode.DEADLINE
    return HarnessError(code, f"The daemon did not answer `{call.method}`.", "Read its log: hctl daemon logs")


def _decode(data: bytes | msgspec.Raw, expected: Any) -> Any:
    try:
        return msgspec.json.decode(data, type=expected)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HarnessError(
            ErrorCode.UNSUPPORTED_PROTOCOL,
            f"The daemon's reply cannot be read: {error}.",
            "It may be of another version. Restart it: hctl daemon stop && hctl daemon start",
        ) from error
