"""Handlers of memory.*.

An idempotency key remembers a memory's number, and not the answer, so that the text is kept in one place only.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from harness_protocol import memories as wire
from harness_protocol.calls import StreamEnd, Write
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.api import learning
from harnessd.api.context import MCP, Context
from harnessd.memory import (
    anchors,
    conflicts,
    erasure,
    exchange,
    host_import,
    memories,
    named_code,
    path_globs,
    threads,
)
from harnessd.memory.anchors import WorkTree
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.memories import NewMemory
from harnessd.projects import project_records
from harnessd.projects.project_records import KnownFolders, Place
from harnessd.store.transaction import Reader, Transaction
from harnessd.upkeep.quotation_erasure import QuotationEraser
from harnessd.workspace import host_files

_MAX_LISTED_BYTES = 10 * 1024 * 1024
# What a listed memory takes beside its text, at most.
_ENVELOPE_BYTES = 1000


async def add(context: Context, call: wire.AddMemory) -> wire.Memory:
    """Save a memory, or revise the one that has its topic."""
    project_key = context.place.project
    require_person = await _make_person_check(context)
    statement = await _make_statement(context, call)

    def save_memory(db: Transaction) -> int:
        return memories.save(db, project_key, statement, require_person)

    return await _change(context, call, save_memory)


async def promote(context: Context, call: wire.PromoteMessage) -> wire.Memory:
    """Save a message of a thread, or the given gist of it, as a memory."""
    project_key = context.place.project
    require_person = await _make_person_check(context)
    statement = await _make_statement(context, call)

    def promote_message(db: Transaction) -> int:
        thread = threads.require(db, project_records.find_id(db, project_key), call.thread)
        message = threads.message_at(db, thread, call.seq)
        if message is None:
            hint = "See its messages with `hctl thread show`."
            raise HarnessError(ErrorCode.NOT_FOUND, f"{call.thread!r} has no message {call.seq}.", hint)
        text = call.text or threads.spoken(message)
        if len(text) > wire.MAX_MEMORY_CHARS:
            problem = (
                f"A memory may have {wire.MAX_MEMORY_CHARS:,} characters, and that message has {len(text):,}."
            )
            raise HarnessError(ErrorCode.TOO_LARGE, problem, "Give its gist with --text.")
        promoted = statement._replace(
            action="promote", text=text, origin_thread=call.thread, origin_seq=call.seq
        )
        return memories.save(db, project_key, promoted, require_person)

    return await _change(context, call, promote_message)


async def edit(context: Context, call: wire.EditMemory) -> wire.Memory:
    """Give a memory another text, anchor, paths or expiry."""
    project_key = context.place.project
    require_person = await _make_person_check(context)
    changes: dict[str, object] = {}
    if call.text is not None:
        changes["text"] = call.text
    if call.about is not None:
        changes["anchor"] = await _make_anchor(context, call.about)
    elif call.text and await context.is_from_an_agent():
        changes |= await context.read_with_files(partial(_follow_new_text, place=context.place, call=call))
    paths = None
    if call.paths is not None:
        is_personal = await context.daemon.store.read(
            lambda db: memories.is_personal(db, memories.find(db, project_key, call.id))
        )
        paths = await _check_paths(context, call.paths, is_personal=is_personal)

    def edit_memory(db: Transaction) -> int:
        number = memories.find(db, project_key, call.id)
        revisions = memories.history(db, number)
        if revisions[-1].protected:
            require_person()
        if call.about and memories.is_personal(db, number):
            raise _no_personal_anchor()
        if call.if_revision not in (None, len(revisions)):
            message = f"The memory is at revision {len(revisions)}, not {call.if_revision}."
            raise HarnessError(ErrorCode.CONFLICT, message, "Read it again, and then edit it.")
        memories.revise(
            db, number, "edit", call.reason, **changes, **memories.limits_from(db, paths, call.expires)
        )
        return number

    return await _change(context, call, edit_memory)


async def protect(context: Context, call: wire.ProtectMemory) -> wire.Memory:
    return await _set_protection(context, call, "protect")


async def release(context: Context, call: wire.ReleaseMemory) -> wire.Memory:
    return await _set_protection(context, call, "release")


async def get(context: Context, call: wire.GetMemory) -> wire.Memory:
    place = context.place
    return await context.read_with_files(
        lambda db: memories.describe(db, memories.find(db, place.project, call.id), WorkTree(place.root))
    )


async def ls(context: Context, call: wire.ListMemories) -> wire.Memories:
    """List memories, newest first, as many as the limit and one frame allow."""
    place = context.place

    def list_memories(db: Reader) -> wire.Memories:
        numbers = memories.newest_first(db, memories.owners(db, place.project, call.scope))
        tree = WorkTree(place.root)
        listed = []
        size_bytes = 0
        for number in numbers[: call.limit]:
            listed.append(memories.describe(db, number, tree))
            size_bytes += len(listed[-1].text.encode()) + _ENVELOPE_BYTES
            if size_bytes > _MAX_LISTED_BYTES:
                break
        knowledge = learning.open_knowledge(context, db)
        return wire.Memories(
            memories=listed,
            omitted=len(numbers) - len(listed),
            rules=[] if call.scope == "personal" else learning.describe_rules(knowledge),
            conflicts=learning.describe_conflicts(conflicts.find(knowledge, listed)),
        )

    return await context.read_with_files(list_memories)


async def history(context: Context, call: wire.MemoryHistory) -> wire.History:
    """List a memory's revisions, oldest first."""
    project_key = context.place.project

    def read_history(db: Reader) -> wire.History:
        number = memories.find(db, project_key, call.id)
        return wire.History(id=memories.id_of(db, number), revisions=memories.history(db, number))

    return await context.daemon.store.read(read_history)


