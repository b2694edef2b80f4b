"""The handler of events.subscribe.

Events come from the database, so a subscriber costs no memory however far behind it is.
"""

from contextlib import ExitStack
from functools import partial

import anyio

from harness_protocol.calls import StreamEnd
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import SubscribeEvents
from harnessd.api.context import Context
from harnessd.runs.state import candidates
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.views.selection import RunSelector
from harnessd.store import events

MAX_LAG_EVENTS = 1000
_PAGE_EVENTS = 100


async def subscribe(context: Context, call: SubscribeEvents) -> StreamEnd:
    """Send the events of a run, a project or the whole daemon after a cursor, and perhaps follow them."""
    store = context.daemon.store
    scope = await _find_scope(context, call)
    cursor = call.after
    log_end = await store.read(partial(events.latest_id, scope=events.Scope()))
    if cursor > log_end:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"The cursor {cursor} is past the end of this daemon's log, which is at {log_end}.",
            "It belongs to another database. Subscribe from 0.",
        )
    if call.last is not None:
        cursor = max(
            cursor, await store.read(partial(events.cursor_before_last, scope=scope, count=call.last))
        )
    run_ids = [scope.run] if scope.run else []
    group = []
    if call.with_candidates and scope.run:
        group = await store.read(partial(candidates.group_of, run_id=scope.run))
    if group:
        run_ids = [member.id for member in group]
        scope = events.Scope(git_dir=group[0].checkout.git_dir)
        cursor = max(
            cursor, await store.read(lambda db: events.cursor_before_latest(db, run_ids[0], "run.created"))
        )
    with ExitStack() as stack:
        for run_id in run_ids if call.follow else []:
            stack.enter_context(context.daemon.part(RunActivity).following(run_id))
        return await _send(context, call, scope, cursor, run_ids)


async def _find_scope(context: Context, call: SubscribeEvents) -> events.Scope:
    if call.run:
        return events.Scope(run=await context.daemon.part(RunSelector).to_read(call.cwd, call.run))
    if call.cwd:
        checkout = await context.daemon.interactive.run(context.daemon.git_runner.at(call.cwd).locate)
        return events.Scope(git_dir=checkout.git_dir)
    return events.Scope()


async def _send(
    context: Context, call: SubscribeEvents, scope: events.Scope, cursor: int, run_ids: list[str]
) -> StreamEnd:
    """Send the events after `cursor` page by page and, with `follow`, wait for more. Any `run_ids` narrow them."""
    store = context.daemon.store
    while True:
        appended = context.daemon.event_appended.upcoming()
        page = await store.read(partial(events.page, scope=scope, after=cursor, limit=_PAGE_EVENTS))
        for event in page:
            if context.outlet.is_backed_up:
                await _wait_for_reader(context, scope, cursor)
            if not run_ids or event.run in run_ids:
                context.outlet.item(event)
            cursor = event.id
        if len(page) < _PAGE_EVENTS:
            if not call.follow:
                return StreamEnd()
            await appended.wait()


async def _wait_for_reader(context: Context, scope: events.Scope, cursor: int) -> None:
    """Wait until the client has read what it was sent, and raise LAGGED if it falls too far behind.

    A slow reader may take its time over history, but not while new events pile up.
    """
    store = context.daemon.store

    async def give_up_when_far_behind(waiting: anyio.CancelScope) -> None:
        stalled_at = await store.read(partial(events.latest_id, scope=scope))
        while True:
            appended = context.daemon.event_appended.upcoming()
            oldest_allowed = await store.read(
                partial(events.cursor_before_last, scope=scope, count=MAX_LAG_EVENTS)
            )
            if oldest_allowed > stalled_at:
                waiting.cancel()
                return
            await appended.wait()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(give_up_when_far_behind, tasks.cancel_scope)
        await context.outlet.drained()
        tasks.cancel_scope.cancel()
        return
    raise HarnessError(
        ErrorCode.LAGGED,
        f"This subscriber stopped reading while more than {MAX_LAG_EVENTS} new events were recorded.",
        f"Subscribe again with `after` set to {cursor}; nothing is lost.",
        cursor=cursor,
    )


HANDLERS = (subscribe,)
