"""Handlers of thread.* and turn.*."""

from collections.abc import Callable
from functools import partial

from harness_protocol import threads as wire
from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harness_protocol.recall import MAX_QUERY_CHARS
from harnessd.api.context import Context, key_of
from harnessd.api.daemon_parts import Daemon
from harnessd.memory import erasure, thread_merging, threads, turns
from harnessd.memory.building import ContextBuilder, ContextRequest
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.spool import Spool
from harnessd.memory.threads import MessageDraft
from harnessd.projects import project_records
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.store import idempotency
from harnessd.store.idempotency import Key
from harnessd.store.transaction import Reader, Transaction
from harnessd.store.writer import QueuedWrite
from harnessd.upkeep.quotation_erasure import QuotationEraser

# A longer message is redacted on a worker, so that it holds up no other request.
_MAX_INLINE_CHARS = 32 * 1024


async def append(context: Context, call: wire.AppendMessage) -> wire.Appended:
    """Append a message that `start_batched_append` has not taken."""
    key = context.key_of(call) if call.key else None
    draft = await _make_draft(context, call)
    [outcome] = await context.daemon.store.write(lambda db: append_messages(db, [(key, draft)]))
    if isinstance(outcome, HarnessError):
        raise outcome
    return outcome


def start_batched_append(
    daemon: Daemon, call: wire.AppendMessage, on_done: Callable[[QueuedWrite], None]
) -> bool:
    """Start an append without a task of its own. Return False if it needs one, being long or in a new folder.

    Appends come in floods, and a task for each would cost more than all the rest.
    """
    location = project_records.locate_cached(call.cwd)
    if not _is_small(call) or not daemon.part(KnownFolders).is_up_to_date(location):
        return False
    daemon.part(EmbeddingModel).start_loading()
    project_key = daemon.part(KnownFolders).place(location).project
    key = key_of(call, project_key) if call.key else None
    draft = threads.draft(call, project_key)
    daemon.part(ProjectQuotas).admit(project_key, draft.chars)
    daemon.store.start_batched_write(append_messages, (key, draft), on_done)
    return True


def append_messages(
    db: Transaction, keyed: list[tuple[Key | None, MessageDraft]]
) -> list[wire.Appended | HarnessError]:
    """Write a batch of appends, each at most once for its idempotency key."""
    outcomes = idempotency.each_once(db, keyed, partial(threads.append, db))
    return [wire.Appended(seq=outcome) if isinstance(outcome, int) else outcome for outcome in outcomes]


async def read(context: Context, call: wire.ReadThread) -> wire.Messages:
    """Read a page of a thread. One that does not exist is empty."""
    project_key = context.place.project

    def read_thread(db: Reader) -> wire.Messages:
        thread = threads.find(db, project_records.find_id(db, project_key), call.thread)
        return threads.read(db, thread, call.after, call.limit)

    return await context.daemon.store.read(read_thread)


async def ls(context: Context, call: wire.ListThreads) -> wire.Threads:
    """List the project's threads, the most recently used first."""
    project_key = context.place.project
    found = await context.daemon.store.read(
        lambda db: threads.listing(db, project_records.find_id(db, project_key), call.limit)
    )
    return wire.Threads(threads=found)


async def fork(context: Context, call: wire.ForkThread) -> wire.Thread:
    """Start a thread that shares another's messages up to a point."""
    project_key = context.place.project

    def fork_thread(db: Transaction) -> wire.Thread:
        return threads.fork(db, project_records.find_id(db, project_key), call.thread, call.name, call.seq)

    return await context.write_once(call, wire.Thread, fork_thread)


async def merge(context: Context, call: wire.MergeThread) -> wire.MergedThread:
    """Merge a fork's decisions into its parent. That is safe to repeat, so a key need not keep a copy of them."""
    daemon = context.daemon
    project_key = context.place.project
    planned = await context.read_with_files(lambda db: thread_merging.plan(db, project_key, call))
    if call.dry_run:
        return planned
    new_chars = sum(len(decision.text) for decision in planned.decisions if decision.status == "merged")
    daemon.part(ProjectQuotas).admit(project_key, new_chars)

    def merge_thread(db: Transaction) -> wire.MergedThread:
        return thread_merging.apply(db, project_key, planned)

    return await daemon.store.write(merge_thread, context.origin)


