"""Makes workspaces, and tears them down.

There are three sorts:

- A *clean checkout* is made for one round of checks, prepared with the project's caches, copied files and `setup`,
  and removed afterwards. `_prepare_clean_checkout` is the one place that prepares it.
- A *read-only checkout* holds the tracked files alone, for an agent that only reads.
- `in_folder` gives a workspace in a checkout that someone else keeps: a run's worktree, or the user's own.

Two things limit how many are in use. A *slot* is one of the daemon's few places for work, which the caller holds. A
*lane* is one of a project's `parallel_checks`. Each lane has a fixed path, build cache and private home.

A checkout is recorded on disk before anything is started in it, and the next daemon settles what a crash has left.
No work gets a slot until then, since it might be given the same path.

Nothing here knows what the work is for. It has at most an *owner*, an id under which a `WorkspaceListener` hears of it.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import anyio
from anyio import to_thread

from harness_protocol.errors import HarnessError
from harnessd.clock import Clock, Stopwatch
from harnessd.config.project import ProjectConfig
from harnessd.config.settings import SettingsFile
from harnessd.config.values import Command
from harnessd.execution import environment
from harnessd.execution.children import Children
from harnessd.execution.isolation import Access
from harnessd.execution.runtimes import Role, Runtime, RuntimeOpener
from harnessd.git import checkouts
from harnessd.git.copies import Copies
from harnessd.git.repository import Checkout, Git
from harnessd.git.runner import GitRunner
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks, Lanes
from harnessd.workspace import caches, copied_files, private_git
from harnessd.workspace.client_env import ClientEnv, ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.teardowns import PendingTeardown, PendingTeardowns
from harnessd.workspace.workspace import ChildReport, Workspace

_log = logging.getLogger(__name__)

# Something to do to the lasting checkout of an owner, whose id it is given.
OwnerAction = Callable[[str], Awaitable[object]]


class WorkspaceListener(Protocol):
    """Hears what happens in the workspaces that have an owner."""

    async def child_finished(self, owner: str, report: ChildReport) -> None: ...

    async def teardown_failed(self, owner: str, problem: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Workspaces:
    """The part of the daemon that makes every `Workspace`."""

    clock: Clock
    folders: Folders
    env_store: ClientEnvStore
    git_runner: GitRunner
    children: Children
    slots: Pool
    settings_file: SettingsFile
    runtime_opener: RuntimeOpener
    listener: WorkspaceListener
    on_log_write: Callable[[], object]
    # Set once the checkouts that a crash left have been torn down.
    leftovers_settled: anyio.Event = field(default_factory=anyio.Event)
    locks: KeyedLocks = field(default_factory=KeyedLocks)
    _lanes: Lanes = field(default_factory=Lanes)

    @property
    def waiting_for_slot(self) -> str:
        return f"Waiting for a free slot (slots = {self.slots.size})."

    @property
    def _pending(self) -> PendingTeardowns:
        return PendingTeardowns(self.folders)

    def project_git(self, spec: WorkspaceSpec) -> Git:
        """Return git in the project's common directory, with the client's environment."""
        return self.git_runner.at(spec.checkout.project, spec.client_env.env)

    async def open_runtime(self, role: Role, env: Mapping[str, str]) -> Runtime:
        """Return the runtime that config.toml names for agents or for checks. Raises BLOCKED if it is unavailable."""

        def probe() -> Runtime:
            return self.runtime_opener(role, self.settings_file.current().runtime, env)

        return await to_thread.run_sync(probe, abandon_on_cancel=True)

    @asynccontextmanager
    async def slot(self, say: Callable[[str], None]) -> AsyncIterator[int]:
        """Hold a slot for a request, and give its number. `say` tells the client if it has to wait."""
        if self.slots.is_full:
            say(self.waiting_for_slot)
        async with self.slots.worker() as slot:
            await self.leftovers_settled.wait()
            yield slot

    @asynccontextmanager
    async def lane(self, spec: WorkspaceSpec) -> AsyncIterator[int]:
        """Hold one of the project's lanes, and give its number. The wait for it is not counted as work."""
        project = spec.checkout.project
        limit = spec.config.parallel_checks
        if self._lanes.is_full(project, limit):
            await spec.say_waiting(f"Waiting for other checks of this project (parallel_checks = {limit})")
        async with AsyncExitStack() as stack:
            with spec.stopwatch.stopped():
                lane = await stack.enter_async_context(self._lanes.hold(project, limit))
            yield lane

    @asynccontextmanager
    async def spec_without_owner(
        self,
        checkout: Checkout,
        config: ProjectConfig,
        client_env: ClientEnv,
        say: Callable[[str], None],
        base: str = "HEAD",
    ) -> AsyncIterator[WorkspaceSpec]:
        """Hold a slot for checks that a client waits for, and give their spec. They replace the last such logs."""
        log_folder = self.folders.project_logs(checkout.root)
        runtime = await self.open_runtime("checks", client_env.env)

        async def say_waiting(text: str) -> None:
            say(text)

        async with self.locks.hold(log_folder), self.slot(say) as slot:
            await to_thread.run_sync(checkouts.delete, log_folder)
            yield WorkspaceSpec(
                checkout=checkout,
                base=base,
                config=config,
                client_env=client_env,
                runtime=runtime,
                slot=slot,
                log_folder=log_folder,
                stopwatch=Stopwatch(self.clock),
                say_waiting=say_waiting,
            )

    async def in_folder(
        self, spec: WorkspaceSpec, folder: Path, lane: int | None = None, log_prefix: str = ""
    ) -> Workspace:
        """Make a workspace in a folder, which is left as it is. Checks hold a `lane`, and agents none."""
        # A slot has two numbers, since the base is checked while the agent works.
        if lane is None:
            slot_number = 2 * spec.slot
            private_home = await to_thread.run_sync(self.folders.agent_home, str(spec.owner))
        else:
            slot_number = 2 * spec.slot + 1
            private_home = self.folders.lane_home(spec.checkout.project, lane)
        env = environment.in_checkout(spec.client_env.env, folder, spec.client_env.checkouts)
        return self.make(
            path=folder,
            git_dir=spec.checkout.project,
            env={**env, **spec.variables, "HARNESS_SLOT": str(slot_number)},
            runtime=spec.runtime,
            pass_env=spec.config.pass_env,
            private_home=private_home,
            log_folder=spec.log_folder,
            log_prefix=log_prefix,
            owner=spec.owner,
        )

    def make(
        self,
        *,
        path: Path,
        git_dir: Path,
        env: Mapping[str, str],
        runtime: Runtime,
        pass_env: Sequence[str],
        private_home: Path,
        log_folder: Path,
        log_prefix: str = "",
        owner: str | None = None,
    ) -> Workspace:
        """Make a workspace from its bare facts. Every workspace is made here, and gets its `Access` here."""

        async def report_child(report: ChildReport) -> None:
            if owner:
                await self.listener.child_finished(owner, report)

        return Workspace(
            path=path,
            git_dir=git_dir,
            env=env,
            runtime=runtime,
            access=Access(pass_env=pass_env),
            private_home=private_home,
            owner=owner,
            log_folder=log_folder,
            log_prefix=log_prefix,
            children=self.children,
            clock=self.clock,
            on_log_write=self.on_log_write,
            on_child_finished=report_child,
        )

    @asynccontextmanager
    async def read_only_checkout(
        self, spec: WorkspaceSpec, commit: str, purpose: str
    ) -> AsyncIterator[Workspace]:
        """Check out a commit's tracked files alone, with no setup. Whatever is written there is thrown away."""
        workspace = await self.in_folder(spec, self.folders.read_only_checkout(str(spec.owner), purpose))
        project = self.project_git(spec)

        def check_out() -> None:
            self._record(spec, workspace, teardown=None, is_temporary=True)
            git = checkouts.add(project, workspace.path, spec.checkout.root, "--detach", commit)
            private_git.lend(project, git, spec.checkout.root, Copies(git))

        try:
            await to_thread.run_sync(check_out)
            yield workspace
        finally:
            await self.release(workspace.path, workspace.env)

    @asynccontextmanager
    async def clean_checkout(
        self, spec: WorkspaceSpec, commit: str, log_prefix: str
    ) -> AsyncIterator[Workspace]:
        """Check out a commit in a free lane, and set it up.

        It is new each time, so that nothing but the declared caches outlasts a round of checks.
        """
        async with self.lane(spec) as lane:
            folder = self.folders.checkout(spec.checkout.project, lane)
            workspace = await self.in_folder(spec, folder, lane, log_prefix)
            cache = caches.BuildCache(self.folders.cache(spec.checkout.project, lane), folder)
            try:
                yield await self._prepare_clean_checkout(spec, workspace, commit, cache)
            finally:
                with anyio.CancelScope(shield=True):
                    await self.run_teardown(folder, workspace.env)
                    await to_thread.run_sync(cache.put_away)
                    await self.release(folder, workspace.env)

    async def _prepare_clean_checkout(
        self, spec: WorkspaceSpec, workspace: Workspace, commit: str, cache: caches.BuildCache
    ) -> Workspace:
        """Give a clean checkout its tracked files, its caches and its copied files, and run `setup`."""
        config = spec.config
        root = spec.checkout.root
        project = self.project_git(spec)

        def check_out() -> Git:
            self._record(spec, workspace, config.teardown, is_temporary=True)
            git = checkouts.add(project, workspace.path, root, "--detach", commit)
            cache.bring_in(config.caches)
            copied = checkouts.to_copy(project, root, spec.base, config.copy)
            copied_files.copy_in(root, workspace.path, copied)
            private_git.lend(project, git, root, Copies(git, copied))
            return git

        git = await to_thread.run_sync(check_out)
        is_pristine = True
        if config.setup:
            await workspace.set_up(config.setup, config.setup_timeout)
            is_pristine = False

        def restore() -> None:
            # Setup or a formatter may have changed tracked files, and then another tree would be tested.
            nonlocal is_pristine
            if not is_pristine:
                git("checkout", "--quiet", "--force", "--detach", commit)
            is_pristine = False

        return replace(workspace, restore=restore)

    async def ensure_teardown(self, spec: WorkspaceSpec, workspace: Workspace) -> bool:
        """Record that a lasting checkout needs the project's `teardown`, if there is one.

        Returns whether the record is new, in which case nothing that an earlier `setup` started is still there.
        """

        def record_once() -> bool:
            if not spec.config.teardown or self._pending.find(workspace.path):
                return False
            self._record(spec, workspace, spec.config.teardown, is_temporary=False)
            return True

        return await to_thread.run_sync(record_once)

    def _record(
        self, spec: WorkspaceSpec, workspace: Workspace, teardown: Command | None, *, is_temporary: bool
    ) -> None:
        pending = PendingTeardown(
            checkout=str(workspace.path),
            git_dir=str(workspace.git_dir),
            private_home=str(workspace.private_home),
            owner=spec.owner,
            log_folder=str(spec.log_folder),
            pass_env=spec.config.pass_env,
            is_temporary=is_temporary,
            variables={name: workspace.env[name] for name in (*spec.variables, "HARNESS_SLOT")},
            teardown=teardown,
            timeout=spec.config.teardown_timeout,
        )
        self._pending.add(pending)

    async def run_teardown(
        self, checkout: Path, env: Mapping[str, str], lend: OwnerAction | None = None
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
                workspace = self.make(
                    path=Path(pending.checkout),
                    git_dir=Path(pending.git_dir),
                    env={**env, **pending.variables},
                    runtime=await self.open_runtime("checks", env),
                    pass_env=pending.pass_env,
                    private_home=Path(pending.private_home),
                    log_folder=Path(pending.log_folder),
                    owner=pending.owner,
                )
                problem = await workspace.tear_down(pending.teardown, pending.timeout)
            except HarnessError as error:
                problem = f"Teardown did not run. {error.message}"
            if problem and pending.owner:
                await self.listener.teardown_failed(pending.owner, problem)

    async def release(self, checkout: Path, env: Mapping[str, str]) -> None:
        """Remove a checkout if it is temporary, and forget its record. Call `run_teardown` first."""

        def remove() -> None:
            pending = self._pending.find(checkout)
            if pending and pending.is_temporary:
                checkouts.remove(self.git_runner.at(pending.git_dir, env), checkout)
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
                    await self.run_teardown(checkout, env, lend)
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
        client_env = self.env_store.load(owner)
        if client_env is None:
            return self.env_store.git_env(owner)
        return environment.in_checkout(client_env.env, Path(pending.checkout), client_env.checkouts)
