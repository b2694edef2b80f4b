"""Handlers for the `doc.*` methods, on session documents."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio import to_thread

from harness_protocol import documents as wire
from harness_protocol.calls import Empty, StreamEnd
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Started
from harnessd.api.context import Context
from harnessd.api.run_starting import find_parents, started
from harnessd.documents import commands, cycles, item_runs, panes, watching
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.editors import Editor
from harnessd.documents.panes import TmuxOpener
from harnessd.documents.recording import RoundRecorder
from harnessd.documents.rounds import Rounds
from harnessd.documents.sending import DocumentSender
from harnessd.execution import processes
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.creation import NewRun, RunCreator, RunRequest
from harnessd.runs.commands.run import start_run
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow.contract import Choices


async def _resolve(path: str) -> Path:
    """Follow links, so that a document has one name however it is reached."""
    return Path(await to_thread.run_sync(os.path.realpath, path))


async def _rounds(context: Context, call: wire.OnDocument[Any] | wire.WatchDocument) -> Rounds:
    """Open the document that a call would change. Raises FORBIDDEN for a process of the daemon's own."""
    if context.is_from_a_run:
        message = "A process that the daemon has started may not change a session document."
        raise HarnessError(ErrorCode.FORBIDDEN, message, "Give your response as your final message.")
    daemon = context.daemon
    path = await _resolve(call.path)
    return Rounds(
        daemon.store,
        daemon.clock,
        daemon.git_runner,
        daemon.part(DocumentIO),
        daemon.part(RoundRecorder),
        path,
        call.env,
    )


async def new(context: Context, call: wire.NewDocument) -> wire.Created:
    rounds = await _rounds(context, call)
    return await context.once(
        call, wire.Created, lambda _: commands.create(rounds.document_io, rounds.path, call)
    )


# A cycle makes the next three safe to repeat, so they keep no copy of the document under a key.
async def preflight(context: Context, call: wire.RunPreflight) -> wire.Preflight:
    """Say what is new in a document, and open a cycle for its answer."""
    agent_pid = await to_thread.run_sync(
        context.daemon.interactive_agents.ancestor_of, context.outlet.peer_pid
    )
    rounds = await _rounds(context, call)
    result, _ = await rounds.preflight(agent_pid)
    return result


async def finalize(context: Context, call: wire.Finalize) -> wire.Outcome:
    """Merge an agent's response into a document, and commit it."""
    cycle_id = call.cycle and call.cycle.strip().lower()
    # Shielded, so that a client that goes away does not lose its response.
    with anyio.CancelScope(shield=True):
        rounds = await _rounds(context, call)
        outcome = await rounds.finalize(call.response, cycle_id)
    return outcome  # noqa: RET504


async def send(context: Context, call: wire.SendDocument) -> wire.Sent:
    rounds = await _rounds(context, call)
    return await context.daemon.part(DocumentSender).send(
        rounds, call.agent, call.model, context.outlet.progress
    )


async def undo(context: Context, call: wire.Undo) -> wire.Outcome:
    """Take the last response out of a document."""
    rounds = await _rounds(context, call)
    outcome = await context.once(call, wire.Outcome, rounds.undo)
    if outcome.state != "undoing":
        return outcome
    # This request was made before, and got at least as far as that. It must not undo a second response.
    async with rounds.document_io.lock(rounds.path):
        finished = await rounds.finish_interrupted()
    return finished or wire.Outcome(cycle=outcome.cycle, state="undone", commit=None, is_repeat=True)


async def check(context: Context, call: wire.CheckDocument) -> wire.Diagnosis:
    return await commands.check(context.daemon.part(DocumentIO), await _resolve(call.path))


async def watch(context: Context, call: wire.WatchDocument) -> StreamEnd:
    rounds = await _rounds(context, call)
    await watching.watch(context.daemon.part(DocumentSender), rounds, call, context.outlet.item)
    return StreamEnd()


