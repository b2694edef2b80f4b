"""Joins each declared method to its handler, by the type of the handler's params."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_type_hints

import anyio

from harness_protocol.calls import Call, Write
from harness_protocol.conversations import ImportConversation
from harness_protocol.documents import CheckDocument, OnDocument, WatchDocument
from harness_protocol.errors import HarnessError
from harness_protocol.projects import ForgetProject
from harness_protocol.recall import BuildContext
from harness_protocol.repositories import locate
from harness_protocol.runs import StartRun
from harness_protocol.threads import AppendMessage
from harnessd.api import (
    attached,
    consumers,
    conversations,
    daemon,
    delivery,
    documents,
    events,
    memories,
    policy,
    projects,
    quality,
    recall,
    registry,
    runs,
    specs,
    threads,
    upkeep,
)
from harnessd.api.context import MCP, Context, Daemon
from harnessd.projects import tracker
from harnessd.runs.state import records
from harnessd.store import events as log
from harnessd.store import writer
from harnessd.store.transaction import Transaction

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


def _audited(handler: Handler) -> Handler:
    """Each write that a model asks for through MCP is an event of its project, whether or not it is refused."""

    async def handle(context: Context, call: Call[Any]) -> object:
        if context.origin.provenance != MCP or not isinstance(call, Write):
            return await handler(context, call)
        outcome, project = "interrupted", None

        def record_mcp_call(db: Transaction) -> None:
            facts = {"method": call.method, "outcome": outcome}
            log.append(
                db, log.Scope(None, project), "mcp.called", None, summary=f"{call.method}: {outcome}", **facts
            )

        with suppress(HarnessError):
            project = (await context.services.locate(getattr(call, "cwd", None) or "/")).project
        try:
            result = await handler(context, call)
            outcome = str(getattr(result, "id", "done"))
        except HarnessError as error:
            outcome = f"refused with {error.code}"
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await context.services.store.write(record_mcp_call, context.origin)
        return result

    return handle


def _located(handler: Handler) -> Handler:
    """Find the project of the folder that a request names, and follow whatever has happened to that folder."""

    async def handle(context: Context, call: Call[Any]) -> object:
        folder = getattr(call, "cwd", None)
        if isinstance(call, OnDocument | CheckDocument | WatchDocument):
            folder = os.path.dirname(call.path)
        if folder is None:
            return await handler(context, call)
        try:
            location = locate(folder)
        except HarnessError as error:
            return await handler(replace(context, located=error), call)
        place = await tracker.follow(context.services, location, register=_stores_something(call))
        return await handler(replace(context, located=(location, place)), call)

    return handle


def _stores_something(call: Call[Any]) -> bool:
    """Some register their folder themselves: an import once capture is on there, and a run unless it is dry."""
    if isinstance(call, ImportConversation | ForgetProject | StartRun) or getattr(call, "dry_run", False):
        return False
    return isinstance(call, Write) or (isinstance(call, BuildContext) and call.thread is not None)


_ON_MEMORY = (memories, recall, threads)

HANDLERS: dict[type[Call[Any]], Handler] = {
    get_type_hints(handler)["call"]: _located(_audited(_traced(handler) if module in _ON_MEMORY else handler))
    for module in (
        *_ON_MEMORY,
        attached,
        consumers,
        conversations,
        daemon,
        delivery,
        documents,
        events,
        policy,
        projects,
        quality,
        registry,
        runs,
        specs,
        upkeep,
    )
    for handler in module.HANDLERS
}

# These start a write with no task of their own, if they can. `on_done` is their last argument.
SHORTCUTS: dict[type[Call[Any]], Callable[[Daemon, Any, Callable[[writer.QueuedWrite], None]], bool]] = {
    AppendMessage: threads.append_at_once
}
