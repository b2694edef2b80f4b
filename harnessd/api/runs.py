"""The run.* methods. Each finds its run, calls the command of the same name in `runs/commands/`, and shows it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from anyio import to_thread
from msgspec import structs

from harness_protocol import decisions
from harness_protocol import runs as wire
from harness_protocol.batches import StartBatch
from harness_protocol.calls import StreamEnd
from harness_protocol.redaction import redact
from harness_protocol.runs import Run, RunState
from harness_protocol.timeline import ShowTimeline, Timeline
from harnessd.api.context import Context
from harnessd.api.delivery import imported
from harnessd.candidates.starting import start_candidates
from harnessd.delivery import tickets
from harnessd.delivery.remotes import Remotes
from harnessd.execution import logs
from harnessd.projects.tracker import ProjectTracker
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands import (
    answer,
    approve,
    cancel,
    detach,
    diff_comments,
    dismiss,
    pause,
    reject,
    resume,
    retry,
    revise,
    takeover,
    verify,
)
from harnessd.runs.commands import run as run_command
from harnessd.runs.commands.creation import NewRun, RunCreator, RunRequest
from harnessd.runs.commands.feedback import Feedback
from harnessd.runs.phases import run_memory
from harnessd.runs.state import approvals, news, records
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.views import inbox, revealing, timeline
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunFilter, RunSelector, any_run
from harnessd.runs.worktrees import roots
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.contract import Choices
from harnessd.workflow.states import Trigger

T = TypeVar("T")
# A command, given the request's commit and the run's id. It returns that id.
RunCommand = Callable[[Commit, str], Awaitable[str]]


async def start_run(context: Context, call: wire.StartRun) -> wire.Started:
    """Start a run, for a task or an issue."""
    daemon = context.daemon

    async def action(commit: Commit) -> NewRun:
        task = call.task
        ticket = None
        if call.issue:
            ticket = await tickets.fetch(
                daemon.part(Remotes), daemon.git_runner, call.issue, call.cwd, call.env
            )
            if not task.strip():
                task = ticket.task
        request = replace(await new_request(context, call, task, detach=call.detach), ticket=ticket)
        request.choices.title = redact(" ".join((call.title or "").split())) or None
        start = run_command.start_run
        if call.best_of:
            start = partial(start_candidates, count=call.best_of, agents=call.agents)
        return await start(
            daemon.part(RunCreator),
            registering(context, commit),
            call.cwd,
            request,
            call.base,
            include_dirty=call.include_dirty,
        )

    return await started(context, await context.once(call, NewRun, action))


async def new_request(
    context: Context, call: wire.StartRun | StartBatch, task: str, *, detach: bool
) -> RunRequest:
    """The request for a task, from the params that a run and a batch share."""
    choices = Choices(
        agent=call.agent,
        workflow=call.workflow,
        mode=call.mode,
        checks=call.checks,
        must_pass=[test.strip() for test in call.must_pass],
        profile=call.profile,
        model=call.model,
        max_attempts=call.max_attempts,
        gates=list(call.gates),
    )
    after = await find_parents(context, call.after)
    return RunRequest(task, choices, call.env, detach, land=call.land, after=after, goes_first=call.next)


async def find_parents(context: Context, names: Sequence[str]) -> list[str]:
    return [await context.daemon.part(RunSelector).to_read(None, name) for name in names]


def registering(context: Context, commit: Commit) -> Commit:
    """A commit that first registers the request's project. So a dry run leaves no mark in the repository."""

    async def register_and_commit(write: Callable[[Transaction], T]) -> T:
        await context.daemon.part(ProjectTracker).follow(context.location, register=True)
        return await commit(write)

    return register_and_commit


async def retry_run(context: Context, call: wire.RetryRun) -> wire.Started:
    """Start a run from the work of one that has ended."""
    daemon = context.daemon

    async def action(commit: Commit) -> NewRun:
        run_id = await daemon.part(RunSelector).to_change(call.cwd, call.run, "retry", retry.RETRYABLE)
        return await retry.retry(
            daemon.store,
            daemon.part(RunCreator),
            commit,
            run_id,
            call.env,
            detach=call.detach,
            agent=call.agent,
            model=call.model,
            max_attempts=call.max_attempts,
            goes_first=call.next,
            land=call.land,
            as_typed=call.as_typed,
        )

    return await started(context, await context.once(call, NewRun, action))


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


