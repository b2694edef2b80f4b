"""The methods that update runs and land them."""

from functools import partial

from harness_protocol import merging as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import MergeRun, Run, Runs, RunState
from harnessd.api.context import Context
from harnessd.api.run_steering import change_run
from harnessd.runs.commands import merge, update
from harnessd.runs.commands.merge import MergeCommand, MergeRequest
from harnessd.runs.state import records
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.runs.worktrees import roots
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store import events
from harnessd.store.transaction import Commit, Reader
from harnessd.workflow import states

_MERGEABLE = [RunState.READY_FOR_QA, RunState.AWAITING_HUMAN_APPROVAL]


async def merge_run(context: Context, call: MergeRun) -> Run:
    """Land a run. A dry run only shows which run is meant."""
    daemon = context.daemon
    command = daemon.part(MergeCommand)
    request = MergeRequest(
        call.env, call.into, call.message, call.keep_commits, call.resolve, context.outlet.progress
    )
    cursor = await daemon.store.read(lambda db: events.latest_id(db, events.Scope()))

    async def action(commit: Commit) -> list[str]:
        run_id = await daemon.part(RunSelector).to_change(call.cwd, call.run, "merge", _MERGEABLE)
        if call.dry_run:
            return [run_id]
        await roots.replace_if_removed(daemon.store, daemon.part(Worktrees), run_id)
        return await command.queue(commit, [run_id], request)

    [run_id] = await context.once(call, list[str], action)
    if not (call.dry_run or call.detach):
        await command.follow([run_id], cursor, request.say)
        await command.require_landed(run_id, request)
    return await context.daemon.part(RunViews).show(run_id)


async def merge_runs(context: Context, call: wire.MergeRuns) -> Runs:
    """Land several runs, and show in brief what has become of each."""
    daemon = context.daemon
    command = daemon.part(MergeCommand)
    request = MergeRequest(
        call.env, call.into, None, call.keep_commits, call.resolve, context.outlet.progress
    )
    cursor = await daemon.store.read(lambda db: events.latest_id(db, events.Scope()))

    async def action(commit: Commit) -> list[str]:
        run_ids = await _runs_to_merge(context, call)
        if call.dry_run:
            return run_ids
        for run_id in run_ids:
            await roots.replace_if_removed(daemon.store, daemon.part(Worktrees), run_id)
        return await command.queue(commit, run_ids, request)

    run_ids = await context.once(call, list[str], action)
    if not (call.dry_run or call.detach):
        await command.follow(run_ids, cursor, request.say)
    return Runs(runs=[await daemon.part(RunViews).show(run_id, brief=True) for run_id in run_ids])


async def _runs_to_merge(context: Context, call: wire.MergeRuns) -> list[str]:
    daemon = context.daemon
    if call.runs:
        named = [await daemon.part(RunSelector).to_read(call.cwd, run) for run in call.runs]
        return list(dict.fromkeys(named))
    if call.cwd is None:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "Neither `runs` nor `cwd` was given.", "Give one of them."
        )
    git_dir = (await daemon.git_runner.locate(call.cwd)).git_dir
    return await daemon.store.read(lambda db: merge.all_ready(db, git_dir))


async def withdraw_run(context: Context, call: wire.WithdrawRun) -> Run:
    async def command(commit: Commit, run_id: str) -> str:
        return await commit(partial(merge.withdraw, run_id=run_id))

    def is_queued(db: Reader, run_id: str) -> bool:
        return records.get(db, run_id).queue_status not in (None, "stopped")

    return await change_run(context, call, states.LIVE, command, is_queued)


async def update_run(context: Context, call: wire.UpdateRun) -> Run:
    daemon = context.daemon
    command = partial(
        update.update,
        daemon.store,
        daemon.part(Worktrees),
        daemon.part(RunEnvs),
        env=call.env,
        say=context.outlet.progress,
    )
    return await change_run(context, call, update.UPDATABLE, command)


HANDLERS = (merge_run, merge_runs, withdraw_run, update_run)
