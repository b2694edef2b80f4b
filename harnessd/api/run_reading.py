"""The methods that list runs, or show one."""

from functools import partial
from pathlib import Path
from typing import Any

from anyio import to_thread

from harness_protocol import decisions
from harness_protocol import runs as wire
from harness_protocol.calls import StreamEnd
from harness_protocol.runs import Run
from harness_protocol.timeline import ShowTimeline, Timeline
from harnessd.api.context import Context
from harnessd.api.delivery import imported
from harnessd.execution import logs
from harnessd.runs.state import news
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.views import inbox, revealing, timeline
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.store.transaction import Commit


async def list_runs(context: Context, call: wire.ListRuns) -> wire.Runs:
    git_dir = await _git_dir_or_none(context, call.cwd)
    return wire.Runs(runs=await context.daemon.part(RunViews).listing(git_dir, call.limit))


async def read_inbox(context: Context, call: decisions.ReadInbox) -> decisions.Inbox:
    git_dir = await _git_dir_or_none(context, call.cwd)
    return await inbox.read(context.daemon.part(RunViews), git_dir, context.daemon.clock.wall())


async def clear_inbox(context: Context, call: decisions.ClearInbox) -> decisions.Inbox:
    git_dir = await _git_dir_or_none(context, call.cwd)

    async def action(commit: Commit) -> int:
        return await commit(partial(news.clear, git_dir=git_dir))

    await context.once(call, int, action)
    return await inbox.read(context.daemon.part(RunViews), git_dir, context.daemon.clock.wall())


async def show_run(context: Context, call: wire.ShowRun) -> Run:
    """Show a run of this daemon's, or one that was imported."""
    exported = await imported(context, call)
    if exported:
        return exported.run
    receipt = await context.daemon.part(RunViews).show(await _select(context, call))
    if call.hidden and revealing.has_hidden_checks(receipt) and await context.is_from_a_person():
        return await context.daemon.store.read(partial(revealing.reveal, receipt=receipt))
    return receipt


async def show_timeline(context: Context, call: ShowTimeline) -> Timeline:
    """Show the timeline of a run of this daemon's, or of one that was imported."""
    exported = await imported(context, call)
    if exported:
        return timeline.from_export(exported.run, exported.events)
    run_id = await _select(context, call)
    return await context.daemon.store.read(lambda db: timeline.read(db, run_id))


async def wait_for_run(context: Context, call: wire.WaitForRun) -> Run:
    return await context.daemon.part(RunViews).wait(await _select(context, call))


async def diff_run(context: Context, call: wire.DiffRun) -> wire.Diff:
    return await context.daemon.part(RunViews).diff(await _select(context, call))


async def read_logs(context: Context, call: wire.ReadLogs) -> StreamEnd:
    """Stream a run's logs from a cursor and, with `follow`, go on until the run stops."""
    daemon = context.daemon
    run_id = await _select(context, call)
    folder = daemon.folders.logs(run_id)
    if call.prompts:
        folder /= logs.PROMPTS
    cursor = call.after
    with_hidden = call.hidden and await context.is_from_a_person()
    while True:
        more = daemon.part(RunActivity).changed_or_logged.upcoming()
        is_last_round = not call.follow or not await daemon.part(RunViews).is_working(run_id)
        while piece := await to_thread.run_sync(logs.read_logs, folder, cursor, with_hidden):
            context.outlet.item(piece)
            cursor = piece.cursor
            await context.outlet.drained()
        if is_last_round:
            return StreamEnd()
        await more.wait()


async def _select(context: Context, call: wire.RunRead[Any] | wire.ReadLogs) -> str:
    return await context.daemon.part(RunSelector).to_read(call.cwd, call.run)


async def _git_dir_or_none(context: Context, cwd: str | None) -> Path | None:
    if not cwd:
        return None
    return (await context.daemon.git_runner.locate(cwd)).git_dir


HANDLERS = (list_runs, read_inbox, clear_inbox, show_run, show_timeline, wait_for_run, diff_run, read_logs)
