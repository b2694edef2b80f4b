"""Handlers for `project.trust`, and for the `attach.*` methods, on runs that the user's own agent works on."""

from collections.abc import Awaitable, Callable

from anyio import to_thread

from harness_protocol import attached as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run
from harnessd.api.context import Context
from harnessd.runs.commands import attach
from harnessd.runs.commands.creation import RunCreator
from harnessd.runs.state import trust
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Commit, Transaction


async def start(context: Context, call: wire.StartAttached) -> Run:
    """Start a run that the caller's own agent works on, in its work tree."""
    daemon = context.daemon
    agent_pid = await to_thread.run_sync(daemon.interactive_agents.ancestor_of, context.outlet.peer_pid)
    return await _change_attached_run(
        context,
        lambda commit: attach.start(
            daemon.store,
            daemon.part(RunCreator),
            commit,
            cwd=call.cwd,
            task=call.task,
            env=call.env,
            agent_pid=agent_pid,
            workflow=call.workflow,
        ),
    )


async def checkpoint(context: Context, call: wire.Checkpoint) -> Run:
    """Save the work of the attached run."""
    return await _change_attached_run(
        context, lambda _: attach.checkpoint(context.daemon.store, context.daemon.part(Worktrees), call.cwd)
    )


async def verify(context: Context, call: wire.VerifyAttached) -> Run:
    """Have the attached run's checks run on its work."""
    return await _change_attached_run(
        context,
        lambda commit: attach.verify(
            context.daemon.store,
            context.daemon.part(Worktrees),
            context.daemon.part(RunEnvs),
            commit,
            cwd=call.cwd,
            env=call.env,
        ),
    )


async def _change_attached_run(context: Context, action: Callable[[Commit], Awaitable[str]]) -> Run:
    """Do something to an attached run, unless a run's own agent asks, and return the run."""
    if context.is_from_a_run:
        raise HarnessError(
            ErrorCode.FORBIDDEN,
            "A run's own agent cannot attach another.",
            "Finish your turn; it is checked for you.",
        )
    # Each is idempotent as it is, and needs no key.
    run_id = await action(lambda write: context.daemon.store.write(write, context.origin))
    return await context.daemon.part(RunViews).show(run_id)


async def trust_checks(context: Context, call: wire.TrustChecks) -> wire.Trust:
    """Show whether a person trusts the project's checks, and grant or revoke that."""
    root, git_dir = await context.daemon.git_runner.locate(call.cwd, call.env)
    contract = await context.daemon.interactive.run(
        lambda: attach.contract_at(context.daemon.part(RunCreator), root, call.cwd, "", call.env)
    )
    config = contract.config

    def change_trust(db: Transaction) -> wire.Trust:
        current = trust.describe(db, git_dir, config)
        if call.revoke:
            trust.revoke(db, git_dir)
        elif call.digest and call.digest.strip().lower() != current.digest:
            raise HarnessError(
                ErrorCode.STALE,
                "The checks are not those of that hash.",
                "Read them again with `hctl trust`.",
            )
        elif call.digest and not current.is_trusted:
            trust.grant(db, git_dir, current)
        return trust.describe(db, git_dir, config)

    return await context.write_once(call, wire.Trust, change_trust)


HANDLERS = (start, checkpoint, verify, trust_checks)
