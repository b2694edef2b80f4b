"""Joins each declared method to its handler, by the type of the handler's params."""

from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

import anyio

from harness_protocol.calls import Call
from harness_protocol.threads import AppendMessage
from harnessd.api import daemon, events, memories, policy, projects, recall, runs, threads, upkeep
from harnessd.api.context import Context, Daemon
from harnessd.runs import records
from harnessd.store.transaction import Transaction
from harnessd.store.writer import Write

Handler = Callable[[Context, Any], Awaitable[object]]


def _traced(handler: Handler) -> Handler:
    """A run's timeline shows its use of memory, though none of the text, which may have to be forgotten."""

    async def handle(context: Context, call: Call[Any]) -> object:
        services = context.services
        if (run_id := services.children.run_of(context.outlet.peer_pid)) is None:
            return await handler(context, call)
        started_at, status = services.clock.awake(), "failed"

        def record_memory_use(db: Transaction) -> None:
            duration_s = round(services.clock.awake() - started_at, 3)
            records.record_event(db, run_id, "memory.used", call.method, status=status, duration_s=duration_s)

        try:
            result, status = await handler(context, call), "done"
        finally:
            with anyio.CancelScope(shield=True):
                await services.store.write(record_memory_use)
        return result

    return handle


HANDLERS: dict[type[Call[Any]], Handler] = {
    get_type_hints(handler)["call"]: _traced(handler) if module in (memories, recall, threads) else handler
    for module in (daemon, events, memories, policy, projects, recall, runs, threads, upkeep)
    for handler in module.HANDLERS
}

# These start a write with no task of their own, if they can. `on_done` is their last argument.
SHORTCUTS: dict[type[Call[Any]], Callable[[Daemon, Any, Callable[[Write], None]], bool]] = {
    AppendMessage: threads.append_at_once
}