async def forget(context: Context, call: wire.ForgetThread) -> wire.ForgottenThreads:
    """Delete a thread, and return once its quotations, its index entries and its backups are erased too."""
    daemon = context.daemon
    project_key = context.place.project

    def forget_thread(db: Transaction) -> wire.ForgottenThreads:
        project = project_records.find_id(db, project_key)
        forgotten = threads.forget(db, project, call.thread, with_forks=call.with_forks)
        erasure.request_for_backups(
            db, erasure.Forgotten(project, threads=list(map(digest, forgotten.threads)))
        )
        return forgotten

    # What waits there would otherwise bring some of the thread back.
    await daemon.part(Spool).drain()
    await daemon.part(QuotationEraser).erase_thread(context.place, call)
    forgotten = await context.write_once(call, wire.ForgottenThreads, forget_thread)
    await daemon.part(IndexEraser).finish()
    return forgotten


async def prepare(context: Context, call: wire.PrepareTurn) -> wire.PreparedTurn:
    """Record a prompt, open a turn for its answer, and build the context for it."""
    project_key = context.place.project
    # Before anything is recorded, so that a wrong name leaves no turn open.
    await context.daemon.part(ContextBuilder).require_tokenizer(call.tokenizer)
    message = wire.AppendMessage(cwd=call.cwd, thread=call.thread, role="user", text=call.text)
    write = partial(
        turns.prepare, project_key=project_key, call=call, prompt=await _make_draft(context, message)
    )
    return await _with_context(context, await context.write_once(call, str, write))


async def retry(context: Context, call: wire.RetryTurn) -> wire.PreparedTurn:
    """Build an open turn's context again, perhaps with another budget."""
    write = partial(
        turns.retry, project_key=context.place.project, turn_id=call.turn, budget_tokens=call.budget_tokens
    )
    return await _with_context(context, await context.write_once(call, str, write))


async def commit(context: Context, call: wire.CommitTurn) -> wire.Turn:
    """Record a turn's answer, and close the turn."""
    project_key = context.place.project
    record = await context.daemon.store.read(lambda db: turns.get(db, project_key, call.turn))
    message = wire.AppendMessage(
        cwd=call.cwd, thread=record.turn.thread, role="assistant", text=call.text, tool_calls=call.tool_calls
    )
    answer = await _make_draft(context, message)
    write = partial(turns.commit, project_key=project_key, turn_id=call.turn, answer=answer)
    return await context.write_once(call, wire.Turn, write)


async def abort(context: Context, call: wire.AbortTurn) -> wire.Turn:
    write = partial(turns.abort, project_key=context.place.project, turn_id=call.turn)
    return await context.write_once(call, wire.Turn, write)


def _is_small(call: wire.AppendMessage) -> bool:
    argument_chars = sum(len(tool_call.arguments) for tool_call in call.tool_calls)
    return len(call.text) + argument_chars <= _MAX_INLINE_CHARS


async def _make_draft(context: Context, call: wire.AppendMessage) -> MessageDraft:
    """Redact a message, and raise if its project has no room for it."""
    daemon = context.daemon
    daemon.part(EmbeddingModel).start_loading()
    make = partial(threads.draft, call, context.place.project)
    if _is_small(call):
        draft = make()
    else:
        draft = await daemon.interactive.run(make)
    daemon.part(ProjectQuotas).admit(draft.project_key, draft.chars)
    return draft


async def _with_context(context: Context, turn_id: str) -> wire.PreparedTurn:
    """Build the context of a recorded turn. An error names the turn, so that the caller can retry or abort it."""
    place = context.place

    def read_turn(db: Reader) -> tuple[turns.TurnRecord, str]:
        record = turns.get(db, place.project, turn_id)
        prompt = threads.message_at(db, record.thread, record.turn.seq)
        if not prompt:
            return record, ""
        return record, prompt.text[:MAX_QUERY_CHARS]

    record, query = await context.daemon.store.read(read_turn)
    turn = record.turn
    request = ContextRequest(
        place,
        query,
        record.budget_tokens,
        record.budget_bytes,
        turn.thread,
        record.tokenizer,
        before_seq=turn.seq,
    )
    try:
        return wire.PreparedTurn(turn=turn, context=await context.daemon.part(ContextBuilder).build(request))
    except HarnessError as error:
        error.details["turn"] = turn.id
        raise


HANDLERS = (append, read, ls, fork, merge, forget, prepare, retry, commit, abort)
