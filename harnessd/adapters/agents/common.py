"""What the adapters share in reading an agent's words."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harnessd.execution.agents import Failure, Turn
from harnessd.execution.cells import home_of
from harnessd.policy.acts import Operation

NEW_CONVERSATION = "[the earlier conversation cannot be resumed; starting a new one]"

_BUSY = (429, 503, 529)
_MAX_SAID_CHARS = 1000


def program(turn: Turn) -> list[str]:
    return list(turn.definition.command or [turn.definition.host])


def folder_named_by(env: Mapping[str, str], variable: str, at_home: str) -> Path:
    named = env.get(variable, "")
    return Path(named) if os.path.isabs(named) else home_of(env) / at_home


def first_text(arguments: Mapping[str, Any], *names: str) -> str | None:
    return next((text for name in names if isinstance(text := arguments.get(name), str) and text), None)


def on(action: Any, *subjects: str | None, folder: str | None = None) -> Operation:
    return Operation(action, tuple(dict.fromkeys(filter(None, subjects))), folder or ".")


def globbing(folder: str | None, pattern: str | None) -> Operation:
    """A pattern can lead out of its folder just as a path can."""
    is_plain = not re.search(r"\.\.|[{,][/~]", pattern := pattern or "")
    return on("read", os.path.join((folder or ".") if is_plain else "..", pattern))


def rise(total: float, earlier: float) -> float:
    """Of a total over a whole conversation. One that has fallen was started afresh."""
    return total - earlier if total >= earlier else total


def api_failure(title: str, status: object, said: str, login: str, resets_at: float | None = None) -> Failure:
    """By the HTTP status of the model's API. `login` says how to log in."""
    said = said[:_MAX_SAID_CHARS]
    if status in (401, 402, 403):
        return Failure("auth", f"{title} is not logged in, or may not use its model: {said}", login)
    if status in _BUSY:
        return Failure("rate_limit", f"{title} is rate limited: {said}", resets_at=resets_at)
    return Failure(
        "outage", f"{title} cannot use its model: {said}", "Mend that, or wait for its API to recover."
    )


def usage_limit(title: str, said: str, resets_at: float | None) -> Failure:
    return Failure(
        "usage_limit", f"{title} has reached its usage limit: {said[:_MAX_SAID_CHARS]}", "", resets_at
    )


def stopped(title: str, said: str, *, is_refusal: bool = False) -> Failure:
    if is_refusal:
        return Failure("refusal", f"{title} refused the task: {said[:_MAX_SAID_CHARS] or 'no reason given'}")
    return Failure("crash", f"{title} stopped: {said[:_MAX_SAID_CHARS] or 'no reason given'}")
