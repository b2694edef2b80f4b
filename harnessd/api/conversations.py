"""conversation.*, capture.* and context.last, and the spool that hooks fill while the daemon is away."""

import logging
import os
import shlex
from contextlib import suppress
from functools import partial, update_wrapper
from pathlib import Path

import anyio
import msgspec

from harness_protocol import capture
from harness_protocol import conversations as wire
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import Place, locate
from harnessd.api.context import Context
from harnessd.context import conversations, injecting, projects
from harnessd.context.conversations import Captured, Conversation
from harnessd.context.quotas import SMALL_CHARS
from harnessd.documents import cycles
from harnessd.registry import uses
from harnessd.runs import attached
from harnessd.runs.services import Services
from harnessd.store.transaction import Transaction

# A hook stops listening after 1.3 s, and what it never got must not count as given.
_GUIDANCE_S = 1.1
_INLINE_CHARS = 20_000
_SPOOLED_AT_ONCE = 200
_log = logging.getLogger(__name__)


async def report(context: Context, call: wire.ReportEvent) -> wire.Guidance:
    services, library, place = context.services, context.library, locate(call.cwd)
    deadline = anyio.current_time() + _GUIDANCE_S
    if context.is_from_a_run:
        return wire.Guidance()
    agent = await services.interactive_agents.report_in(context.outlet.peer_pid, call.host)
    guidance = wire.Guidance(
        hold=await _open_cycle(services, agent) if call.event == "answer" and agent else None
    )
    if not capture.is_captured(str(services.folders.state), place.project):
        return guidance
    library.model.want()
    await drain_spool(services)
    prepare = partial(conversations.prepare, call, place)
    is_short = len(call.text) + len(call.output) <= _INLINE_CHARS
    captured = prepare() if is_short else await library.interactive.run(prepare)
    prompt = captured.draft.text if captured.draft else ""
    captured = _within_quota(services, captured)

    def capture_event(db: Transaction) -> Conversation | None:
        return _record(db, captured)

    conversation = await services.store.write(capture_event, context.origin)
    with anyio.CancelScope(deadline=deadline):
        if conversation and call.event == "answer" and call.may_hold:
            guidance.hold = guidance.hold or await attached.hold(services, place, agent)
        elif conversation and call.event in ("start", "prompt"):
            packed = await injecting.compose(library, place, conversation, prompt)

            def remember_injection(db: Transaction) -> None:
                injecting.remember(db, conversation, packed)

            await anyio.lowlevel.checkpoint_if_cancelled()
            if packed.text or conversation.owed:
                with anyio.CancelScope(shield=True):
                    await services.store.write(remember_injection)
            guidance.context = packed.text
    return guidance


async def _open_cycle(services: Services, agent_pid: int) -> str | None:
    """Why an agent that has run a document's preflight should not stop yet."""
    if (left := await services.store.read(lambda db: cycles.left_open(db, agent_pid))) is None:
        return None

    def count_hold(db: Transaction) -> None:
        db.execute("UPDATE cycles SET holds = holds + 1 WHERE id = ?", left[0])

    await services.store.write(count_hold)
    path = shlex.quote(left[1])
    advice = f"Pipe your response to `hctl doc finalize {path}`; `hctl doc check {path}` says what is wrong."
    return (
        f"<harness-context>\nThe user has not got your answer in their document. {advice}\n</harness-context>"
    )


def _within_quota(services: Services, captured: Captured) -> Captured:
    """A hook can tell nobody of a refusal, so `status` does. Recall goes on."""
    try:
        services.library.quotas.admit(
            captured.project_path, min(captured.draft.chars, SMALL_CHARS) if captured.draft else 0
        )
    except HarnessError:
        return captured._replace(draft=None)
    return captured


def _record(db: Transaction, captured: Captured) -> Conversation | None:
    conversation = conversations.record(db, captured)
    if conversation and captured.report.skill:
        uses.record(db, captured.report.skill, captured.project_path, conversation.thread)
    return conversation


