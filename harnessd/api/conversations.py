"""conversation.*, capture.* and context.last, and the spool that hooks fill while the daemon is away."""

import logging
import os
import shlex
from contextlib import suppress
from functools import partial, update_wrapper
from pathlib import Path

import anyio
import msgspec

from harness_protocol import capture_choices
from harness_protocol import conversations as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import locate
from harnessd.api.context import Context
from harnessd.documents import cycles
from harnessd.memory import conversations, injecting, threads
from harnessd.memory.conversations import CapturedEvent, Conversation
from harnessd.projects import capturing, project_records, tracker
from harnessd.projects.project_records import FolderRecord, Place
from harnessd.projects.quotas import SMALL_CHARS
from harnessd.registry import uses
from harnessd.runs.commands import attached
from harnessd.runs.services import Services
from harnessd.store.transaction import Transaction

# A hook stops listening after 1.3 s, and what it never got must not count as given.
_GUIDANCE_S = 1.1
_INLINE_CHARS = 20_000
_SPOOLED_AT_ONCE = 200
_log = logging.getLogger(__name__)


async def report(context: Context, call: wire.ReportEvent) -> wire.Guidance:
    services, memory_service = context.services, context.memory_service
    deadline = anyio.current_time() + _GUIDANCE_S
    if context.is_from_a_run:
        return wire.Guidance()
    agent = await services.interactive_agents.report_in(context.outlet.peer_pid, call.host)
    guidance = wire.Guidance(
        hold=await _open_cycle(services, agent) if call.event == "answer" and agent else None
    )
    if not capture_choices.is_captured(str(services.folders.state), context.location):
        return guidance
    place = await tracker.follow(services, context.location, register=True)
    memory_service.model.want()
    await drain_spool(services)
    prepare = partial(conversations.prepare, call, place)
    is_short = len(call.text) + len(call.output) <= _INLINE_CHARS
    captured = prepare() if is_short else await memory_service.interactive.run(prepare)
    prompt = captured.draft.text if captured.draft else ""
    captured = _within_quota(services, captured)

    def capture_event(db: Transaction) -> Conversation | None:
        return _record(db, captured)

    conversation = await services.store.write(capture_event, context.origin)
    with anyio.CancelScope(deadline=deadline):
        if conversation and call.event == "answer" and call.may_hold:
            guidance.hold = guidance.hold or await attached.hold(services, place, agent)
        elif conversation and call.event in ("start", "prompt"):
            packed = await injecting.compose(memory_service, place, conversation, prompt)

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


def _within_quota(services: Services, captured: CapturedEvent) -> CapturedEvent:
    """A hook can tell nobody of a refusal, so `status` does. Recall goes on."""
    try:
        services.memory_service.quotas.admit(
            captured.project_key, min(captured.draft.chars, SMALL_CHARS) if captured.draft else 0
        )
    except HarnessError:
        return captured._replace(draft=None)
    return captured


def _record(db: Transaction, captured: CapturedEvent) -> Conversation | None:
    conversation = conversations.record(db, captured)
    if conversation and captured.report.skill:
        uses.record(db, captured.report.skill, captured.project_key, conversation.thread)
    return conversation


async def drain_spool(services: Services) -> None:
    """A file goes only after its commit, and a report that comes twice is recorded once."""
    spool = services.folders.state / "spool"
    if not _waiting(spool):
        return

    def capture_spooled(db: Transaction, batch: list[CapturedEvent]) -> None:
        for captured in batch:
            _record(db, captured)

    async with services.locks.hold(spool):
        while paths := _waiting(spool)[:_SPOOLED_AT_ONCE]:
            batch = [captured for path in paths if (captured := await _read_spooled(services, path))]
            await services.store.write(update_wrapper(partial(capture_spooled, batch=batch), capture_spooled))
            for path in paths:
                path.unlink(missing_ok=True)


