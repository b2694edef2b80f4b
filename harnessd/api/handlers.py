"""Joins each declared method to its handler, by the type of the handler's params."""

from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from harness_protocol.calls import Call
from harness_protocol.threads import AppendMessage
from harnessd.api import daemon, events, memories, projects, recall, runs, threads, upkeep
from harnessd.api.context import Context, Daemon
from harnessd.store.writer import Write

Handler = Callable[[Context, Any], Awaitable[object]]

HANDLERS: dict[type[Call[Any]], Handler] = {
    get_type_hints(handler)["call"]: handler
    for module in (daemon, events, memories, projects, recall, runs, threads, upkeep)
    for handler in module.HANDLERS
}

# These start a write with no task of their own, if they can. `on_done` is their last argument.
SHORTCUTS: dict[type[Call[Any]], Callable[[Daemon, Any, Callable[[Write], None]], bool]] = {
    AppendMessage: threads.append_at_once
}
