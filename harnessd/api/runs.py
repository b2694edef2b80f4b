"""The run.* methods."""

from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any

from anyio import to_thread

from harness_protocol import runs as wire
from harness_protocol.calls import StreamEnd
from harness_protocol.runs import Run, RunState
from harnessd.api.context import Context
from harnessd.execution.logs import read_logs
from harnessd.runs import merging, starting, states, steering, views
from harnessd.runs.contract import Choices
from harnessd.runs.selection import select_to_change, select_to_read
from harnessd.runs.services import Services
from harnessd.runs.states import Trigger
from harnessd.store.transaction import Commit


async def start(context: Context, call: wire.StartRun) -> wire.Started:
    choices = Choices(agent=call.agent, workflow=call.workflow, mode=call.mode, checks=call.checks)

    async def action(commit: Commit) -> starting.Begun:
        return await starting.start(
            context.services, commit, call.cwd, call.task, choices, call.base, call.env
        )

    return await _started(context, await context.once(call, starting.Begun, action))


async def retry(context: Context, call: wire.RetryRun) -> wire.Started:
    async def action(commit: Commit) -> starting.Begun:
        run_id = await select_to_change(context.services, call.cwd, call.run, "retry", starting.RETRYABLE)
        return await starting.retry(context.services, commit, run_id, call.agent, call.env)

    return await _started(context, await context.once(call, starting.Begun, action))


async def ls(context: Context, call: wire.ListRuns) -> wire.Runs:
    project = (await context.services.locate(call.cwd)).project if call.cwd else None
    return wire.Runs(runs=await views.listing(context.services, project, call.limit))


async def show(context: Context, call: wire.ShowRun) -> Run:
    return await views.show(context.services, await select_to_read(context.services, call.cwd, call.run))


async def wait(context: Context, call: wire.WaitForRun) -> Run:
    return await views.wait(context.services, await select_to_read(context.services, call.cwd, call.run))


async def diff(context: Context, call: wire.DiffRun) -> wire.Diff:
    return await views.diff(context.services, await select_to_read(context.services, call.cwd, call.run))


async def logs(context: Context, call: wire.ReadLogs) -> StreamEnd:
    services, cursor = context.services, call.after
    run_id = await select_to_read(services, call.cwd, call.run)
    while True:
        stirred = services.stirred.upcoming()
        is_last_round = not call.follow or not await views.is_working(services, run_id)
        while piece := await to_thread.run_sync(read_logs, services.folders.logs(run_id), cursor):
            context.outlet.item(piece)
            cursor = piece.cursor
            await context.outlet.drained()
        if is_last_round:
            return StreamEnd()
        await stirred.wait()


async def pause(context: Context, call: wire.PauseRun) -> Run:
    return await _change(context, call, states.WORKING, partial(steering.halt, trigger=Trigger.PAUSE))


async def cancel(context: Context, call: wire.CancelRun) -> Run:
    return await _change(
        context, call, states.accepting(Trigger.CANCEL), partial(steering.halt, trigger=Trigger.CANCEL)
    )


async def resume(context: Context, call: wire.ResumeRun) -> Run:
    flow = partial(steering.resume, env=call.env, reload=call.reload)
    return await _change(context, call, states.accepting(Trigger.RESUME), flow)


async def verify(context: Context, call: wire.VerifyRun) -> Run:
    return await _change(context, call, steering.VERIFIABLE, partial(steering.verify, env=call.env))


async def merge(context: Context, call: wire.MergeRun) -> Run:
    options = merging.MergeOptions(call.env, call.into, call.message, call.keep_commits)
    flow = partial(merging.merge, options=options, say=context.outlet.progress)
    return await _change(context, call, [RunState.READY_FOR_QA], flow)


async def _change(
    context: Context,
    call: wire.RunWrite[Any],
    suitable: Collection[RunState],
    flow: Callable[[Services, Commit, str], Awaitable[str]],
) -> Run:
    async def action(commit: Commit) -> str:
        verb = call.method.removeprefix("run.")
        return await flow(
            context.services,
            commit,
            await select_to_change(context.services, call.cwd, call.run, verb, suitable),
        )

    return await views.show(context.services, await context.once(call, str, action))


async def _started(context: Context, begun: starting.Begun) -> wire.Started:
    run = await views.show(context.services, begun.run_id) if begun.run_id else None
    return wire.Started(plan=begun.plan, run=run)


HANDLERS = (start, retry, ls, show, wait, diff, logs, pause, cancel, resume, verify, merge)
