"""Tears checkouts down: runs the project's `teardown` in them, and removes those that are temporary.

A checkout is recorded on disk before anything is started in it, and the next daemon settles what a crash has left.
No work gets a slot until then, since it might be given the same path.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.errors import HarnessError
from harnessd.config.values import Command
from harnessd.execution import environment
from harnessd.execution.sandbox.policy import Access
from harnessd.git import checkouts
from harnessd.workspace import learned_hosts
from harnessd.workspace.maker import WorkspaceMaker
from harnessd.workspace.pending_teardowns import PendingTeardown, PendingTeardowns
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspace import Workspace

_log = logging.getLogger(__name__)

# Something to do to the lasting checkout of an owner, whose id it is given.
OwnerAction = Callable[[str], Awaitable[object]]


class Teardowns:
    """Records which checkouts are in use, and ends their use."""

    def __init__(self, maker: WorkspaceMaker) -> None:
        self._maker = maker
        self._pending = PendingTeardowns(maker.folders)
        # Set once the checkouts that a crash left have been torn down.
        self.leftovers_settled = anyio.Event()

    async def ensure(self, spec: WorkspaceSpec, workspace: Workspace) -> bool:
        """Record that a lasting checkout needs the project's `teardown`, if there is one.

        Returns whether the record is new, in which case nothing that an earlier `setup` started is still there.
        """

        def record_once() -> bool:
            if not spec.config.teardown or self._pending.find(workspace.path):
                return False
            self.record(spec, workspace, spec.config.teardown, is_temporary=False)
            return True

        return await to_thread.run_sync(record_once)

    def record(
        self, spec: WorkspaceSpec, workspace: Workspace, teardown: Command | None, *, is_temporary: bool
    ) -> None:
        """Note on disk what a checkout will need, before anything is started in it. Does blocking I/O."""
        pending = PendingTeardown(
            checkout=str(workspace.path),
            git_dir=str(workspace.git_dir),
            private_home=str(workspace.private_home),
            owner=spec.owner,
            log_folder=str(spec.log_folder),
            pass_env=spec.config.pass_env,
            hosts=spec.config.hosts,
            is_temporary=is_temporary,
            variables={name: workspace.env[name] for name in (*spec.variables, "HARNESS_SLOT")},
            teardown=teardown,
            timeout=spec.config.teardown_timeout,
        )
        self._pending.add(pending)

    async def run(
        self,
        checkout: Path,
        env: Mapping[str, str],
        lend: OwnerAction | None = None,
        more_hosts: Sequence[str] = (),
    ) -> None:
        """Run the `teardown` that a checkout needs, if any. A failure is reported to the listener.

        Whatever interrupts the caller, it runs to its end or its timeout. `lend` first makes a lasting checkout fit
        for children.
        """
        with anyio.CancelScope(shield=True):
            pending = await to_thread.run_sync(self._pending.find, checkout)
            if not pending or not pending.teardown or not await anyio.Path(checkout).is_dir():
                return
            try:
                if lend and pending.owner and not pending.is_temporary:
                    await lend(pending.owner)
                workspace = self._maker.make(
                    path=Path(pending.checkout),
                    git_dir=Path(pending.git_dir),
                    env={**env, **pending.variables},
                    runtime=await self._maker.open_runtime("checks", env),
                    access=Access(pass_env=pending.pass_env, hosts=[*pending.hosts, *more_hosts]),
                    find_registries=lambda: (
                        learned_hosts.load(self._maker.folders, Path(pending.git_dir)).hosts
                    ),
                    private_home=Path(pending.private_home),
                    log_folder=Path(pending.log_folder),
                    owner=pending.owner,
                )
                problem = await workspace.tear_down(pending.teardown, pending.timeout)
            except HarnessError as error:
                problem = f"Teardown did not run. {error.message}"
            if problem and pending.owner:
                await self._maker.listener.teardown_failed(pending.owner, problem)

    async def release(self, checkout: Path, env: Mapping[str, str]) -> None:
        """Remove a checkout if it is temporary, and forget its record. Call `run` first."""

        def remove() -> None:
            pending = self._pending.find(checkout)
            if pending and pending.is_temporary:
                checkouts.remove(self._maker.git_runner.at(pending.git_dir, env), checkout)
            self._pending.remove(checkout)

        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(remove)

    async def settle_leftovers(self, lend: OwnerAction, take_back: OwnerAction) -> None:
        """Tear down the checkouts that an earlier daemon left, and then let work begin.

        A lasting checkout is given to `lend` before its teardown, and to `take_back` after it.
        """
        try:
            for pending in await to_thread.run_sync(self._pending.find_all):
                checkout = Path(pending.checkout)
                env = await to_thread.run_sync(self._env_for_leftover, pending)
                try:
                    await self.run(checkout, env, lend)
                    await self.release(checkout, env)
                    if pending.owner and not pending.is_temporary:
                        await take_back(pending.owner)
                except (HarnessError, OSError) as error:
                    _log.warning(
                        "leftover_checkout_stays", exc_info=error, extra={"folder": pending.checkout}
                    )
        finally:
            self.leftovers_settled.set()

    def _env_for_leftover(self, pending: PendingTeardown) -> Mapping[str, str]:
        """Return the client's environment if it is still kept, or else the little that git needs."""
        owner = pending.owner or ""
        client_env = self._maker.env_store.load(owner)
        if client_env is None:
            return self._maker.env_store.git_env(owner)
        return environment.in_checkout(client_env.env, Path(pending.checkout), client_env.checkouts)
