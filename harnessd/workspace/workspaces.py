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
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio
from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.events import digest
from harnessd.clock import Clock, Stopwatch
from harnessd.config.hosts import LOCALHOST, Address
from harnessd.config.project import ProjectConfig
from harnessd.config.settings import SettingsFile
from harnessd.config.values import Command
from harnessd.execution import environment, processes
from harnessd.execution.children import Children
from harnessd.execution.runtimes import Role, Runtime, RuntimeOpener
from harnessd.execution.sandbox import registries
from harnessd.execution.sandbox.policy import Access
from harnessd.git import checkouts
from harnessd.git.copies import Copies
from harnessd.git.repository import Checkout, Git
from harnessd.git.runner import GitRunner
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks, Lanes
from harnessd.workspace import caches, copied_files, learned_hosts, private_git
from harnessd.workspace.client_env import ClientEnv, ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.learned_hosts import LearnedHosts
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.teardowns import PendingTeardown, PendingTeardowns
from harnessd.workspace.workspace import ChildReport, Workspace

_log = logging.getLogger(__name__)
# Each takes two of the sockets that a sandbox can hand over.
_MAX_OFFERED_PORTS = 100
_MAX_LEARNED_HOSTS = 200

# Something to do to the lasting checkout of an owner, whose id it is given.
OwnerAction = Callable[[str], Awaitable[object]]


