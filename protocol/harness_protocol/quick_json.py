"""Reads and writes JSON as `json` does, without importing it, which would take a tenth of a hook's own time.

It calls the C functions that `json` itself calls. They are private, so whatever they fail at is left to `json`.
"""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Defaults:
    """The settings of a `json.JSONDecoder`, as the scanner reads them."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def loads(data: str | bytes) -> "Any":
    """Parse a document. Raises ValueError if it is not JSON."""
    try:
        text = data if isinstance(data, str) else data.decode()
        value, end = _json.make_scanner(_Defaults)(text, 0)  # type: ignore[arg-type]
        if not text[end:].strip(" \t\r\n"):
            return value
    except Exception:
        pass
    import json

    return json.loads(data)


def dumps(value: object, *, ensure_ascii: bool = True) -> str:
    """Write a value on one line."""
    quote = _json.encode_basestring_ascii if ensure_ascii else _json.encode_basestring
    try:
        encode = _json.make_encoder({}, None, quote, None, ": ", ", ", False, False, True)  # type: ignore[arg-type]
        return "".join(encode(value, 0))
    except Exception:
        import json

        return json.dumps(value, ensure_ascii=ensure_ascii)
