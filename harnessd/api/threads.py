"""thread.* and turn.*."""

from collections.abc import Callable
from functools import partial

from harness_protocol import threads as wire
from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harness_protocol.recall import MAX_QUERY_CHARS
from harnessd.api.context import Context, Daemon, key_of
from harnessd.api.conversations import drain_spool
from harnessd.memory import building, erasure, threads, turns
from harnessd.memory.threads import MessageDraft
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.store import idempotency
from harnessd.store.idempotency import Key
from harnessd.store.transaction import Reader, Transaction
from harnessd.store.writer import QueuedWrite
from harnessd.upkeep import quotation_erasure

# A longer message is redacted on a worker, so that it holds up no other request.
_INLINE_CHARS = 32 * 1024


def _is_small(call: wire.AppendMessage) -> bool:
    return len(call.text) + sum(len(each.arguments) for each in call.tool_calls) <= _INLINE_CHARS


async def _draft(context: Context, call: wire.AppendMessage) -> MessageDraft:
    context.memory_service.model.want()
    draft = partial(threads.draft, call, context.place.project)
    made = draft() if _is_small(call) else await context.memory_service.interactive.run(draft)
    context.memory_service.quotas.admit(made.project_key, made.chars)
    return made


def append_messages(
    db: Transaction, keyed: list[tuple[Key | None, MessageDraft]]
) -> list[wire.Appended | HarnessError]:
    outcomes = idempotency.each_once(db, keyed, partial(threads.append, db))
    return [wire.Appended(seq=outcome) if isinstance(outcome, int) else outcome for outcome in outcomes]


def append_at_once(daemon: Daemon, call: wire.AppendMessage, on_done: Callable[[QueuedWrite], None]) -> bool:
    """Appends come in floods, and a task for each would cost more than all the rest. False if it needs one."""
    memory_service, location = daemon.services.memory_service, project_records.locate_lately(call.cwd)
    if not _is_small(call) or not memory_service.folders.is_up_to_date(location):
        return False
    memory_service.model.want()
    project = memory_service.folders.place(location).project
    keyed = key_of(call, project) if call.key else None, threads.draft(call, project)
    memory_service.quotas.admit(keyed[1].project_key, keyed[1].chars)
    memory_service.store.join(append_messages, keyed, on_done)
    return True


async def append(context: Context, call: wire.AppendMessage) -> wire.Appended:
    keyed = context.key_of(call) if call.key else None, await _draft(context, call)
    [outcome] = await context.memory_service.store.write(lambda db: append_messages(db, [keyed]))
    if isinstance(outcome, HarnessError):
        raise outcome
    return outcome


async def read(context: Context, call: wire.ReadThread) -> wire.Messages:
    project = context.place.project

    def read_thread(db: Reader) -> wire.Messages:
        return threads.read(
            db, threads.find(db, project_records.find_id(db, project), call.thread), call.after, call.limit
        )

    return await context.memory_service.store.read(read_thread)


async def ls(context: Context, call: wire.ListThreads) -> wire.Threads:
    project = context.place.project
    found = await context.memory_service.store.read(
        lambda db: threads.listing(db, project_records.find_id(db, project), call.limit)
    )
    return wire.Threads(threads=found)


async def fork(context: Context, call: wire.ForkThread) -> wire.Thread:
    project = context.place.project

    def fork_thread(db: Transaction) -> wire.Thread:
        return threads.fork(db, project_records.find_id(db, project), call.thread, call.name, call.seq)

    return await context.write_once(call, wire.Thread, fork_thread)


async def forget(context: Context, call: wire.ForgetThread) -> wire.ForgottenThreads:
    project = context.place.project

    def forget_thread(db: Transaction) -> wire.ForgottenThreads:
        owner = project_records.find_id(db, project)
        forgotten = threads.forget(db, owner, call.thread, with_forks=call.with_forks)
        erasure.request_for_backups(
            db, erasure.Forgotten(owner, threads=list(map(digest, forgotten.threads)))
        )
        return forgotten

    # What waits there would otherwise bring some of the thread back.
    await drain_spool(context.services)
    await quotation_erasure.erase_of_thread(context.services, context.place, call)
    forgotten = await context.write_once(call, wire.ForgottenThreads, forget_thread)
    await erasure.finish(context.memory_service)
    return forgotten


async def prepare(context: Context, call: wire.PrepareTurn) -> wire.PreparedTurn:
    place = context.place
    # Before anything is recorded, so that a wrong name leaves no turn open.
    await context.memory_service.interactive.run(
        partial(building.counter, context.memory_service, call.tokenizer)
    )
    prompt = await _draft(
        context, wire.AppendMessage(cwd=call.cwd, thread=call.thread, role="user", text=call.text)
    )
    turn_id = await context.write_once(
        call, str, partial(turns.prepare, project_key=place.project, call=call, prompt=prompt)
    )
    return await _prepared(context, place, turn_id)


async def retry(context: Context, call: wire.RetryTurn) -> wire.PreparedTurn:
    place = context.place
    write = partial(
        turns.retry, project_key=place.project, turn_id=call.turn, budget_tokens=call.budget_tokens
    )
    return await _prepared(context, place, await context.write_once(call, str, write))


async def _prepared(context: Context, place: Place, turn_id: str) -> wire.PreparedTurn:
    def read_turn(db: Reader) -> tuple[turns.TurnRecord, str]:
        stored = turns.get(db, place.project, turn_id)
        prompt = threads.message_at(db, stored.thread, stored.turn.seq)
        return stored, prompt.text[:MAX_QUERY_CHARS] if prompt else ""

    (turn, _, budget_tokens, budget_bytes, tokenizer), query = await context.memory_service.store.read(
        read_turn
    )
    request = building.ContextRequest(
        place, query, budget_tokens, budget_bytes, turn.thread, tokenizer, turn.seq
    )
    try:
        return wire.PreparedTurn(turn=turn, context=await building.build(context.memory_service, request))
    except HarnessError as error:
        error.details["turn"] = turn.id
        raise


async def commit(context: Context, call: wire.CommitTurn) -> wire.Turn:
    project = context.place.project
    thread = (
        await context.memory_service.store.read(lambda db: turns.get(db, project, call.turn))
    ).turn.thread
    message = wire.AppendMessage(
        cwd=call.cwd, thread=thread, role="assistant", text=call.text, tool_calls=call.tool_calls
    )
    write = partial(
        turns.commit, project_key=project, turn_id=call.turn, answer=await _draft(context, message)
    )
    return await context.write_once(call, wire.Turn, write)


async def abort(context: Context, call: wire.AbortTurn) -> wire.Turn:
    write = partial(turns.abort, project_key=context.place.project, turn_id=call.turn)
    return await context.write_once(call, wire.Turn, write)


HANDLERS = (append, read, ls, fork, forget, prepare, retry, commit, abort)
