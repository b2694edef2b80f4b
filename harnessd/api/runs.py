"""The run.* methods."""

from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, TypeVar, cast

from anyio import to_thread
from msgspec import structs

from harness_protocol import decisions
from harness_protocol import runs as wire
from harness_protocol.calls import StreamEnd
from harness_protocol.runs import Run, RunState
from harness_protocol.timeline import ShowTimeline, Timeline
from harnessd.api.context import Context
from harnessd.api.delivery import imported
from harnessd.delivery import tickets
from harnessd.execution.logs import read_logs
from harnessd.runs.commands import revising, starting, steering
from harnessd.runs.commands.takeover import TAKEABLE, directions, take_over
from harnessd.runs.merge import merging
from harnessd.runs.services import Services
from harnessd.runs.state import approvals, client_envs, questions, typed_texts
from harnessd.runs.views import inbox, run_view, timeline
from harnessd.runs.views.selection import Only, any_run, select_to_change, select_to_read
from harnessd.runs.worktrees import roots
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.contract import Choices
from harnessd.workflow.states import Trigger

T = TypeVar("T")
Flow = Callable[[Services, Commit, str], Awaitable[str]]


async def start(context: Context, call: wire.StartRun) -> wire.Started:
    must_pass = [test.strip() for test in call.must_pass]
    choices = Choices(
        agent=call.agent,
        workflow=call.workflow,
        mode=call.mode,
        checks=call.checks,
        must_pass=must_pass,
        profile=call.profile,
    )

    async def action(commit: Commit) -> starting.Begun:
        async def register_and_commit(write: Callable[[Transaction], T]) -> T:
            await context.daemon.project_tracker.follow(context.location, register=True)
            return await commit(write)

        ticket = (
            await tickets.fetch(context.daemon.remotes, call.issue, call.cwd, call.env)
            if call.issue
            else None
        )
        task = ticket.task if ticket and not call.task.strip() else call.task
        request = starting.Request(task, choices, call.env, call.detach, ticket=ticket)
        return await starting.start(
            context.services,
            register_and_commit,
            call.cwd,
            request,
            call.base,
            include_dirty=call.include_dirty,
        )

    return await _started(context, await context.once(call, starting.Begun, action))


async def retry(context: Context, call: wire.RetryRun) -> wire.Started:
    async def action(commit: Commit) -> starting.Begun:
        run_id = await select_to_change(context.services, call.cwd, call.run, "retry", starting.RETRYABLE)
        return await starting.retry(
            context.services,
            commit,
            run_id,
            call.env,
            detach=call.detach,
            agent=call.agent,
            as_typed=call.as_typed,
        )

    return await _started(context, await context.once(call, starting.Begun, action))


async def ls(context: Context, call: wire.ListRuns) -> wire.Runs:
    project = (await context.services.locate(call.cwd)).project if call.cwd else None
    return wire.Runs(runs=await run_view.listing(context.services, project, call.limit))


async def show(context: Context, call: wire.ShowRun) -> Run:
    if exported := await imported(context, call):
        return exported.run
    return await run_view.show(context.services, await select_to_read(context.services, call.cwd, call.run))


async def trace(context: Context, call: ShowTimeline) -> Timeline:
    if exported := await imported(context, call):
        return timeline.of_snapshot(exported.run, exported.events)
    run_id = await select_to_read(context.services, call.cwd, call.run)
    return await context.services.store.read(lambda db: timeline.of_run(db, run_id))


async def wait(context: Context, call: wire.WaitForRun) -> Run:
    return await run_view.wait(context.services, await select_to_read(context.services, call.cwd, call.run))


async def diff(context: Context, call: wire.DiffRun) -> wire.Diff:
    return await run_view.diff(context.services, await select_to_read(context.services, call.cwd, call.run))


async def logs(context: Context, call: wire.ReadLogs) -> StreamEnd:
    services, cursor = context.services, call.after
    run_id = await select_to_read(services, call.cwd, call.run)
    while True:
        stirred = services.stirred.upcoming()
        is_last_round = not call.follow or not await run_view.is_working(services, run_id)
        while piece := await to_thread.run_sync(read_logs, services.folders.logs(run_id), cursor):
            context.outlet.item(piece)
            cursor = piece.cursor
            await context.outlet.drained()
        if is_last_round:
            return StreamEnd()
        await stirred.wait()


async def pause(context: Context, call: wire.PauseRun) -> Run:
    return await _change(context, call, states.ATTENDED, partial(steering.halt, trigger=Trigger.PAUSE))


async def cancel(context: Context, call: wire.CancelRun) -> Run:
    return await _change(
        context, call, states.accepting(Trigger.CANCEL), partial(steering.halt, trigger=Trigger.CANCEL)
    )


async def resume(context: Context, call: wire.ResumeRun) -> Run:
    flow = partial(steering.resume, env=call.env, say=context.outlet.progress, reload=call.reload)
    return await _change(context, call, states.accepting(Trigger.RESUME), flow)


async def verify(context: Context, call: wire.VerifyRun) -> Run:
    return await _change(
        context,
        call,
        steering.VERIFIABLE,
        partial(steering.verify, env=call.env, say=context.outlet.progress),
    )


