"""The methods that change a run. Each finds it, calls its command in `runs/commands/`, and shows it."""

from collections.abc import Awaitable, Callable, Collection
from functools import partial, wraps
from typing import Any, TypeVar, cast

from msgspec import structs

from harness_protocol import decisions
from harness_protocol import runs as wire
from harness_protocol.runs import Run, RunState
from harnessd.api.context import Context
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
from harnessd.runs.commands.creation import NewRun, RunCreator
from harnessd.runs.commands.feedback import Feedback
from harnessd.runs.phases import run_memory
from harnessd.runs.state import approvals, records
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunFilter, RunSelector, any_run
from harnessd.runs.worktrees import roots
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

T = TypeVar("T")
# A command, given the request's commit and the run's id. It returns that id.
RunCommand = Callable[[Commit, str], Awaitable[str]]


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


async def _with_run_of_approval(
    context: Context, call: decisions.ApproveRun | decisions.RejectRun
) -> wire.RunWrite[Run]:
    """Fill in the run of a request that names only an approval."""
    if call.run or not call.id:
        return call
    run_id = await context.daemon.store.read(partial(approvals.find_run_id, approval_id=call.id))
    return structs.replace(call, run=run_id)


HANDLERS = (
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
