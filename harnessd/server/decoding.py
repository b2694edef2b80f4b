"""Turns a frame into a typed call, or into the error that says why it is not one."""

import re
from typing import Any

import msgspec

from harness_protocol.calls import Call
from harness_protocol.daemon import Hello
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.frames import Request, RequestId
from harness_protocol.methods import METHODS
from harness_protocol.version import PROTOCOL, VERSION

_MAX_ID_CHARS = 256
_MAX_QUOTED_CHARS = 300
_ONE_OBJECT_A_LINE = 'Send one JSON object a line, such as {"jsonrpc":"2.0","id":1,"method":"ping"}.'
_OVER_LENGTH = re.compile(r"Expected `(\w+)` of length <= (\d+) - at `\$\.(.*)`")
_requests = msgspec.json.Decoder(Request)
_params: dict[str, msgspec.json.Decoder[Call[Any]]] = {
    name: msgspec.json.Decoder(declared) for name, declared in METHODS.items()
}


class _Identified(msgspec.Struct):
    """A request of which only the id is read."""

    id: RequestId | None = None


class _Versioned(msgspec.Struct):
    """A hello of which only the protocol version is read."""

    protocol: int = PROTOCOL


def decode_request(frame: bytes | None) -> Request:
    """Decode a frame's envelope. A frame of None stands for one that was too long."""
    if frame is None:
        raise HarnessError(ErrorCode.TOO_LARGE, "The line is over 16 MiB.", "Send less in one request.")
    try:
        request = _requests.decode(frame)
    except msgspec.ValidationError as error:
        raise HarnessError(
            ErrorCode.INVALID_REQUEST, f"Not a request: {_quoted(error)}.", _ONE_OBJECT_A_LINE
        ) from None
    except RecursionError:
        raise HarnessError(
            ErrorCode.PARSE_ERROR, "The JSON is nested too deeply.", _ONE_OBJECT_A_LINE
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HarnessError(
            ErrorCode.PARSE_ERROR, f"Not JSON: {_quoted(error)}.", _ONE_OBJECT_A_LINE
        ) from None
    if len(str(request.id)) > _MAX_ID_CHARS:
        raise HarnessError(ErrorCode.INVALID_REQUEST, "The id is over 256 characters.", "Use a shorter one.")
    return request


def salvage_id(frame: bytes | None) -> RequestId | None:
    """The id of a frame that is not a valid request, so that its sender can still match the error."""
    try:
        request_id = msgspec.json.decode(frame or b"", type=_Identified).id
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if len(str(request_id)) <= _MAX_ID_CHARS:
        return request_id
    return None


def decode_call(request: Request) -> Call[Any]:
    """Decode a request's params as its method declares them."""
    decoder = _params.get(request.method)
    if decoder is None:
        raise HarnessError(
            ErrorCode.METHOD_NOT_FOUND,
            f"harnessd {VERSION} has no method {request.method[:80]!r}.",
            "`hello` lists its methods. After an upgrade, restart it: hctl daemon stop && hctl daemon start",
        )
    # The length is compared first, so that large params are not copied.
    is_null = len(request.params) == 4 and bytes(request.params) == b"null"
    params = b"{}" if is_null else request.params
    try:
        if request.method == Hello.method:
            # First, since another protocol's hello may have other fields too.
            _require_protocol(msgspec.json.decode(params, type=_Versioned).protocol)
        return decoder.decode(params)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _explain_bad_params(request.method, error) from None


def _explain_bad_params(method: str, error: Exception) -> HarnessError:
    too_long = _OVER_LENGTH.fullmatch(str(error))
    if too_long:
        kind, limit, field = too_long.groups()
        message = f"`{field}` of {method} may have at most {int(limit):,}"
        if kind == "str":
            return HarnessError(ErrorCode.TOO_LARGE, f"{message} characters.", "Shorten it.")
        return HarnessError(ErrorCode.TOO_LARGE, f"{message} entries.", "Give fewer at once.")
    fix = "Correct that value."
    if "unknown field" in str(error):
        fix = "See the method reference. If the daemon is older than this client, restart it."
    return HarnessError(ErrorCode.INVALID_PARAMS, f"Bad params for {method}: {_quoted(error)}.", fix)


def _require_protocol(protocol: int) -> None:
    if protocol != PROTOCOL:
        raise HarnessError(
            ErrorCode.UNSUPPORTED_PROTOCOL,
            f"This daemon (harnessd {VERSION}) speaks protocol {PROTOCOL}, not {protocol}.",
            "Use a client of the daemon's version, or restart the daemon from the newer installation.",
            supported=[PROTOCOL],
        )


def _quoted(error: Exception) -> str:
    return str(error)[:_MAX_QUOTED_CHARS]