async def _read_spooled(services: Services, path: Path) -> CapturedEvent | None:
    """None if it cannot be read, or may not be kept."""
    try:
        fields = msgspec.json.decode(await anyio.Path(path).read_bytes(), type=dict[str, object])
        mark = fields.pop("mark", "")
        spooled = msgspec.convert(fields, wire.ReportEvent)
        marked = [folder for folder in services.memory_service.folders.all if mark and folder.mark == mark]
        if marked and not (await anyio.Path(spooled.cwd).is_dir() and locate(spooled.cwd).mark == mark):
            location = marked[0].location
            place = Place(marked[0].project, location.root, location.cwd)
        else:
            location = locate(spooled.cwd)
            place = await tracker.follow(services, location, register=True)
        if not capture_choices.is_captured(str(services.folders.state), location):
            return None
        return _within_quota(services, await anyio.to_thread.run_sync(conversations.prepare, spooled, place))
    except (HarnessError, msgspec.MsgspecError, OSError, ValueError) as error:
        if isinstance(error, HarnessError) and error.code in (ErrorCode.DISK_FULL, ErrorCode.BUSY):
            raise
        _log.warning("spooled_report_dropped", extra={"problem": str(error)})
        return None


def _waiting(spool: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return [spool / name for name in sorted(os.listdir(spool)) if name.endswith(".json")]
    return []


async def import_conversation(context: Context, call: wire.ImportConversation) -> wire.Taken:
    services = context.services
    if services.folders.holds(Path(call.cwd)):
        return wire.Taken(skipped="it is a run's own")
    if (former := await _former_owner(context, call)) is not None:
        location = former.location
    elif await anyio.Path(call.cwd).is_dir():
        location = context.location
    else:
        return wire.Taken(skipped="its folder is gone")
    if not capture_choices.is_captured(str(services.folders.state), location):
        return wire.Taken(skipped="capture is off for its project")
    project = former.project if former else (await tracker.follow(services, location, register=True)).project
    context.memory_service.disk.require_room("an import")
    context.memory_service.quotas.admit(project, sum(len(row.text) for row in call.rows))
    await drain_spool(services)
    drafts = await services.bulk.run(
        lambda: [conversations.draft_of(call, row, project) for row in call.rows]
    )

    def import_rows(db: Transaction) -> wire.Taken:
        return wire.Taken(added=conversations.take_rows(db, call, project, drafts))

    context.memory_service.model.want()
    return await services.store.write(import_rows, context.origin)


async def _former_owner(context: Context, call: wire.ImportConversation) -> FolderRecord | None:
    """The repository that the conversation was held in, if that has since moved or been replaced."""
    if (began := next((row.at for row in call.rows if row.at), None)) is None:
        return None
    root = context.location.root if await anyio.Path(call.cwd).is_dir() else ""
    key = await context.services.store.read(
        lambda db: project_records.former_owner(db, call.cwd, threads.utc(began), root)
    )
    return next(iter(context.memory_service.folders.of_project(key)), None) if key else None


async def stamps(context: Context, call: wire.ListStamps) -> wire.Stamps:
    rows = await context.services.store.read(lambda db: db.rows("SELECT origin, stamp FROM import_stamps"))
    return wire.Stamps(stamps=dict(map(tuple, rows)))


async def last(context: Context, call: wire.LastInjections) -> wire.Injections:
    project = context.place.project
    found = await context.services.store.read(
        lambda db: injecting.latest(db, project_records.find_id(db, project))
    )
    return wire.Injections(injections=found)


async def get_capture(context: Context, call: wire.GetCapture) -> wire.Capture:
    return _capture(context)


async def set_capture(context: Context, call: wire.SetCapture) -> wire.Capture:
    if call.by_default:
        await capturing.choose_default(context.services, is_on=call.on)
    else:
        folders = context.memory_service.folders.of_project(context.place.project)
        await capturing.choose(context.services, folders, is_on=call.on)
    return _capture(context)


def _capture(context: Context) -> wire.Capture:
    state = str(context.services.folders.state)
    choices = capture_choices.load(state)
    default = choices.pop(capture_choices.DEFAULT, None)
    return wire.Capture(
        is_on=capture_choices.is_captured(state, context.location),
        by_default=default.is_on if default else True,
        on=[path for path, choice in choices.items() if choice.is_on],
        off=[path for path, choice in choices.items() if not choice.is_on],
    )


HANDLERS = (report, import_conversation, stamps, last, get_capture, set_capture)