async def drain_spool(services: Services) -> None:
    """A file goes only after its commit, and a report that comes twice is recorded once."""
    spool = services.folders.state / "spool"
    if not _waiting(spool):
        return

    def read(paths: list[Path]) -> list[Captured]:
        batch = []
        for path in paths:
            try:
                spooled = msgspec.json.decode(path.read_bytes(), type=wire.ReportEvent)
                if capture.is_captured(str(services.folders.state), (place := locate(spooled.cwd)).project):
                    batch.append(_within_quota(services, conversations.prepare(spooled, place)))
            except (HarnessError, msgspec.DecodeError, OSError, ValueError) as error:
                _log.warning("spooled_report_dropped", extra={"problem": str(error)})
        return batch

    def capture_spooled(db: Transaction, batch: list[Captured]) -> None:
        for captured in batch:
            _record(db, captured)

    async with services.locks.hold(spool):
        while paths := _waiting(spool)[:_SPOOLED_AT_ONCE]:
            batch = await anyio.to_thread.run_sync(read, paths)
            await services.store.write(update_wrapper(partial(capture_spooled, batch=batch), capture_spooled))
            for path in paths:
                path.unlink(missing_ok=True)


def _waiting(spool: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return [spool / name for name in sorted(os.listdir(spool)) if name.endswith(".json")]
    return []


async def import_conversation(context: Context, call: wire.ImportConversation) -> wire.Taken:
    services = context.services
    if services.folders.holds(Path(call.cwd)):
        return wire.Taken(skipped="it is a run's own")
    if not await anyio.Path(call.cwd).is_dir():
        return wire.Taken(skipped="its folder is gone")
    place = locate(call.cwd)
    if not capture.is_captured(str(services.folders.state), place.project):
        return wire.Taken(skipped="capture is off for its project")
    context.library.disk.require_room("an import")
    context.library.quotas.admit(place.project, sum(len(row.text) for row in call.rows))
    await drain_spool(services)
    drafts = await services.bulk.run(
        lambda: [conversations.draft_of(call, row, place.project) for row in call.rows]
    )

    def import_rows(db: Transaction) -> wire.Taken:
        return wire.Taken(added=conversations.take_rows(db, call, place.project, drafts))

    context.library.model.want()
    return await services.store.write(import_rows, context.origin)


async def stamps(context: Context, call: wire.ListStamps) -> wire.Stamps:
    rows = await context.services.store.read(lambda db: db.rows("SELECT origin, stamp FROM import_stamps"))
    return wire.Stamps(stamps=dict(map(tuple, rows)))


async def last(context: Context, call: wire.LastInjections) -> wire.Injections:
    project = locate(call.cwd).project
    found = await context.services.store.read(lambda db: injecting.latest(db, projects.find(db, project)))
    return wire.Injections(injections=found)


async def get_capture(context: Context, call: wire.GetCapture) -> wire.Capture:
    return _capture(context, locate(call.cwd))


async def set_capture(context: Context, call: wire.SetCapture) -> wire.Capture:
    """In a file, since a hook must know it while the daemon is away."""
    state, place = str(context.services.folders.state), locate(call.cwd)

    def switch_capture(db: Transaction) -> None:
        conversations.note_switch(db, place.project, is_on=call.on)

    async with context.services.locks.hold(path := Path(capture.choices_file(state))):
        chosen = capture.choices(state) | {"" if call.by_default else place.project: call.on}
        if not call.by_default:
            await context.services.store.write(switch_capture)
        await anyio.to_thread.run_sync(context.services.folders.write, path, chosen)
    return _capture(context, place)


def _capture(context: Context, place: Place) -> wire.Capture:
    chosen = capture.choices(state := str(context.services.folders.state))
    by_default = chosen.pop("", True)
    on, off = ([path for path, is_on in chosen.items() if is_on == wanted] for wanted in (True, False))
    return wire.Capture(
        is_on=capture.is_captured(state, place.project), by_default=by_default, on=on, off=off
    )


HANDLERS = (report, import_conversation, stamps, last, get_capture, set_capture)