async def merge(context: Context, call: wire.MergeRun) -> Run:
    options = merging.MergeOptions(call.env, call.into, call.message, call.keep_commits)
    flow = partial(merging.merge, options=options, say=context.outlet.progress)
    suitable = [RunState.READY_FOR_QA, RunState.AWAITING_HUMAN_APPROVAL]
    return await _change(context, call, suitable, _leave_as_it_is if call.dry_run else flow)


async def revise(context: Context, call: wire.ReviseRun) -> Run:
    services = context.services
    instruction = wire.Instruction(kind="revision", text=call.text, by=context.origin.actor)
    word = revising.Word(instruction, call.env, context.outlet.progress, call.detach, call.as_typed)

    async def action(commit: Commit) -> starting.Begun | str:
        run_id = await select_to_change(
            services, call.cwd, call.run, "revise", revising.REVISABLE, or_latest=starting.RETRYABLE
        )
        await roots.replace_if_removed(services, run_id)
        return await revising.revise(services, commit, run_id, word)

    outcome = await context.once(call, cast(Any, starting.Begun | str), action)
    return await run_view.show(services, outcome if isinstance(outcome, str) else outcome.run_id or "")


async def takeover(context: Context, call: wire.TakeOverRun) -> wire.Takeover:
    here = (call.cwd or "/") if call.here else None
    flow = partial(take_over, origin=context.origin, env=call.env, here=here)
    return await directions(context.services, await _changed(context, call, TAKEABLE, flow), call.env)


async def approve(context: Context, call: decisions.ApproveRun) -> Run:
    flow = partial(revising.approve, approval_id=call.id, scope=call.scope, env=call.env)
    return await _change(
        context,
        await _with_run(context, call),
        revising.APPROVABLE,
        _leave_as_it_is if call.dry_run else flow,
        revising.awaits_approval,
    )


async def answer(context: Context, call: decisions.AnswerRun) -> Run:
    async def flow(services: Services, commit: Commit, run_id: str) -> str:
        await to_thread.run_sync(typed_texts.keep_answers, services.env_store, run_id, call.answers.values())
        return await commit(
            partial(questions.answer, run_id=run_id, answers=call.answers, recommended=call.recommended)
        )

    return await _change(context, call, [RunState.CLARIFYING], _leave_as_it_is if call.dry_run else flow)


async def reject(context: Context, call: decisions.RejectRun) -> Run:
    instruction = wire.Instruction(kind="rejection", text=call.reason, by=context.origin.actor)
    word = revising.Word(instruction, call.env, context.outlet.progress)
    flow = partial(revising.reject, word=word, approval_id=call.id)
    return await _change(context, await _with_run(context, call), revising.REJECTABLE, flow)


async def detach(context: Context, call: decisions.DetachRun) -> Run:
    async def flow(services: Services, commit: Commit, run_id: str) -> str:
        await client_envs.set_detached(services, run_id, detach=call.detach)
        return run_id

    return await _change(context, call, states.ATTENDED, flow)


async def read_inbox(context: Context, call: decisions.ReadInbox) -> decisions.Inbox:
    project = (await context.services.locate(call.cwd)).project if call.cwd else None
    return await inbox.read(context.services, project)


async def dismiss(context: Context, call: decisions.DismissRun) -> Run:
    async def action(commit: Commit) -> str:
        run_id = await select_to_change(
            context.services, call.cwd, call.run, "dismiss", [RunState.FAILED], only=inbox.is_waiting
        )
        return await commit(partial(inbox.dismiss, run_id=run_id))

    return await run_view.show(context.services, await context.once(call, str, action))


async def _with_run(context: Context, call: decisions.ApproveRun | decisions.RejectRun) -> wire.RunWrite[Run]:
    """An approval's id is enough to find its run."""
    if call.run or not call.id:
        return call
    run_id = await context.services.store.read(partial(approvals.run_of, approval_id=call.id))
    return structs.replace(call, run=run_id)


async def _leave_as_it_is(services: Services, commit: Commit, run_id: str) -> str:
    return run_id


async def _change(
    context: Context,
    call: wire.RunWrite[Any],
    suitable: Collection[RunState],
    flow: Flow,
    only: Only = any_run,
) -> Run:
    return await run_view.show(context.services, await _changed(context, call, suitable, flow, only))


async def _changed(
    context: Context,
    call: wire.RunWrite[Any],
    suitable: Collection[RunState],
    flow: Flow,
    only: Only = any_run,
) -> str:
    async def action(commit: Commit) -> str:
        verb = call.method.removeprefix("run.")
        run_id = await select_to_change(context.services, call.cwd, call.run, verb, suitable, only=only)
        await roots.replace_if_removed(context.services, run_id)
        return await flow(context.services, commit, run_id)

    return await context.once(call, str, action)


async def _started(context: Context, begun: starting.Begun) -> wire.Started:
    run = await run_view.show(context.services, begun.run_id) if begun.run_id else None
    return wire.Started(plan=begun.plan, run=run)


HANDLERS = (
    start,
    retry,
    ls,
    show,
    trace,
    wait,
    diff,
    logs,
    pause,
    cancel,
    resume,
    verify,
    merge,
    revise,
    takeover,
    approve,
    answer,
    reject,
    read_inbox,
    dismiss,
    detach,
)