async def pause_run(context: Context, call: wire.PauseRun) -> Run:
    daemon = context.daemon
    command = partial(pause.pause, daemon.store, daemon.part(Worktrees), daemon.dispatcher)
    return await change_run(context, call, states.ATTENDED, command)


async def cancel_run(context: Context, call: wire.CancelRun) -> Run:
    daemon = context.daemon
    command = partial(cancel.cancel, daemon.store, daemon.part(Worktrees), daemon.dispatcher)
    return await change_run(context, call, states.accepting(Trigger.CANCEL), command)


async def resume_run(context: Context, call: wire.ResumeRun) -> Run:
    """Continue a run that is paused or blocked."""
    daemon = context.daemon
    command = partial(
        resume.resume,
        daemon.store,
        daemon.part(Worktrees),
        daemon.part(RunEnvs),
        daemon.part(Catalogs),
        env=call.env,
        say=context.outlet.progress,
        reload=call.reload,
    )
    return await change_run(context, call, states.accepting(Trigger.RESUME), command)


async def verify_run(context: Context, call: wire.VerifyRun) -> Run:
    """Have a stopped run's work checked again."""
    daemon = context.daemon
    command = partial(
        verify.verify,
        daemon.store,
        daemon.part(Worktrees),
        daemon.part(RunEnvs),
        env=call.env,
        say=context.outlet.progress,
    )
    return await change_run(context, call, verify.VERIFIABLE, command)


async def revise_run(context: Context, call: wire.ReviseRun) -> Run:
    """Give a run an instruction. For one that has ended, the result is its retry."""
    daemon = context.daemon

    async def action(commit: Commit) -> NewRun | str:
        run_id = await daemon.part(RunSelector).to_change(
            call.cwd, call.run, "revise", revise.REVISABLE, or_latest=retry.RETRYABLE
        )
        await roots.replace_if_removed(daemon.store, daemon.part(Worktrees), run_id)
        text = call.text
        if call.comments:
            run = await daemon.store.read(lambda db: records.get(db, run_id))
            project_git = daemon.git_runner.at(run.git_dir, call.env)
            text = await daemon.interactive.run(
                lambda: diff_comments.as_instruction(project_git, run_id, call.comments, call.text)
            )
        instruction = wire.Instruction(kind="revision", text=text, by=context.origin.actor)
        feedback = Feedback(
            instruction, call.env, context.outlet.progress, call.detach, call.as_typed, interrupts=call.now
        )
        typed = "\n".join([call.text, *(comment.text for comment in call.comments)])
        commit = await _teaching(context, commit, run_id, typed)
        return await revise.revise(daemon.store, daemon.part(RunCreator), commit, run_id, feedback)

    outcome = await context.once(call, cast(Any, NewRun | str), action)
    if isinstance(outcome, str):
        return await daemon.part(RunViews).show(outcome)
    return await daemon.part(RunViews).show(outcome.run_id or "")


async def take_over_run(context: Context, call: wire.TakeOverRun) -> wire.Takeover:
    """Stop a run, and tell a person where to go on with it."""
    daemon = context.daemon
    here = None
    if call.here:
        here = call.cwd or "/"
    command = partial(
        takeover.take_over,
        daemon.store,
        daemon.part(Worktrees),
        daemon.dispatcher,
        origin=context.origin,
        env=call.env,
        here=here,
    )
    view = await change_run(context, call, takeover.TAKEABLE, command)
    snapshot = await daemon.store.read(lambda db: records.load(db, view.id))
    return await daemon.interactive.run(
        lambda: takeover.directions(daemon.part(Worktrees), daemon.agents, snapshot, view, call.env)
    )


async def approve_run(context: Context, call: decisions.ApproveRun) -> Run:
    """Grant an approval. A dry run only shows which run is meant."""
    daemon = context.daemon
    command = partial(
        approve.approve,
        daemon.store,
        daemon.part(Worktrees),
        daemon.part(RunEnvs),
        approval_id=call.id,
        scope=call.scope,
        env=call.env,
    )
    return await change_run(
        context,
        await _with_run_of_approval(context, call),
        approve.APPROVABLE,
        _do_nothing if call.dry_run else command,
        approve.awaits_approval,
    )


