"""attach.* and project.trust."""

from collections.abc import Awaitable, Callable

from harness_protocol import attached as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run
from harnessd.api.context import Context
from harnessd.runs.commands import attached
from harnessd.runs.state import trust
from harnessd.runs.views import run_view
from harnessd.store.transaction import Commit, Transaction


async def start(context: Context, call: wire.StartAttached) -> Run:
    services = context.services
    agent = services.interactive_agents.ancestor_of(context.outlet.peer_pid)
    return await _do(
        context,
        lambda commit: attached.start(services, commit, call.cwd, call.task, call.env, agent, call.workflow),
    )


async def checkpoint(context: Context, call: wire.Checkpoint) -> Run:
    return await _do(context, lambda _: attached.checkpoint(context.services, call.cwd))


async def verify(context: Context, call: wire.VerifyAttached) -> Run:
    return await _do(context, lambda commit: attached.verify(context.services, commit, call.cwd, call.env))


async def _do(context: Context, action: Callable[[Commit], Awaitable[str]]) -> Run:
    if context.is_from_a_run:
        raise HarnessError(
            ErrorCode.FORBIDDEN,
            "A run's own agent cannot attach another.",
            "Finish your turn; it is checked for you.",
        )
    # Each is idempotent as it is, and needs no key.
    return await run_view.show(
        context.services, await action(lambda write: context.services.store.write(write, context.origin))
    )


async def trust_checks(context: Context, call: wire.TrustChecks) -> wire.Trust:
    services = context.services
    root, project = await services.locate(call.cwd, call.env)
    config = (
        await services.interactive.run(lambda: attached.contract_at(services, root, call.cwd, "", call.env))
    ).config

    def change_trust(db: Transaction) -> wire.Trust:
        now = trust.describe(db, project, config)
        if call.revoke:
            trust.revoke(db, project)
        elif call.digest and call.digest.strip().lower() != now.digest:
            raise HarnessError(
                ErrorCode.STALE,
                "The checks are not those of that hash.",
                "Read them again with `hctl trust`.",
            )
        elif call.digest and not now.is_trusted:
            trust.grant(db, project, now)
        return trust.describe(db, project, config)

    return await context.write_once(call, wire.Trust, change_trust)


HANDLERS = (start, checkpoint, verify, trust_checks)
