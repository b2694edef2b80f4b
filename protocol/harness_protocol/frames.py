"""The JSON-RPC envelopes. Bodies stay raw until the method, and so their type, is known."""

import os
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from harness_protocol.errors import ErrorCode, HarnessError

RequestId = int | str

_RPC_NUMBERS: dict[str, int] = {
    ErrorCode.PARSE_ERROR: -32700,
    ErrorCode.INVALID_REQUEST: -32600,
    ErrorCode.METHOD_NOT_FOUND: -32601,
    ErrorCode.INVALID_PARAMS: -32602,
    ErrorCode.INTERNAL: -32603,
}
_APPLICATION_ERROR = -32000
_encoder = msgspec.json.Encoder(enc_hook=os.fspath)


class Request(Struct):
    """A frame from a client. Without an `id` it is a notification, and gets no answer."""

    jsonrpc: Literal["2.0"]
    method: str
    id: RequestId | None = None
    params: Raw = Raw(b"{}")


class Failure(Struct):
    """A JSON-RPC error. `data` holds at least `code` and `hint`."""

    code: int
    message: str
    data: dict[str, Any] = {}

    def as_error(self) -> HarnessError:
        """Convert this into the exception that a client raises."""
        error = HarnessError(
            self.data.get("code", ErrorCode.INTERNAL), self.message, self.data.get("hint", "")
        )
        error.details = {name: value for name, value in self.data.items() if name not in ("code", "hint")}
        return error


class Notice(Struct):
    """The params of an `item` or `progress` notification, which belongs to the request `id`."""

    id: RequestId | None = None
    item: Raw = Raw(b"null")
    text: str = ""


class Reply(Struct):
    """A frame from the daemon: a result, an error, or (with `method`) a notification."""

    id: RequestId | None = None
    result: Raw = Raw(b"null")
    error: Failure | None = None
    method: str | None = None
    params: Notice | None = None


def _frame(**members: object) -> bytes:
    return _encoder.encode({"jsonrpc": "2.0", **members}) + b"\n"


def request_frame(request_id: RequestId | None, method: str, params: object) -> bytes:
    """Encode a request. Without an id, it is a notification."""
    if request_id is None:
        return _frame(method=method, params=params)
    return _frame(id=request_id, method=method, params=params)


def result_frame(request_id: RequestId, result: object) -> bytes:
    return _frame(id=request_id, result=result)


def item_frame(request_id: RequestId, item: object) -> bytes:
    return _frame(method="item", params={"id": request_id, "item": item})


def progress_frame(request_id: RequestId, text: str) -> bytes:
    return _frame(method="progress", params={"id": request_id, "text": text})


def error_frame(request_id: RequestId | None, error: HarnessError) -> bytes:
    """Encode an error, with our own code and hint in its `data`."""
    # Messages quote paths, which need not be valid Unicode.
    message, hint = (text.encode(errors="replace").decode() for text in (error.message, error.hint))
    data = {"code": error.code, "hint": hint, **error.details}
    failure = Failure(_RPC_NUMBERS.get(error.code, _APPLICATION_ERROR), message, data)
    return _frame(id=request_id, error=failure)
