"""What the adapters share in reading an agent's words."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harnessd.execution.environment import home_of
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import Failure, Turn

NEW_CONVERSATION = "[the earlier conversation cannot be resumed; starting a new one]"

_BUSY = (429, 503, 529)
_GATEWAY_FAILED = (408, 502, 504)
_UNREACHABLE = re.compile(
    r"ECONN(?:REFUSED|RESET|ABORTED)|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|E(?:NET|HOST)(?:UNREACH|DOWN)"
    r"|connection ?(?:error|refused|reset|closed|failed|timed out|lost)"
    r"|(?:unable to|cannot|could not|failed to) connect"
    r"|network (?:error|is unreachable|is down)|no route to host|could not resolve host|name or service not known"
    r"|failure in name resolution|nodename nor servname|getaddrinfo|dns error|fetch failed|socket hang up"
    r"|socket connection was closed|error sending request|stream disconnected|request timed out",
    re.IGNORECASE,
)
_MAX_SAID_CHARS = 1000


def program(turn: Turn) -> list[str]:
    return list(turn.definition.command or [turn.definition.host])


def folder_named_by(env: Mapping[str, str], variable: str, at_home: str) -> Path:
    named = env.get(variable, "")
    return Path(named) if os.path.isabs(named) else home_of(env) / at_home


def first_text(arguments: Mapping[str, Any], *names: str) -> str | None:
    return next((text for name in names if isinstance(text := arguments.get(name), str) and text), None)


def operation(action: Any, *subjects: str | None, folder: str | None = None) -> Operation:
    return Operation(action, tuple(dict.fromkeys(filter(None, subjects))), folder or ".")


def glob_operation(folder: str | None, pattern: str | None) -> Operation:
    """A pattern can lead out of its folder just as a path can."""
    is_plain = not re.search(r"\.\.|[{,][/~]", pattern := pattern or "")
    return operation("read", os.path.join((folder or ".") if is_plain else "..", pattern))


def increase(total: float, earlier: float) -> float:
    """Of a total over a whole conversation. One that has fallen was started afresh."""
    return total - earlier if total >= earlier else total


def api_failure(title: str, status: object, said: str, login: str, resets_at: float | None = None) -> Failure:
    """By the HTTP status of the model's API. `login` says how to log in."""
    said = said[:_MAX_SAID_CHARS]
    if status in (401, 402, 403):
        return Failure("auth", f"{title} is not logged in, or may not use its model: {said}", login)
    if status in _BUSY:
        return Failure("rate_limit", f"{title} is rate limited: {said}", resets_at=resets_at)
    if status in _GATEWAY_FAILED or (not status and is_unreachable(said)):
        return unreachable(title, said)
    return Failure(
        "outage", f"{title} cannot use its model: {said}", "Mend that, or wait for its API to recover."
    )


def is_unreachable(said: str) -> bool:
    """Whether an error's words say that no answer came over the network. A bad certificate will not pass by itself."""
    return bool(_UNREACHABLE.search(said)) and not re.search(r"(?i)certificate", said)


def unreachable(title: str, said: str) -> Failure:
    return Failure("network", f"{title} cannot reach its model: {said[:_MAX_SAID_CHARS]}")


def usage_limit(title: str, said: str, resets_at: float | None) -> Failure:
    return Failure(
        "usage_limit", f"{title} has reached its usage limit: {said[:_MAX_SAID_CHARS]}", "", resets_at
    )


def stopped(title: str, said: str, *, is_refusal: bool = False) -> Failure:
    if is_refusal:
        return Failure("refusal", f"{title} refused the task: {said[:_MAX_SAID_CHARS] or 'no reason given'}")
    return Failure("crash", f"{title} stopped: {said[:_MAX_SAID_CHARS] or 'no reason given'}")
