"""Handlers of conversation.*, capture.* and context.last, which hooks and `hctl thread import` call."""

from pathlib import Path

import anyio

from harness_protocol import conversations as wire
from harnessd.api.context import Context
from harnessd.documents import stop_hook
from harnessd.memory import conversations, injecting
from harnessd.memory.injecting import ContextInjector
from harnessd.memory.knowledge import KnowledgeSource
from harnessd.memory.recording import ConversationRecorder
from harnessd.projects import project_records
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.tracker import ProjectTracker
from harnessd.quality.distilling import Distiller
from harnessd.runs.commands import attach
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Reader

# A hook stops listening after 1.3 s, and what it never got must not count as given.
_GUIDANCE_S = 1.1


async def report(context: Context, call: wire.ReportEvent) -> wire.Guidance:
    """Record what a hook reports, and spend the time that is left on guidance for its agent."""
    daemon = context.daemon
    deadline = anyio.current_time() + _GUIDANCE_S
    guidance = wire.Guidance()
    if context.is_from_a_run:
        return guidance
    agent_pid = await daemon.interactive_agents.report_in(context.outlet.peer_pid, call.host)
    if call.event == "answer" and agent_pid:
        guidance.hold = await stop_hook.hold_for_open_cycle(daemon.store, agent_pid)
    is_from_an_agent = bool(agent_pid and daemon.interactive_agents.was_started_by_an_agent(agent_pid))
    # Such a conversation has no transcript, by which the hook could tell.
    if call.host == "codex" and agent_pid and daemon.interactive_agents.is_ephemeral(agent_pid):
        call.is_scripted = True
    recorded = await daemon.part(ConversationRecorder).report(
        call,
        context.location,
        context.origin,
        is_from_an_agent=is_from_an_agent,
        on_prompt=daemon.part(ContextInjector).expect,
    )
    if recorded is None:
        return guidance
    if call.event == "answer":
        await daemon.part(Distiller).note_answer(recorded.conversation)
    with anyio.CancelScope(deadline=deadline):
        if call.event == "answer" and call.may_hold and not guidance.hold:
            guidance.hold = await attach.hold(
                context.daemon.store, context.daemon.part(Worktrees), recorded.place.root, agent_pid
            )
        elif call.event in ("start", "prompt"):
            guidance.context = await daemon.part(ContextInjector).inject(
                recorded.place, recorded.conversation, recorded.text
            )
    return guidance


async def import_conversation(context: Context, call: wire.ImportConversation) -> wire.Taken:
    if context.daemon.folders.holds(Path(call.cwd)):
        return wire.Taken(skipped="it is a run's own")
    taken = await context.daemon.part(ConversationRecorder).import_conversation(call, context.origin)
    if any(row.is_scripted for row in call.rows):
        # A prompt that was typed may be scripted now, which changes nothing in the index.
        context.daemon.part(KnowledgeSource).rule_cache.clear()
    return taken


async def list_stamps(context: Context, call: wire.ListStamps) -> wire.Stamps:
    return wire.Stamps(stamps=await context.daemon.store.read(conversations.import_stamps))


async def last_injections(context: Context, call: wire.LastInjections) -> wire.Injections:
    """Show what hooks last added to a conversation in this project."""
    project_key = context.place.project

    def read_injections(db: Reader) -> list[wire.Injection]:
        return injecting.latest(db, project_records.find_id(db, project_key))

    # On the writer, where the record of the latest one may still be waiting.
    found = await context.daemon.store.write(read_injections)
    return wire.Injections(injections=found)


async def get_capture(context: Context, call: wire.GetCapture) -> wire.Capture:
    return await context.daemon.part(ProjectTracker).capture.describe(context.location)


async def set_capture(context: Context, call: wire.SetCapture) -> wire.Capture:
    """Turn capture on or off, by default or for all of this project's folders."""
    capture = context.daemon.part(ProjectTracker).capture
    if call.by_default:
        await capture.choose_default(is_on=call.on)
    else:
        await capture.choose(
            context.daemon.part(KnownFolders).of_project(context.place.project), is_on=call.on
        )
    return await capture.describe(context.location)


HANDLERS = (report, import_conversation, list_stamps, last_injections, get_capture, set_capture)
