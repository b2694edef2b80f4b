"""Gives out workspaces, within the limits on how many may be in use.

There are three sorts:

- A *clean checkout* is made for one round of checks, prepared with the project's caches, copied files, install and
  `setup`, and removed afterwards. `_prepare_clean_checkout` is the one place that prepares it. A hidden check that has
  `files` gets a second one, apart from the others.
- A *read-only checkout* holds the tracked files alone, for an agent that only reads.
- `in_folder` gives a workspace in a checkout that someone else keeps: a run's worktree, or the user's own.

Two things limit how many are in use. A *slot* is one of the daemon's few places for work, which the caller holds. A
*lane* is one of a project's `parallel_checks`. Each lane has a fixed path, build cache and private home.

Nothing here knows what the work is for. It has at most an *owner*, an id under which a `WorkspaceListener` hears of it.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import anyio
from anyio import to_thread

from harnessd.clock import Stopwatch
from harnessd.config.project import Check, ProjectConfig
from harnessd.execution import schedule
from harnessd.execution.runtimes import Role
from harnessd.git import checkouts
from harnessd.git.copies import Copies
from harnessd.git.repository import Checkout
from harnessd.work.load import LoadGauge
from harnessd.work.pools import Pool
from harnessd.work.waiting import Lanes
from harnessd.workspace import caches, copied_files, learned_hosts, preparation, private_git
from harnessd.workspace.checks import run_check
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.installs import lane_homes
from harnessd.workspace.installs.installer import Installer
from harnessd.workspace.maker import WorkspaceMaker
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.teardowns import Teardowns
from harnessd.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Workspaces(WorkspaceMaker):
    """The part of the daemon that gives out slots, lanes and checkouts."""

    side_slots: Pool  # for the checkouts in which checks run beside a run's others
    load: LoadGauge = field(default_factory=LoadGauge)
    _lanes: Lanes = field(default_factory=Lanes)

    @cached_property
    def teardowns(self) -> Teardowns:
        return Teardowns(self)

    @cached_property
    def installer(self) -> Installer:
        return Installer(self, self.teardowns)

    @property
    def waiting_for_slot(self) -> str:
        return f"Waiting for a free slot (slots = {self.slots.size})."

    @asynccontextmanager
    async def slot(self, say: Callable[[str], None]) -> AsyncIterator[int]:
        """Hold a slot for a request, and give its number. `say` tells the client if it has to wait."""
        if self.slots.is_full:
            say(self.waiting_for_slot)
        async with self.slots.worker() as slot:
            await self.teardowns.leftovers_settled.wait()
            yield slot

    @asynccontextmanager
    async def landing_slot(self) -> AsyncIterator[int]:
        async with self.landing_slots.worker(admitted=True) as slot:
            await self.teardowns.leftovers_settled.wait()
            yield slot

    def has_free_lane(self, spec: WorkspaceSpec) -> bool:
        return not self._lanes.is_full(spec.checkout.git_dir, spec.config.parallel_checks)

    @asynccontextmanager
    async def lane(self, spec: WorkspaceSpec) -> AsyncIterator[int]:
        """Hold one of the project's lanes, and give its number. The wait for it is not counted as work."""
        git_dir = spec.checkout.git_dir
        limit = spec.config.parallel_checks
        if not self.has_free_lane(spec):
            await spec.say_waiting(f"Waiting for other checks of this project (parallel_checks = {limit})")
        async with AsyncExitStack() as stack:
            with spec.stopwatch.stopped():
                lane = await stack.enter_async_context(self._lanes.hold(git_dir, limit))
            yield lane

    @asynccontextmanager
    async def spec_without_owner(
        self,
        checkout: Checkout,
        config: ProjectConfig,
        client_env: ClientEnv,
        say: Callable[[str], None],
        base: str = "HEAD",
        role: Role = "checks",
    ) -> AsyncIterator[WorkspaceSpec]:
        """Hold a slot for checks that a client waits for, and give their spec. They replace the last such logs."""
        log_folder = self.folders.project_logs(checkout.root)
        runtime = await self.open_runtime(role, client_env.env)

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

    @asynccontextmanager
    async def read_only_checkout(
        self, spec: WorkspaceSpec, commit: str, purpose: str
    ) -> AsyncIterator[Workspace]:
        """Check out a commit's tracked files alone, with no setup. Whatever is written there is thrown away."""
        workspace = await self.in_folder(spec, self.folders.read_only_checkout(str(spec.owner), purpose))
        project_git = self.project_git(spec)

        def check_out() -> None:
            self.teardowns.record(spec, workspace, teardown=None, is_temporary=True)
            git = checkouts.add(project_git, workspace.path, spec.checkout.root, "--detach", commit)
            private_git.lend(project_git, git, spec.checkout.root, Copies(git))

        try:
            await to_thread.run_sync(check_out)
            yield workspace
        finally:
            await self.teardowns.release(workspace.path, workspace.env)

    @asynccontextmanager
    async def clean_checkout(
        self, spec: WorkspaceSpec, commit: str, log_prefix: str, *, is_a_base: bool = False
    ) -> AsyncIterator[Workspace]:
        """Check out a commit in a free lane, and set it up.

        It is new each time, so that nothing but the declared caches outlasts a round of checks. But the home of a
        base that is the user's own, and in which the caller changes nothing, is the one that later checkouts get.
        """
        async with self.lane(spec) as lane:
            folder = self.folders.checkout(spec.checkout.git_dir, lane)
            workspace = await self.in_folder(spec, folder, lane, log_prefix)
            cache = caches.BuildCache(self.folders.cache(spec.checkout.git_dir, lane), folder)
            kept_home = self.folders.kept_home(spec.checkout.git_dir)
            if workspace.is_isolated:
                async with self.locks.hold(kept_home):
                    await to_thread.run_sync(lane_homes.restore, kept_home, workspace.private_home)
            installed = AsyncExitStack()
            try:
                workspace = await self._prepare_clean_checkout(spec, workspace, commit, cache, installed)
                yield replace(workspace, apart=partial(self._checkout_apart, spec, commit, lane, log_prefix))
            finally:
                with anyio.CancelScope(shield=True):
                    await self.teardowns.run(folder, workspace.env)
                    await to_thread.run_sync(cache.put_away)
                    await installed.aclose()
                    await self.teardowns.release(folder, workspace.env)
            if is_a_base and workspace.is_isolated and await self._is_users_own(spec, commit):
                async with self.locks.hold(kept_home):
                    await to_thread.run_sync(lane_homes.keep, workspace.private_home, kept_home)

    async def _is_users_own(self, spec: WorkspaceSpec, commit: str) -> bool:
        agents_branches = await self.listener.branches_of_owners(spec.checkout.git_dir)
        git = self.project_git(spec)
        return bool(
            await to_thread.run_sync(learned_hosts.first_of_users_own, git, [commit], agents_branches)
        )

    @asynccontextmanager
    async def _checkout_apart(
        self, spec: WorkspaceSpec, commit: str, lane: int, log_prefix: str, check: Check
    ) -> AsyncIterator[tuple[Workspace, list[str]]]:
        """Make the checkout of a hidden check, in a lane that the caller holds. See `Workspace.apart`.

        It has no caches and a new home, and both go with it, so nothing that is built from the files outlasts it.
        """
        folder, home = self.folders.checkout_apart(spec.checkout.git_dir, lane)
        workspace = replace(
            await self.in_folder(spec, folder, lane, f"{log_prefix}apart-"), private_home=home
        )
        # The lane's own checkout still holds its number, and what its `setup` started.
        workspace = workspace.with_variables(HARNESS_SLOT=str(3 * self.slots.size + spec.slot))
        root = spec.checkout.root
        find = partial(checkouts.to_copy, self.project_git(spec), root, spec.base)
        placed: list[str] = []
        installed = AsyncExitStack()
        try:
            await to_thread.run_sync(checkouts.delete, home)
            workspace = await self._prepare_clean_checkout(spec, workspace, commit, None, installed)
            checks = spec.config.checks
            needs = schedule.with_needs(checks, filter(checks.__contains__, check.needs))
            for name in schedule.in_order(checks, needs, {}):
                await run_check(workspace, name, checks[name])
            found = {pattern: await to_thread.run_sync(find, [pattern]) for pattern in check.files or []}
            placed = [path for paths in found.values() for path in paths]
            restore = workspace.restore

            def restore_with_files() -> None:
                if restore:
                    restore()
                copied_files.put_in(root, folder, placed)

            missing = [pattern for pattern, paths in found.items() if not paths]
            yield replace(workspace, restore=restore_with_files), missing
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(copied_files.take_out, folder, placed)
                await self.teardowns.run(folder, workspace.env)
                await installed.aclose()
                await self.teardowns.release(folder, workspace.env)
                await to_thread.run_sync(checkouts.delete, home)

    async def _prepare_clean_checkout(
        self,
        spec: WorkspaceSpec,
        workspace: Workspace,
        commit: str,
        cache: caches.BuildCache | None,
        installed: AsyncExitStack,
    ) -> Workspace:
        """Give a clean checkout its tracked files, its caches, its copied files and its install, and run `setup`.

        The install is taken out again when `installed` is closed.
        """
        git = await to_thread.run_sync(
            preparation.check_out, self, self.teardowns, spec, workspace, commit, cache
        )
        await installed.enter_async_context(self.installer.in_clean_checkout(spec, workspace, commit))
        await preparation.set_up(self, self.teardowns, spec, workspace)
        is_pristine = not spec.config.setup and not spec.config.install

        def restore() -> None:
            # Setup or a formatter may have changed tracked files, and then another tree would be tested.
            nonlocal is_pristine
            if not is_pristine:
                git("checkout", "--quiet", "--force", "--detach", commit)
            is_pristine = False

        return replace(workspace, restore=restore)