async def reject_run(context: Context, call: decisions.RejectRun) -> Run:
    """Refuse an approval, or send a run's work back."""
    daemon = context.daemon
    instruction = wire.Instruction(kind="rejection", text=call.reason, by=context.origin.actor)
    feedback = Feedback(instruction, call.env, context.outlet.progress)

    async def command(commit: Commit, run_id: str) -> str:
        commit = await _teaching(context, commit, run_id, call.reason)
        return await reject.reject(
            daemon.store, daemon.part(RunEnvs), commit, run_id, feedback=feedback, approval_id=call.id
        )

    return await change_run(context, await _with_run_of_approval(context, call), reject.REJECTABLE, command)


async def answer_run(context: Context, call: decisions.AnswerRun) -> Run:
    """Answer a run's questions. A dry run only shows which run is meant."""
    command = partial(
        answer.answer, context.daemon.part(RunEnvs).files, answers=call.answers, recommended=call.recommended
    )
    return await change_run(context, call, [RunState.CLARIFYING], _do_nothing if call.dry_run else command)


async def detach_run(context: Context, call: decisions.DetachRun) -> Run:
    """Say whether anybody is there to answer a run's questions."""
    command = partial(detach.detach, context.daemon.part(RunEnvs), is_detached=call.detach)
    return await change_run(context, call, states.ATTENDED, command)


async def dismiss_run(context: Context, call: decisions.DismissRun) -> Run:
    """Take a failed run out of the inbox."""

    async def command(commit: Commit, run_id: str) -> str:
        return await commit(partial(dismiss.dismiss, run_id=run_id))

    return await change_run(context, call, [RunState.FAILED], command, dismiss.is_in_inbox)


async def started(context: Context, new_run: NewRun) -> wire.Started:
    """The answer to a request that starts a run."""
    if new_run.run_id is None:
        return wire.Started(plan=new_run.plan, run=None)
    return wire.Started(plan=new_run.plan, run=await context.daemon.part(RunViews).show(new_run.run_id))


async def change_run(
    context: Context,
    call: wire.RunWrite[Any],
    suitable: Collection[RunState],
    command: RunCommand,
    only: RunFilter = any_run,
) -> Run:
    """Find the run that a request means, carry the command out once for the request's key, and show the run."""
    daemon = context.daemon

    async def action(commit: Commit) -> str:
        verb = call.method.removeprefix("run.")
        run_id = await daemon.part(RunSelector).to_change(call.cwd, call.run, verb, suitable, only=only)
        await roots.replace_if_removed(daemon.store, daemon.part(Worktrees), run_id)
        return await command(commit, run_id)

    return await daemon.part(RunViews).show(await context.once(call, str, action))


async def _teaching(context: Context, commit: Commit, run_id: str, feedback: str) -> Commit:
    """Have a commit also keep feedback for learned rules, if that is a person's."""
    if await context.is_from_an_agent():
        return commit

    async def commit_with_feedback(write: Callable[[Transaction], T]) -> T:
        @wraps(write)
        def write_both(db: Transaction) -> T:
            run_memory.record_feedback(db, run_id, feedback)
            return write(db)

        return await commit(write_both)

    return commit_with_feedback


async def _do_nothing(commit: Commit, run_id: str) -> str:
    return run_id


async def _select(context: Context, call: wire.RunRead[Any] | wire.ReadLogs) -> str:
    return await context.daemon.part(RunSelector).to_read(call.cwd, call.run)


async def _git_dir_or_none(context: Context, cwd: str | None) -> Path | None:
    if not cwd:
        return None
    return (await context.daemon.git_runner.locate(cwd)).git_dir


async def _with_run_of_approval(
    context: Context, call: decisions.ApproveRun | decisions.RejectRun
) -> wire.RunWrite[Run]:
    """Fill in the run of a request that names only an approval."""
    if call.run or not call.id:
        return call
    run_id = await context.daemon.store.read(partial(approvals.find_run_id, approval_id=call.id))
    return structs.replace(call, run=run_id)


HANDLERS = (
    start_run,
    retry_run,
    list_runs,
    read_inbox,
    clear_inbox,
    show_run,
    show_timeline,
    wait_for_run,
    diff_run,
    read_logs,
    pause_run,
    cancel_run,
    resume_run,
    verify_run,
    revise_run,
    take_over_run,
    approve_run,
    reject_run,
    answer_run,
    detach_run,
    dismiss_run,
)