async def change_item(context: Context, call: wire.ChangeItem) -> wire.BacklogItem:
    rounds = await _rounds(context, call)
    return await context.once(
        call,
        wire.BacklogItem,
        lambda _: commands.change_item(rounds.document_io, rounds.clock, rounds.path, call.action, call.item),
    )


async def run_item(context: Context, call: wire.RunItem) -> Started:
    """Start a run whose task is an item of a document's backlog."""
    path = await _resolve(call.path)

    async def action(commit: Commit) -> NewRun:
        task, item = await commands.task_of(context.daemon.part(DocumentIO), path, call.item)
        request = RunRequest(
            task,
            Choices(
                agent=call.agent, workflow=call.workflow, model=call.model, max_attempts=call.max_attempts
            ),
            call.env,
            call.detach,
            land=call.land,
            after=await find_parents(context, call.after),
            goes_first=call.next,
            on_creation=partial(item_runs.link, item=item),
        )
        return await start_run(
            context.daemon.part(RunCreator), commit, str(path.parent), request, None, include_dirty=False
        )

    return await started(context, await context.once(call, NewRun, action))


async def move(context: Context, call: wire.MoveComponent) -> wire.Moved:
    """Move a component's content to another document."""
    rounds = await _rounds(context, call)
    target = await _resolve(call.to)
    count = await context.once(
        call, int, lambda _: commands.move(rounds.document_io, rounds.path, call.component, target)
    )
    return wire.Moved(lines=count)


async def attach(context: Context, call: wire.AttachEditor) -> StreamEnd:
    """Stream requests to an editor for as long as it has a document open."""
    path = await _resolve(call.path)
    identity = await to_thread.run_sync(processes.identify, context.outlet.peer_pid)

    # So that a restarted daemon knows to wait for this editor.
    def note_editor(db: Transaction) -> None:
        cycles.update(db, path, "editor", msgspec.json.encode(identity).decode() if identity else None)

    editor = Editor(context.origin.provenance, context.outlet.item)
    with context.daemon.part(DocumentIO).editors.attached(path, editor):
        await context.daemon.store.write(note_editor)
        context.outlet.item(wire.BufferRequest(id=0, kind="attached"))
        await anyio.sleep_forever()
    return StreamEnd()


async def reply(context: Context, call: wire.ReplyFromEditor) -> Empty:
    """Take an editor's answer to a request that `attach` has streamed."""
    context.daemon.part(DocumentIO).editors.receive(call)
    return Empty()


async def route(context: Context, call: wire.RouteDocument) -> wire.Pane:
    """Ask the agent in a document's tmux pane to answer it."""
    tmux = await to_thread.run_sync(context.daemon.part(TmuxOpener).open, call.socket, call.env)

    async def action(_: Commit) -> wire.Pane:
        rounds = await _rounds(context, call)
        return await panes.route(rounds, context.daemon.part(Catalogs), tmux, call.agent, again=call.again)

    return await context.once(call, wire.Pane, action)


async def claim(context: Context, call: wire.ClaimPane) -> wire.Pane:
    """Bind a document to a tmux pane."""
    tmux = await to_thread.run_sync(context.daemon.part(TmuxOpener).open, call.socket, call.env)
    own_pane = call.env.get("TMUX_PANE")
    pane_id = own_pane
    if call.pane:
        pane_id = "%" + call.pane.strip().removeprefix("%")
    if await context.is_from_an_agent() and (pane_id != own_pane or call.force):
        raise HarnessError(
            ErrorCode.FORBIDDEN, "An agent can claim only its own pane, if that is free.", "Ask the user."
        )
    return await panes.claim(await _rounds(context, call), tmux, pane_id, force=call.force)


async def sync(context: Context, call: wire.SyncPanes) -> wire.Panes:
    """Show the tmux panes of some documents side by side."""
    tmux = await to_thread.run_sync(context.daemon.part(TmuxOpener).open, call.socket, call.env)
    columns = [await _resolve(path) for path in call.columns]
    return wire.Panes(panes=await panes.sync(context.daemon.part(DocumentIO), tmux, columns))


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
