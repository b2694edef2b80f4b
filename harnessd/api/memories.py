"""memory.*. What a key remembers is a memory's number, so that its text is kept in one place only."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from harness_protocol import memories as wire
from harness_protocol.calls import StreamEnd, Write
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import canonical_remote
from harnessd.api.context import MCP, Context
from harnessd.memory import anchors, erasure, exchange, memories, threads
from harnessd.memory.anchors import WorkTree
from harnessd.memory.memories import Statement
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.recognition import is_present
from harnessd.store.transaction import Reader, Transaction
from harnessd.upkeep import quotation_erasure

_MAX_LISTED_BYTES = 12 * 1024 * 1024


async def _change(
    context: Context, call: Write[Any], place: Place, write: Callable[[Transaction], int]
) -> wire.Memory:
    context.memory_service.model.want()
    number = await context.write_once(call, int, write)
    return await context.memory_service.look(lambda db: memories.describe(db, number, WorkTree(place.root)))


def _guard(context: Context) -> Callable[[], None]:
    is_from_an_agent = context.is_from_an_agent

    def require_person() -> None:
        if is_from_an_agent:
            message = "An agent may neither protect a memory nor change a protected one."
            raise HarnessError(
                ErrorCode.FORBIDDEN, message, "Save it as an ordinary memory, under another topic."
            )

    return require_person


async def _anchor(context: Context, place: Place, about: str | None) -> wire.Anchor | None:
    return (
        await context.memory_service.interactive.run(partial(anchors.make, place, about)) if about else None
    )


def _no_personal_anchor() -> HarnessError:
    message = "A personal memory is seen in every project, so it cannot be about one's code."
    return HarnessError(ErrorCode.INVALID_PARAMS, message, "Save it for the project, or without --about.")


async def _statement(context: Context, place: Place, call: wire.AddMemory | wire.PromoteMessage) -> Statement:
    if call.about and call.scope == "personal":
        raise _no_personal_anchor()
    anchor = await _anchor(context, place, call.about)
    return Statement(
        "add",
        call.text or "",
        call.scope,
        call.topic,
        anchor,
        call.protect,
        call.reason,
        unless_known=context.origin.provenance == MCP,
    )


async def add(context: Context, call: wire.AddMemory) -> wire.Memory:
    place, guard = context.place, _guard(context)
    statement = await _statement(context, place, call)

    def save_memory(db: Transaction) -> int:
        return memories.save(db, place.project, statement, guard)

    return await _change(context, call, place, save_memory)


async def promote(context: Context, call: wire.PromoteMessage) -> wire.Memory:
    place, guard = context.place, _guard(context)
    statement = await _statement(context, place, call)

    def promote_message(db: Transaction) -> int:
        thread = threads.require(db, project_records.find_id(db, place.project), call.thread)
        if (message := threads.message_at(db, thread, call.seq)) is None:
            hint = "See its messages with `hctl thread show`."
            raise HarnessError(ErrorCode.NOT_FOUND, f"{call.thread!r} has no message {call.seq}.", hint)
        if len(text := call.text or threads.spoken(message)) > wire.MAX_MEMORY_CHARS:
            problem = (
                f"A memory may have {wire.MAX_MEMORY_CHARS:,} characters, and that message has {len(text):,}."
            )
            raise HarnessError(ErrorCode.TOO_LARGE, problem, "Give its gist with --text.")
        promoted = statement._replace(
            action="promote", text=text, origin_thread=call.thread, origin_seq=call.seq
        )
        return memories.save(db, place.project, promoted, guard)

    return await _change(context, call, place, promote_message)


async def edit(context: Context, call: wire.EditMemory) -> wire.Memory:
    place, guard = context.place, _guard(context)
    changes: dict[str, object] = {} if call.text is None else {"text": call.text}
    if call.about is not None:
        changes["anchor"] = await _anchor(context, place, call.about)

    def edit_memory(db: Transaction) -> int:
        number = memories.find(db, place.project, call.id)
        revisions = memories.history(db, number)
        if revisions[-1].protected:
            guard()
        if call.about and memories.is_personal(db, number):
            raise _no_personal_anchor()
        if call.if_revision not in (None, len(revisions)):
            message = f"The memory is at revision {len(revisions)}, not {call.if_revision}."
            raise HarnessError(ErrorCode.CONFLICT, message, "Read it again, and then edit it.")
        memories.revise(db, number, "edit", call.reason, **changes)
        return number

    return await _change(context, call, place, edit_memory)


async def _set_protection(
    context: Context, call: wire.ProtectMemory | wire.ReleaseMemory, action: str
) -> wire.Memory:
    place = context.place

    def set_protection(db: Transaction) -> int:
        number = memories.find(db, place.project, call.id)
        memories.revise(db, number, action, call.reason, protected=action == "protect")
        return number

    return await _change(context, call, place, set_protection)


async def protect(context: Context, call: wire.ProtectMemory) -> wire.Memory:
    return await _set_protection(context, call, "protect")


async def release(context: Context, call: wire.ReleaseMemory) -> wire.Memory:
    return await _set_protection(context, call, "release")


async def get(context: Context, call: wire.GetMemory) -> wire.Memory:
    project, root, _ = context.place
    return await context.memory_service.look(
        lambda db: memories.describe(db, memories.find(db, project, call.id), WorkTree(root))
    )


async def ls(context: Context, call: wire.ListMemories) -> wire.Memories:
    project, root, _ = context.place

    def list_memories(db: Reader) -> wire.Memories:
        numbers = memories.newest_first(db, memories.owners(db, project, call.scope))
        tree, listed, size = WorkTree(root), [], 0
        for number in numbers[: call.limit]:
            listed.append(memories.describe(db, number, tree))
            if (size := size + len(listed[-1].text.encode()) + 1000) > _MAX_LISTED_BYTES:
                break
        return wire.Memories(memories=listed, omitted=len(numbers) - len(listed))

    return await context.memory_service.look(list_memories)


async def history(context: Context, call: wire.MemoryHistory) -> wire.History:
    project = context.place.project

    def read_history(db: Reader) -> wire.History:
        number = memories.find(db, project, call.id)
        return wire.History(id=memories.id_of(db, number), revisions=memories.history(db, number))

    return await context.memory_service.store.read(read_history)


async def forget(context: Context, call: wire.ForgetMemory) -> wire.ForgottenMemory:
    project = context.place.project

    def forget_memory(db: Transaction) -> wire.ForgottenMemory:
        number = memories.find(db, project, call.id)
        owner = db.value("SELECT project FROM memories WHERE number = ?", number)
        erasure.request_for_backups(db, erasure.Forgotten(owner, memory=memories.id_of(db, number)))
        return memories.forget(db, number)

    def texts(db: Reader) -> list[str]:
        # The write reports one that is unknown, unless its key shows that it was forgotten just now.
        with suppress(HarnessError):
            return [revision.text for revision in memories.history(db, memories.find(db, project, call.id))]
        return []

    await quotation_erasure.erase(context.services, await context.memory_service.store.read(texts))
    forgotten = await context.write_once(call, wire.ForgottenMemory, forget_memory)
    await erasure.finish(context.memory_service)
    return forgotten


def _remote(context: Context, key: str) -> str | None:
    """That of `origin`, or else of the first remote, as git expands it on this machine. Blocks."""
    for folder in context.memory_service.folders.of_project(key):
        if not is_present(folder):
            continue
        git = context.services.git(folder.path).at(Path(folder.path))
        names = (git.maybe("remote") or "").split()
        if url := names and git.maybe("remote", "get-url", "--", "origin" if "origin" in names else names[0]):
            return canonical_remote(url)
    return next(
        (folder.remote for folder in context.memory_service.folders.of_project(key) if folder.remote), None
    )


async def export(context: Context, call: wire.ExportMemories) -> StreamEnd:
    memory_service, outlet = context.memory_service, context.outlet
    wanted = call.cwd and (project_records.PERSONAL, context.place.project)
    for owner, key in (await memory_service.store.read(project_records.keys_by_id)).items():
        if wanted and key not in wanted:
            continue
        path = memory_service.folders.path_of(key)
        numbers = await memory_service.store.read(
            partial(memories.newest_first, visible=memories.Owners(owner, 0))
        )
        remote = await memory_service.interactive.run(partial(_remote, context, key)) if numbers else None
        for number in sorted(numbers):
            if memory := await memory_service.store.read(
                partial(exchange.portable, number=number, project_path=path, remote=remote)
            ):
                outlet.item(memory)
                await outlet.drained()
    return StreamEnd()


async def import_(context: Context, call: wire.ImportMemories) -> wire.Imported:
    context.memory_service.disk.require_room("an import")
    here = context.place.project

    def homes() -> list[exchange.ImportTarget]:
        """This project goes first. One whose folders are all gone is no home for what is imported."""
        folders = sorted(context.memory_service.folders.all, key=lambda folder: folder.project != here)
        return [
            exchange.ImportTarget(folder.project, folder.path, _remote(context, folder.project))
            for folder in folders
            if is_present(folder)
        ]

    found = await context.memory_service.interactive.run(homes)
    return await context.write_once(
        call, wire.Imported, partial(exchange.merge, call=call, here=here, homes=found)
    )


HANDLERS = (add, promote, edit, protect, release, get, ls, history, forget, export, import_)