class WorkspaceListener(Protocol):
    """Hears what happens in the workspaces that have an owner."""

    async def child_finished(self, owner: str, report: ChildReport) -> None: ...

    async def teardown_failed(self, owner: str, problem: str) -> None: ...

    async def hosts_learned(self, owner: str, hosts: Sequence[str], commit: str) -> None: ...

    async def approved_hosts(self, project: Path) -> Sequence[str]:
        """List the hosts that a person has allowed in a repository for good."""
        ...

    async def branches_of_owners(self, project: Path) -> Collection[str]:
        """Name the branches of a repository that hold agents' work."""
        ...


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
        approved = await self.listener.approved_hosts(spec.checkout.project)
        return self.make(
            path=folder,
            git_dir=spec.checkout.project,
            env={**env, **spec.variables, "HARNESS_SLOT": str(slot_number)},
            runtime=spec.runtime,
            access=Access(pass_env=spec.config.pass_env, hosts=spec.config.hosts),
            find_registries=partial(self.find_registries, spec.checkout, spec.client_env.env, approved),
            private_home=private_home,
            log_folder=spec.log_folder,
            log_prefix=log_prefix,
            owner=spec.owner,
        )

    def find_registries(
        self, checkout: Checkout, env: Mapping[str, str], approved: Sequence[str]
    ) -> list[str]:
        """List a project's own hosts: its tools' registries, those that `setup` needs, and the `approved` ones.

        Does blocking I/O.
        """
        root = checkout.root
        if self.folders.holds(root):
            # The client is in a worktree of ours, where an agent may have written the tools' settings.
            root = checkout.project.parent
        configured = registries.configured(root, env)
        return [*configured, *learned_hosts.load(self.folders, checkout.project).hosts, *approved]

    def make(
        self,
        *,
        path: Path,
        git_dir: Path,
        env: Mapping[str, str],
        runtime: Runtime,
        access: Access,
        find_registries: Callable[[], Sequence[str]] = tuple,
        private_home: Path,
        log_folder: Path,
        log_prefix: str = "",
        owner: str | None = None,
    ) -> Workspace:
        """Make a workspace from its bare facts. Every workspace is made here."""

        async def report_child(report: ChildReport) -> None:
            if owner:
                await self.listener.child_finished(owner, report)

        return Workspace(
            path=path,
            git_dir=git_dir,
            users_git=self.git_runner.at(git_dir, env),
            env=env,
            runtime=runtime,
            access=access,
            find_registries=find_registries,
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
        git = await to_thread.run_sync(self._check_out, spec, workspace, commit, cache)
        await self.set_up(spec, workspace)
        is_pristine = not spec.config.setup

        def restore() -> None:
            # Setup or a formatter may have changed tracked files, and then another tree would be tested.
            nonlocal is_pristine
            if not is_pristine:
                git("checkout", "--quiet", "--force", "--detach", commit)
            is_pristine = False

        return replace(workspace, restore=restore)

    def _check_out(
        self, spec: WorkspaceSpec, workspace: Workspace, commit: str, cache: caches.BuildCache | None
    ) -> Git:
        config = spec.config
        root = spec.checkout.root
        project = self.project_git(spec)
        self._record(spec, workspace, config.teardown, is_temporary=True)
        git = checkouts.add(project, workspace.path, root, "--detach", commit)
        if cache:
            cache.bring_in(config.caches)
        copied = checkouts.to_copy(project, root, spec.base, config.copy)
        copied_files.copy_in(root, workspace.path, copied)
        private_git.lend(project, git, root, Copies(git, copied))
        return git

    async def set_up(self, spec: WorkspaceSpec, workspace: Workspace) -> None:
        """Run the project's `setup`, if it has one. If it lacked a host that can be learned, it runs once more.

        Raises BLOCKED on any failure: nothing can be learned about code in a broken environment.
        """
        config = spec.config
        if not config.setup:
            # What an earlier `setup` needed is allowed no longer.
            await to_thread.run_sync(self.folders.learned_hosts(spec.checkout.project).unlink, True)
            return
        finished = await workspace.run_setup(config.setup, config.setup_timeout)
        diagnosis = finished.report.diagnosis
        # An attempt on a port of this machine leaves no trace, so any failure may be one.
        if diagnosis and diagnosis.policy.network == "hosts" and (finished.status or diagnosis.refused_hosts):
            learned = await self._learn_hosts(spec, config.setup)
            if not set(learned) <= set(diagnosis.policy.hosts):
                await self.run_teardown(workspace.path, workspace.env)
                finished = await workspace.run_setup(config.setup, config.setup_timeout)
        if finished.status != 0:
            raise await to_thread.run_sync(workspace.describe_failed_setup, config.setup, finished)

    async def _learn_hosts(self, spec: WorkspaceSpec, setup: Command) -> list[str]:
        """Return the hosts that `setup` reaches on the user's own commit. learned_hosts.py explains it."""
        project = spec.checkout.project
        users_git = self.git_runner.at(spec.checkout.root, spec.client_env.env)
        agents_branches = await self.listener.branches_of_owners(project)
        commit = await to_thread.run_sync(
            learned_hosts.first_of_users_own, users_git, [spec.base, "HEAD"], agents_branches
        )
        async with self.locks.hold(self.folders.learned_hosts(project)):
            known = await to_thread.run_sync(learned_hosts.load, self.folders, project)
            source = digest([commit, setup])
            if commit is None or known.source == source:
                return known.hosts
            reached, has_passed = await self._watch_setup(spec, commit, setup)
            learned = LearnedHosts(source, reached)
            if not has_passed:
                learned = LearnedHosts(hosts=sorted({*known.hosts, *reached}))
            await to_thread.run_sync(learned_hosts.save, self.folders, project, learned)
        if spec.owner and not set(learned.hosts) <= set(known.hosts):
            await self.listener.hosts_learned(spec.owner, learned.hosts, commit)
        return learned.hosts

    async def _watch_setup(self, spec: WorkspaceSpec, commit: str, setup: Command) -> tuple[list[str], bool]:
        """Run `setup` from nothing, with every host allowed. Return those that it reached, and whether it passed."""
        reached: set[str] = set()

        async def note_host(address: Address, is_allowed: bool) -> bool:
            if len(reached) < _MAX_LEARNED_HOSTS:
                reached.add(address.entry)
            return True

        folder, home = self.folders.checkout_for_learning(spec.checkout.project)
        ports = await to_thread.run_sync(processes.listening_ports)
        local_servers = [Address(LOCALHOST, port).entry for port in ports[:_MAX_OFFERED_PORTS]]
        workspace = replace(
            await self.in_folder(spec, folder, 0, "learning-"), private_home=home, gets_downloads=False
        )
        # The checkout whose `setup` was refused still holds its own number, and perhaps what it started.
        workspace = workspace.with_variables(HARNESS_SLOT=str(2 * self.slots.size + spec.slot))
        watched = replace(workspace.with_access(Access(hosts=local_servers)), judge_host=note_host)
        try:
            await to_thread.run_sync(checkouts.delete, home)
            await to_thread.run_sync(self._check_out, spec, workspace, commit, None)
            finished = await watched.run_setup(setup, spec.config.setup_timeout)
        finally:
            with anyio.CancelScope(shield=True):
                await self.run_teardown(folder, workspace.env, more_hosts=sorted(reached))
                await self.release(folder, workspace.env)
                await to_thread.run_sync(checkouts.delete, home)
        return sorted(reached), finished.status == 0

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
            hosts=spec.config.hosts,
            is_temporary=is_temporary,
            variables={name: workspace.env[name] for name in (*spec.variables, "HARNESS_SLOT")},
            teardown=teardown,
            timeout=spec.config.teardown_timeout,
        )
        self._pending.add(pending)

    async def run_teardown(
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
                workspace = self.make(
                    path=Path(pending.checkout),
                    git_dir=Path(pending.git_dir),
                    env={**env, **pending.variables},
                    runtime=await self.open_runtime("checks", env),
                    access=Access(pass_env=pending.pass_env, hosts=[*pending.hosts, *more_hosts]),
                    find_registries=lambda: learned_hosts.load(self.folders, Path(pending.git_dir)).hosts,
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
