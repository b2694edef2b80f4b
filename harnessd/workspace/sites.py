"""Where a project's commands run, and as whom: the clean checkouts for checks, and a bench in any checkout."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from harnessd.clock import Stopwatch
from harnessd.config.project import ProjectConfig
from harnessd.execution import environment
from harnessd.execution.runtimes import Runtime
from harnessd.git import checkouts
from harnessd.git.copies import Copies
from harnessd.git.repository import Checkout, Git
from harnessd.runs.services import Services
from harnessd.workspace import caches, private_git, teardowns
from harnessd.workspace.benches import Place, bench_at
from harnessd.workspace.checks import Bench
from harnessd.workspace.folders import ClientEnv
from harnessd.workspace.teardowns import PendingTeardown

_WAITING = "Waiting for other checks of this project (parallel_checks = {})"


@dataclass(frozen=True)
class Site:
    """Its user holds the run slot `slot`. `runtime` is the checks'.

    `base` is the commit whose tracked files are never copied.
    """

    services: Services
    checkout: Checkout
    base: str
    config: ProjectConfig
    client_env: ClientEnv
    runtime: Runtime
    slot: int
    logs: Path
    run_id: str | None
    variables: Mapping[str, str]
    stopwatch: Stopwatch
    say_waiting: Callable[[str], Awaitable[object]]

    @property
    def project(self) -> Git:
        return self.services.git(self.checkout.project, self.client_env.env)

    def bench(self, folder: Path, lane: int | None, log_prefix: str = "") -> Bench:
        """The worktree has no lane. A run slot has two numbers, since the base is checked while the agent works."""
        env = environment.in_checkout(self.client_env.env, folder, self.client_env.checkouts)
        env |= {**self.variables, "HARNESS_SLOT": str(2 * self.slot + (lane is not None))}
        place = Place(
            checkout=str(folder),
            git_dir=str(self.checkout.project),
            home=str(
                self.services.folders.home(self.checkout.project, str(self.run_id) if lane is None else lane)
            ),
            run=self.run_id,
            logs=str(self.logs),
            pass_env=self.config.pass_env,
        )
        return bench_at(self.services, place, self.runtime, env, log_prefix)

    def begin_tenancy(self, bench: Bench, *, is_temporary: bool) -> None:
        teardown_record = PendingTeardown(
            checkout=str(bench.checkout),
            git_dir=str(self.checkout.project),
            home=str(bench.cell.private_home),
            run=self.run_id,
            logs=str(self.logs),
            pass_env=self.config.pass_env,
            is_temporary=is_temporary,
            variables={name: bench.env[name] for name in (*self.variables, "HARNESS_SLOT")},
            teardown=self.config.teardown,
            timeout=self.config.teardown_timeout,
        )
        teardowns.begin(self.services, teardown_record)

    @asynccontextmanager
    async def lane(self) -> AsyncIterator[int]:
        """A turn to run the project's checks. Waiting for it spends none of a run's time."""
        lanes, project, limit = self.services.lanes, self.checkout.project, self.config.parallel_checks
        if lanes.is_full(project, limit):
            await self.say_waiting(_WAITING.format(limit))
        async with AsyncExitStack() as stack:
            with self.stopwatch.stopped():
                lane = await stack.enter_async_context(lanes.hold(project, limit))
            yield lane

    @asynccontextmanager
    async def read_only_checkout(self, commit: str, phase: str) -> AsyncIterator[Bench]:
        """A checkout of the tracked files alone, with no setup. Whatever is written in it is thrown away."""
        folder = self.services.folders.read_only_checkout(str(self.run_id), phase)
        bench = self.bench(folder, None)

        def create() -> None:
            bare = replace(self, config=structs.replace(self.config, teardown=None))
            bare.begin_tenancy(bench, is_temporary=True)
            git = checkouts.add(self.project, folder, self.checkout.root, "--detach", commit)
            private_git.lend(self.project, git, self.checkout.root, Copies(git))

        try:
            await to_thread.run_sync(create)
            yield bench
        finally:
            await teardowns.end(self.services, folder, bench.env)

    @asynccontextmanager
    async def clean_checkout(self, commit: str, log_prefix: str) -> AsyncIterator[Bench]:
        """It is new and set up each time, so that nothing but the declared caches outlasts a trial."""
        services, config, project, root = self.services, self.config, self.project, self.checkout.root
        async with self.lane() as lane:
            folder = services.folders.checkout(self.checkout.project, lane)
            cache = services.folders.cache(self.checkout.project, lane)
            bench = self.bench(folder, lane, log_prefix)
            cached: list[str] = []
            is_pristine = not config.setup

            def create() -> Git:
                self.begin_tenancy(bench, is_temporary=True)
                git = checkouts.add(project, folder, root, "--detach", commit)
                cached.extend(caches.untracked(folder, config.caches))
                caches.bring_in(cache, folder, cached)
                copied = checkouts.to_copy(project, root, self.base, config.copy)
                checkouts.copy_in(root, folder, copied)
                private_git.lend(project, git, root, Copies(git, copied))
                return git

            def restore() -> None:
                # Setup or a formatter may have changed tracked files, and then another tree would be tested.
                nonlocal is_pristine
                if not is_pristine:
                    git("checkout", "--quiet", "--force", "--detach", commit)
                is_pristine = False

            try:
                git = await to_thread.run_sync(create)
                if config.setup:
                    await bench.set_up(config.setup, config.setup_timeout)
                yield replace(bench, restore=restore)
            finally:
                with anyio.CancelScope(shield=True):
                    await teardowns.tear_down(services, folder, bench.env)
                    if cached:
                        await to_thread.run_sync(caches.put_away, folder, cache, cached)
                    await teardowns.end(services, folder, bench.env)


@asynccontextmanager
async def without_a_run(
    services: Services,
    checkout: Checkout,
    config: ProjectConfig,
    client_env: ClientEnv,
    say: Callable[[str], None],
    base: str = "HEAD",
) -> AsyncIterator[Site]:
    logs = services.folders.project_logs(checkout.root)
    runtime = await services.runtime("checks", client_env.env)

    async def say_waiting(text: str) -> None:
        say(text)

    async with services.locks.hold(logs), services.slot(say) as slot:
        await to_thread.run_sync(checkouts.delete, logs)
        stopwatch = Stopwatch(services.clock)
        yield Site(
            services,
            checkout,
            base,
            config,
            client_env,
            runtime,
            slot,
            logs,
            None,
            {},
            stopwatch,
            say_waiting,
        )