async def forget(context: Context, call: wire.ForgetMemory) -> wire.ForgottenMemory:
    """Delete a memory, and return once its quotations, its index entries and its backups are erased too."""
    dropped = await learning.drop_if_a_rule(context, call)
    if dropped:
        return dropped
    daemon = context.daemon
    project_key = context.place.project

    def read_texts(db: Reader) -> list[str]:
        # The write reports one that is unknown, unless its key shows that it was forgotten just now.
        with suppress(HarnessError):
            return [
                revision.text for revision in memories.history(db, memories.find(db, project_key, call.id))
            ]
        return []

    def forget_memory(db: Transaction) -> wire.ForgottenMemory:
        number = memories.find(db, project_key, call.id)
        forgotten = erasure.Forgotten(memories.owner_of(db, number), memory=memories.id_of(db, number))
        erasure.request_for_backups(db, forgotten)
        return memories.forget(db, number)

    await daemon.part(QuotationEraser).erase(await daemon.store.read(read_texts))
    forgotten = await context.write_once(call, wire.ForgottenMemory, forget_memory)
    await daemon.part(IndexEraser).finish()
    return forgotten


async def export(context: Context, call: wire.ExportMemories) -> StreamEnd:
    """Stream the memories of this project and the personal ones or, without a folder, those of all projects."""
    daemon = context.daemon
    owners = await daemon.store.read(project_records.keys_by_id)
    if call.cwd:
        wanted = (project_records.PERSONAL, context.place.project)
        owners = {owner: key for owner, key in owners.items() if key in wanted}
    for owner, key in owners.items():
        numbers = await daemon.store.read(partial(memories.newest_first, visible=memories.Owners(owner, 0)))
        if not numbers:
            continue
        path = daemon.part(KnownFolders).path_of(key)
        folders = daemon.part(KnownFolders).of_project(key)
        remote = await daemon.interactive.run(partial(exchange.find_remote, daemon.git_runner, folders))
        for number in sorted(numbers):
            memory = await daemon.store.read(
                partial(exchange.portable, number=number, project_path=path, remote=remote)
            )
            if memory:
                context.outlet.item(memory)
                await context.outlet.drained()
    return StreamEnd()


async def import_(context: Context, call: wire.ImportMemories) -> wire.Imported:
    """Merge exported memories into the projects that they belong to."""
    daemon = context.daemon
    daemon.disk.require_room("an import")
    here = context.place.project
    targets = await daemon.interactive.run(
        partial(exchange.list_targets, daemon.git_runner, daemon.part(KnownFolders), here)
    )
    return await context.write_once(
        call, wire.Imported, partial(exchange.merge, call=call, here=here, targets=targets)
    )


