"""The methods that start a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from harness_protocol import runs as wire
from harness_protocol.batches import StartBatch
from harness_protocol.redaction import redact
from harnessd.api.context import Context
from harnessd.candidates.starting import start_candidates
from harnessd.delivery import tickets
from harnessd.delivery.remotes import Remotes
from harnessd.projects.tracker import ProjectTracker
from harnessd.runs.commands import (
    retry,
)
from harnessd.runs.commands import run as run_command
from harnessd.runs.commands.creation import NewRun, RunCreator, RunRequest
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow.contract import Choices

T = TypeVar("T")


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


async def started(context: Context, new_run: NewRun) -> wire.Started:
    """The answer to a request that starts a run."""
    if new_run.run_id is None:
        return wire.Started(plan=new_run.plan, run=None)
    return wire.Started(plan=new_run.plan, run=await context.daemon.part(RunViews).show(new_run.run_id))


HANDLERS = (start_run, retry_run)
