"""Runs a suite's checks side by side, where the project allows it and the machine has room.

Two checks never share a checkout while they run. One that goes beside the others gets a clean checkout in a free
lane, with a HARNESS_SLOT of its own, just as another run's checks would. So `parallel_checks` is all the leave
that it needs. Checks that are joined by `needs` stay together.

The first checkout goes through all the checks in their order, and waits for no other to be set up. So a check is
never later for this.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio

from harness_protocol.errors import HarnessError
from harnessd.clock import Stopwatch
from harnessd.workspace.spec import WorkspaceSpec, say_nothing
from harnessd.workspace.suite import OnEvidence, Suite, SuiteResults, SuiteRun
from harnessd.workspace.workspace import Workspace
from harnessd.workspace.workspaces import Workspaces


async def run_side_by_side(
    workspaces: Workspaces,
    spec: WorkspaceSpec,
    workspace: Workspace,
    commit: str,
    suite: Suite,
    names: Collection[str],
    on_evidence: OnEvidence | None = None,
) -> SuiteResults:
    """Do what `Suite.run` does in `workspace`, a clean checkout of `commit`, perhaps with the help of others."""
    run = SuiteRun(suite, names, on_evidence)
    helpers = min(spec.config.parallel_checks, len(run.untouched_groups())) - 1
    if helpers < 1:
        await run.run_pending(workspace)
        return run.results
    # Those of the helpers that have no check yet.
    idle = [anyio.CancelScope() for _ in range(helpers)]
    turn = anyio.Lock()

    async def help_out(scope: anyio.CancelScope, number: int) -> None:
        with scope:
            async with turn:
                await _wait_for_room(workspaces, spec, is_first=number == 1)
            if not run.untouched_groups():
                return
            try:
                async with _checkout_beside(workspaces, spec, commit, workspace.log_prefix, number) as beside:
                    idle.remove(scope)
                    await run.run_last_groups(beside)
            except HarnessError:
                # If its checkout cannot be set up, the first one does the work.
                if scope not in idle:
                    raise

    try:
        async with anyio.create_task_group() as tasks:
            for number, scope in enumerate(idle, start=1):
                tasks.start_soon(help_out, scope, number)
            await run.run_pending(workspace)
            for scope in idle:
                scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    return run.results


async def _wait_for_room(workspaces: Workspaces, spec: WorkspaceSpec, *, is_first: bool) -> None:
    """Wait for an idle core, a lane and a slot. A later helper first lets the load of the one before it show."""
    reading = await (workspaces.load.read() if is_first else workspaces.load.read_next())
    while not reading.has_idle_core or not workspaces.has_free_lane(spec) or workspaces.side_slots.is_full:
        reading = await workspaces.load.read_next()


@asynccontextmanager
async def _checkout_beside(
    workspaces: Workspaces, spec: WorkspaceSpec, commit: str, log_prefix: str, number: int
) -> AsyncIterator[Workspace]:
    async with workspaces.side_slots.worker(admitted=True) as slot:
        own = replace(spec, slot=slot, stopwatch=Stopwatch(workspaces.clock), say_waiting=say_nothing)
        async with workspaces.clean_checkout(own, commit, f"{log_prefix}beside-{number}-") as workspace:
            # A check's log has the same name wherever it runs.
            yield replace(workspace, log_prefix=log_prefix)
