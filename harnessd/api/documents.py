"""doc.*."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import msgspec

from harness_protocol import documents as wire
from harness_protocol.calls import Empty, StreamEnd, Write
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Started
from harnessd.api.context import Context
from harnessd.api.runs import started
from harnessd.documents import commands, cycles, item_runs, panes, sending, watching
from harnessd.documents.editors import Editor
from harnessd.documents.rounds import Rounds
from harnessd.execution import processes
from harnessd.runs.commands.creation import NewRun, RunRequest
from harnessd.runs.commands.run import start_run
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow.contract import Choices

T = TypeVar("T")


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))


def _rounds(context: Context, call: wire.OnDocument[Any] | wire.WatchDocument) -> Rounds:
    if context.is_from_a_run:
        message = "A process that the daemon has started may not change a session document."
        raise HarnessError(ErrorCode.FORBIDDEN, message, "Give your response as your final message.")
    return Rounds(context.daemon.document_io, _real(call.path), call.env)


async def _once(
    context: Context, call: Write[Any], outcome: type[T], action: Callable[[], Awaitable[T]]
) -> T:
    return await context.once(call, outcome, lambda _: action())


async def new(context: Context, call: wire.NewDocument) -> wire.Created:
    rounds = _rounds(context, call)
    return await _once(
        context, call, wire.Created, lambda: commands.create(rounds.document_io, rounds.path, call)
    )


# A cycle makes these safe to repeat, so they keep no copy of the document under a key.
async def preflight(context: Context, call: wire.RunPreflight) -> wire.Preflight:
    agent_pid = context.daemon.interactive_agents.ancestor_of(context.outlet.peer_pid)
    return (await _rounds(context, call).preflight(agent_pid))[0]


async def finalize(context: Context, call: wire.Finalize) -> wire.Outcome:
    with anyio.CancelScope(shield=True):
        outcome = await _rounds(context, call).finalize(
            call.response, call.cycle and call.cycle.strip().lower()
        )
    return outcome  # noqa: RET504


async def send(context: Context, call: wire.SendDocument) -> wire.Sent:
    return await sending.send(_rounds(context, call), call.agent, call.model, context.outlet.progress)


async def undo(context: Context, call: wire.Undo) -> wire.Outcome:
    rounds = _rounds(context, call)
    outcome = await context.once(call, wire.Outcome, rounds.undo)
    if outcome.state != "undoing":
        return outcome
    # This request was made before, and got at least as far as that. It must not undo a second response.
    async with context.daemon.locks.hold(rounds.path):
        return await rounds.finish_interrupted() or wire.Outcome(
            cycle=outcome.cycle, state="undone", commit=None, is_repeat=True
        )


async def check(context: Context, call: wire.CheckDocument) -> wire.Diagnosis:
    return await commands.check(context.daemon.document_io, _real(call.path))


async def watch(context: Context, call: wire.WatchDocument) -> StreamEnd:
    await watching.watch(_rounds(context, call), call, context.outlet.item)
    return StreamEnd()


async def change_item(context: Context, call: wire.ChangeItem) -> wire.BacklogItem:
    rounds = _rounds(context, call)
    return await _once(
        context,
        call,
        wire.BacklogItem,
        lambda: commands.change_item(rounds.document_io, rounds.path, call.action, call.item),
    )


async def run_item(context: Context, call: wire.RunItem) -> Started:
    path = _real(call.path)

    async def action(commit: Commit) -> NewRun:
        task, item = await commands.task_of(context.daemon.document_io, path, call.item)
        request = RunRequest(
            task,
            Choices(agent=call.agent, workflow=call.workflow),
            call.env,
            call.detach,
            on_creation=partial(item_runs.link, item=item),
        )
        return await start_run(
            context.daemon.run_creator, commit, str(path.parent), request, None, include_dirty=False
        )

    return await started(context, await context.once(call, NewRun, action))


async def move(context: Context, call: wire.MoveComponent) -> wire.Moved:
    rounds = _rounds(context, call)
    return wire.Moved(
        lines=await _once(
            context,
            call,
            int,
            lambda: commands.move(rounds.document_io, rounds.path, call.component, _real(call.to)),
        )
    )


async def attach(context: Context, call: wire.AttachEditor) -> StreamEnd:
    path, identity = _real(call.path), processes.identify(context.outlet.peer_pid)

    def note_editor(db: Transaction) -> None:
        cycles.update(db, path, "editor", msgspec.json.encode(identity).decode() if identity else None)

    with context.daemon.document_io.editors.attached(
        path, Editor(context.origin.provenance, context.outlet.item)
    ):
        await context.daemon.store.write(note_editor)
        context.outlet.item(wire.BufferRequest(id=0, kind="attached"))
        await anyio.sleep_forever()
    return StreamEnd()


async def reply(context: Context, call: wire.ReplyFromEditor) -> Empty:
    context.daemon.document_io.editors.take(call)
    return Empty()


async def route(context: Context, call: wire.RouteDocument) -> wire.Pane:
    tmux = context.daemon.open_tmux(call.socket, call.env)
    return await _once(
        context,
        call,
        wire.Pane,
        lambda: panes.route(_rounds(context, call), tmux, call.agent, again=call.again),
    )


async def claim(context: Context, call: wire.ClaimPane) -> wire.Pane:
    tmux, own = context.daemon.open_tmux(call.socket, call.env), call.env.get("TMUX_PANE")
    wanted = f"%{call.pane.strip().removeprefix('%')}" if call.pane else own
    if await context.is_from_an_agent() and (wanted != own or call.force):
        raise HarnessError(
            ErrorCode.FORBIDDEN, "An agent can claim only its own pane, if that is free.", "Ask the user."
        )
    return await panes.claim(_rounds(context, call), tmux, wanted, force=call.force)


async def sync(context: Context, call: wire.SyncPanes) -> wire.Panes:
    tmux = context.daemon.open_tmux(call.socket, call.env)
    return wire.Panes(
        panes=await panes.sync(context.daemon.document_io, tmux, list(map(_real, call.columns)))
    )


HANDLERS = (
    new,
    preflight,
    finalize,
    send,
    undo,
    check,
    watch,
    change_item,
    run_item,
    move,
    attach,
    reply,
    route,
    claim,
    sync,
)
