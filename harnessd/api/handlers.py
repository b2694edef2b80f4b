"""Routes each request to its handler, through the steps that all requests share.

A handler is found by the type of its `call` parameter. Before it runs, `handle` checks who is asking, finds the
project of the request's folder, and arranges for the request to be audited. `start_batched` is the faster way for
floods of small writes. It takes only a request for which those steps would have nothing to do.
"""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, get_type_hints

import anyio
from anyio import to_thread

from harness_protocol.batches import StartBatch
from harness_protocol.calls import Call, Write
from harness_protocol.conversations import ImportConversation
from harness_protocol.documents import CheckDocument, OnDocument, WatchDocument
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import ForgetProject
from harness_protocol.recall import BuildContext
from harness_protocol.repositories import locate
from harness_protocol.runs import StartRun
from harness_protocol.threads import AppendMessage
from harnessd.api import (
    attached,
    batches,
    candidates,
    capsules,
    confinement,
    consumers,
    conversations,
    daemon,
    delivery,
    documents,
    events,
    learning,
    memories,
    merging,
    policy,
    projects,
    quality,
    recall,
    registry,
    run_reading,
    run_starting,
    run_steering,
    specs,
    symbols,
    threads,
    upkeep,
)
from harnessd.api.context import MCP, Context
from harnessd.api.daemon_parts import Daemon
from harnessd.api.requester import Requester
from harnessd.projects.tracker import ProjectTracker
from harnessd.runs.state import records
from harnessd.store import events as log
from harnessd.store.transaction import Transaction
from harnessd.store.writer import QueuedWrite

Handler = Callable[[Context, Any], Awaitable[object]]


async def handle(context: Context, call: Call[Any]) -> object:
    """Authorize a request, find its project, and run its handler."""
    if call.human_only and await context.is_from_an_agents_process():
        raise HarnessError(
            ErrorCode.FORBIDDEN,
            f"A process that belongs to a run, or to an agent, may not call {call.method}.",
            "This is for a person to do, from a terminal of their own.",
        )
    if context.requester.is_confined:
        context, call = await confinement.bind(context, call)
    else:
        context = await _with_project(context, call)
    handler = HANDLERS[type(call)]
    if _is_traced(context.requester, call):
        handler = partial(_trace, handler)
    if _is_audited(context.origin.provenance, call):
        handler = partial(_audit, handler)
    return await handler(context, call)


def start_batched(
    daemon: Daemon,
    requester: Requester,
    provenance: str,
    call: Call[Any],
    on_done: Callable[[QueuedWrite], None],
) -> bool:
    """Start a write that needs no task of its own. Return False if the request must go through `handle`."""
    start = _BATCHED.get(type(call))
    if start is None or call.human_only or requester.is_confined:
        return False
    if _is_traced(requester, call) or _is_audited(provenance, call):
        return False
    return start(daemon, call, on_done)


async def _with_project(context: Context, call: Call[Any]) -> Context:
    """Find the project of the folder that a request names, and follow whatever has happened to that folder."""
    folder = getattr(call, "cwd", None)
    if isinstance(call, OnDocument | CheckDocument | WatchDocument):
        folder = os.path.dirname(call.path)
    if folder is None:
        return context
    try:
        location = await to_thread.run_sync(locate, folder)
    except HarnessError as error:
        return replace(context, located=error)
    place = await context.daemon.part(ProjectTracker).follow(location, register=_registers_its_folder(call))
    return replace(context, located=(location, place))


def _registers_its_folder(call: Call[Any]) -> bool:
    """Whether a request stores something, so that its folder must have a project first."""
    # An import registers its folder itself once it knows that capture is on there, and a run once it is made.
    if isinstance(call, ImportConversation | ForgetProject | StartRun | StartBatch) or getattr(
        call, "dry_run", False
    ):
        return False
    return isinstance(call, Write) or (isinstance(call, BuildContext) and call.thread is not None)


def _is_traced(requester: Requester, call: Call[Any]) -> bool:
    """Whether a request is a run's use of memory."""
    return requester.run_id is not None and type(call) in _MEMORY_HANDLERS


async def _trace(handler: Handler, context: Context, call: Call[Any]) -> object:
    """Run a handler, and show that in the run's timeline, though none of the text, which may be forgotten later."""
    clock = context.daemon.clock
    run_id = context.requester.run_id
    assert run_id
    started_at = clock.awake()
    status = "failed"

    def record_memory_use(db: Transaction) -> None:
        duration_s = round(clock.awake() - started_at, 3)
        records.record_event(db, run_id, "memory.used", call.method, status=status, duration_s=duration_s)

    try:
        result = await handler(context, call)
        status = "done"
    finally:
        with anyio.CancelScope(shield=True):
            await context.daemon.store.write(record_memory_use)
    return result


def _is_audited(provenance: str, call: Call[Any]) -> bool:
    """Whether a request is a write that a model asks for through MCP."""
    return provenance == MCP and isinstance(call, Write)


async def _audit(handler: Handler, context: Context, call: Call[Any]) -> object:
    """Run a handler, and record that as an event of the project, whether or not the request is refused."""
    daemon = context.daemon
    outcome = "interrupted"
    git_dir = None

    def record_mcp_call(db: Transaction) -> None:
        summary = f"{call.method}: {outcome}"
        log.append(
            db,
            log.Scope(None, git_dir),
            "mcp.called",
            None,
            summary=summary,
            method=call.method,
            outcome=outcome,
        )

    with suppress(HarnessError):
        git = daemon.git_runner.at(getattr(call, "cwd", None) or "/")
        git_dir = (await daemon.interactive.run(git.locate)).git_dir
    try:
        result = await handler(context, call)
        outcome = str(getattr(result, "id", "done"))
    except HarnessError as error:
        outcome = f"refused with {error.code}"
        raise
    finally:
        with anyio.CancelScope(shield=True):
            await daemon.store.write(record_mcp_call, context.origin)
    return result


def _collect(*modules: ModuleType) -> dict[type[Call[Any]], Handler]:
    """Index the HANDLERS of these modules by the type of their `call` parameter."""
    return {get_type_hints(handler)["call"]: handler for module in modules for handler in module.HANDLERS}


_MEMORY_HANDLERS = _collect(learning, memories, recall, symbols, threads)
HANDLERS = _MEMORY_HANDLERS | _collect(
    attached,
    batches,
    consumers,
    candidates,
    capsules,
    conversations,
    daemon,
    delivery,
    documents,
    events,
    merging,
    policy,
    projects,
    quality,
    registry,
    run_reading,
    run_starting,
    run_steering,
    specs,
    upkeep,
)
# Each of these starts its write and returns True, or returns False if it needs a task after all.
_BATCHED: dict[type[Call[Any]], Callable[[Daemon, Any, Callable[[QueuedWrite], None]], bool]] = {
    AppendMessage: threads.start_batched_append
}