async def import_from_hosts(context: Context, call: wire.ImportFromHosts) -> wire.ImportedFromHosts:
    daemon = context.daemon
    daemon.disk.require_room("an import")
    project_key = context.place.project
    git = daemon.git_runner.at(context.place.root, call.env)
    found = await daemon.bulk.run(partial(host_files.find, context.location, call.env, git))
    notes = await daemon.bulk.run(partial(host_import.collect_notes, found.files))

    def follow_host_files(db: Transaction) -> wire.ImportedFromHosts:
        return host_import.follow(db, project_key, notes, found.unread)

    daemon.part(EmbeddingModel).start_loading()
    return await context.write_once(call, wire.ImportedFromHosts, follow_host_files)


async def _change(context: Context, call: Write[Any], write: Callable[[Transaction], int]) -> wire.Memory:
    """Make a write that returns a memory's number, and describe that memory."""
    root = context.place.root
    context.daemon.part(EmbeddingModel).start_loading()
    number = await context.write_once(call, int, write)
    return await context.read_with_files(lambda db: memories.describe(db, number, WorkTree(root)))


async def _set_protection(
    context: Context, call: wire.ProtectMemory | wire.ReleaseMemory, action: str
) -> wire.Memory:
    project_key = context.place.project

    def set_protection(db: Transaction) -> int:
        number = memories.find(db, project_key, call.id)
        memories.revise(db, number, action, call.reason, protected=action == "protect")
        return number

    return await _change(context, call, set_protection)


async def _make_person_check(context: Context) -> Callable[[], None]:
    """Make the check that a write calls once it finds that it would touch a protected memory."""
    is_from_an_agent = await context.is_from_an_agent()

    def require_person() -> None:
        if is_from_an_agent:
            message = "An agent may neither protect a memory nor change a protected one."
            raise HarnessError(
                ErrorCode.FORBIDDEN, message, "Save it as an ordinary memory, under another topic."
            )

    return require_person


async def _make_statement(context: Context, call: wire.AddMemory | wire.PromoteMessage) -> NewMemory:
    if call.about and call.scope == "personal":
        raise _no_personal_anchor()
    anchor = await _make_anchor(context, call.about)
    if not anchor and call.text and call.scope == "project" and await context.is_from_an_agent():
        anchor = await context.daemon.interactive.run(
            partial(named_code.find_anchor, context.place, call.text)
        )
    return NewMemory(
        action="add",
        text=call.text or "",
        scope=call.scope,
        topic=call.topic,
        anchor=anchor,
        protect=call.protect,
        reason=call.reason,
        unless_known=context.origin.provenance == MCP,
        paths=await _check_paths(context, call.paths, is_personal=call.scope == "personal"),
        expires=call.expires,
    )


def _follow_new_text(db: Reader, place: Place, call: wire.EditMemory) -> dict[str, object]:
    """Return the change of anchor that goes with an agent's new text. One that was chosen stays while it holds."""
    number = memories.find(db, place.project, call.id)
    if memories.is_personal(db, number):
        return {}
    present = memories.latest(db, number).anchor
    found = named_code.find_anchor(place, call.text or "")
    if present is None or present.is_automatic:
        return {"anchor": found}
    if found and WorkTree(place.root).check_anchor(present).stale_reason:
        return {"anchor": found}
    return {}


async def _check_paths(context: Context, written: list[str] | None, *, is_personal: bool) -> list[str] | None:
    if not written:
        return written
    place = None if is_personal else context.place
    return await context.daemon.interactive.run(partial(path_globs.from_root, written, place))


async def _make_anchor(context: Context, about: str | None) -> wire.Anchor | None:
    if not about:
        return None
    return await context.daemon.interactive.run(partial(anchors.make, context.place, about))


def _no_personal_anchor() -> HarnessError:
    message = "A personal memory is seen in every project, so it cannot be about one's code."
    return HarnessError(ErrorCode.INVALID_PARAMS, message, "Save it for the project, or without --about.")


HANDLERS = (
    add,
    promote,
    edit,
    protect,
    release,
    get,
    ls,
    history,
    forget,
    export,
    import_,
    import_from_hosts,
)
