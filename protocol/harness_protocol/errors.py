"""Stable error codes, and the one exception that carries them on both sides of the socket."""

from enum import StrEnum
from typing import Any


class ErrorCode(StrEnum):
    """What went wrong. A later daemon may send codes that are not listed here."""

    PARSE_ERROR = "PARSE_ERROR"
    INVALID_REQUEST = "INVALID_REQUEST"
    METHOD_NOT_FOUND = "METHOD_NOT_FOUND"
    INVALID_PARAMS = "INVALID_PARAMS"
    INVALID_CONFIG = "INVALID_CONFIG"
    HELLO_REQUIRED = "HELLO_REQUIRED"
    UNSUPPORTED_PROTOCOL = "UNSUPPORTED_PROTOCOL"
    NOT_FOUND = "NOT_FOUND"
    CONFLICT = "CONFLICT"
    FORBIDDEN = "FORBIDDEN"
    BUSY = "BUSY"
    DEADLINE = "DEADLINE"
    CANCELLED = "CANCELLED"
    SUPERSEDED = "SUPERSEDED"
    LAGGED = "LAGGED"
    TOO_LARGE = "TOO_LARGE"
    DISK_FULL = "DISK_FULL"
    OVER_QUOTA = "OVER_QUOTA"
    NO_CHECKS = "NO_CHECKS"
    STALE = "STALE"
    CHECKS_FAILED = "CHECKS_FAILED"
    BLOCKED = "BLOCKED"
    GIT_FAILED = "GIT_FAILED"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    INTERNAL = "INTERNAL"
    ALREADY_RUNNING = "ALREADY_RUNNING"
    UNUSABLE_STATE = "UNUSABLE_STATE"
    NOT_RUNNING = "NOT_RUNNING"
    UNREACHABLE = "UNREACHABLE"
    DISCONNECTED = "DISCONNECTED"


class HarnessError(Exception):
    """A refusal or failure, with a stable `code` and the user's next step in `hint`."""

    def __init__(self, code: str, message: str, hint: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details

    def as_json(self) -> dict[str, Any]:
        """Return the object that `hctl --json` prints under "error"."""
        return {"code": str(self.code), "message": self.message, "hint": self.hint, **self.details}
