"""A workspace: a prepared checkout in which commands run under a runtime.

Every command that the daemon runs for a project goes through `Workspace.run`: an agent, a check, `setup` and
`teardown`, whether for a run, a merge, `hctl init` or the grading of an eval. So that method is the one place that
decides what a child may reach. `Workspaces` makes workspaces, and tears them down.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Refusal, RuntimeUsed
from harnessd.clock import Clock
from harnessd.config import values
from harnessd.config.project import Check
from harnessd.execution import environment, excerpts, limits, logs, symptoms
from harnessd.execution.children import (
    COMMAND_NOT_FOUND,
    Children,
    Launch,
    Meter,
    Sink,
    Stdin,
    Unstartable,
    describe_exit,
)
from harnessd.execution.limits import Limits
from harnessd.execution.logs import Log
from harnessd.execution.runtimes import STARTED, Runtime
from harnessd.execution.sandbox import confinement, planning
from harnessd.execution.sandbox.policy import Access, NetworkReach
from harnessd.execution.sandbox.proxy import HostJudge
from harnessd.execution.sandbox.refusals import NETWORK, SandboxDiagnosis, SandboxRefused
from harnessd.execution.variable_patterns import is_named
from harnessd.git.repository import Git
from harnessd.policy.wall import Wall
from harnessd.workspace.walls import wall_for

# How much of a failed command's output an error message quotes.
QUOTED_OUTPUT_CHARS = 1200
_KEPT_ERROR_BYTES = 4000
_FIX_SETUP = (
    "Fix what it needs, or `{}` in harness.toml. If the run's own change broke it, use `hctl revise`."
)


@dataclass(frozen=True)
class ChildReport:
    """What a workspace reports of each child that has ended."""

    name: str
    phase: str | None  # HARNESS_PHASE, as the workspace had it
    status: int | None  # None if the child was stopped
    duration_s: float
    runtime: RuntimeUsed
    meter: Meter
    limits: Limits | None = None
    diagnosis: SandboxDiagnosis | None = None  # None unless it was confined
    last_errors: str = ""

    @property
    def excess(self) -> tuple[str, str] | None:
        """How it passed a limit, in words that can follow its name, and the line that raises that limit."""
        if not self.limits or not self.meter.exceeded:
            return None
        return self.limits.describe_excess(self.meter.exceeded), self.limits.describe_fix(self.meter.exceeded)

    def refusals_behind(self, failure: str) -> list[Refusal]:
        """List what the sandbox refused it, of which a failure's text tells. Does blocking I/O."""
        if self.diagnosis is None:
            return []
        return self.diagnosis.refusals_behind(failure)


@dataclass(frozen=True)
class FinishedCommand:
    """A command that has ended, with its output as its log has it."""

    status: int | None  # None if it was stopped at its timeout
    duration_s: float
    log: Path
    output: str
    report: ChildReport

    @property
    def ending(self) -> str:
        """How it ended, in words that can follow its name."""
        if self.status is None:
            return f"timed out after {self.duration_s:.0f} s"
        if self.report.excess:
            return self.report.excess[0]
        return describe_exit(self.status)


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """A checkout, and all that it takes to run commands in it."""

    path: Path
    git_dir: Path  # the repository's common git directory
    users_git: Git  # in that directory
    env: Mapping[str, str]
    runtime: Runtime
    access: Access  # what every child gets; a command may ask for more
    private_home: Path  # what an isolated child has in place of the user's home
    owner: str | None  # the id that the children are accounted to
    log_folder: Path
    log_prefix: str
    children: Children
    clock: Clock
    on_log_write: Callable[[], object]
    on_child_finished: Callable[[ChildReport], Awaitable[object]]
    # Lists the hosts of the project's package registries, and does blocking I/O.
    find_registries: Callable[[], Sequence[str]]
    is_read_only: bool = False  # whether a confined child can only read the checkout
    gets_downloads: bool = True  # whether a confined child is lent the packages that the user has fetched
    judge_host: HostJudge | None = None  # has the last word on each host that a confined child wants
    # Undoes changes to the tracked files, and does blocking I/O. Only a clean checkout has it.
    restore: Callable[[], object] | None = None
    # Makes another checkout of the same commit, with a hidden check's files, and lists those that the user lacks.
    # Only a clean checkout has it.
    apart: Callable[[Check], AbstractAsyncContextManager[tuple["Workspace", list[str]]]] | None = None

    @property
    def is_isolated(self) -> bool:
        return self.runtime.isolation is not None

    def with_variables(self, **variables: str) -> Self:
        return replace(self, env={**self.env, **variables})

    def with_access(self, access: Access) -> Self:
        """Return this workspace, with more access for all its children."""
        return replace(self, access=self.access | access)

    def reporting_to(self, reports: list[ChildReport]) -> Self:
        """Return this workspace, with the report of each child also added to a list."""

        async def keep_report(report: ChildReport) -> None:
            reports.append(report)
            await self.on_child_finished(report)

        return replace(self, on_child_finished=keep_report)

    async def reach(self, access: Access) -> NetworkReach:
        """Return the network that a child gets which asks for `access`."""
        access = self.access | access
        network = planning.network_for(self.runtime, access)
        if network != "hosts":
            return NetworkReach(network)
        registries = await to_thread.run_sync(self.find_registries)
        return NetworkReach(network, planning.hosts_for(self.runtime, access, registries))

    async def wall(self) -> Wall | None:
        """Return what the policy must know of how this workspace confines its children, if it does."""
        reach = await self.reach(Access())
        return wall_for(self.runtime, self.access, reach.hosts)

    def open_log(self, name: str) -> AbstractAsyncContextManager[Log]:
        return logs.open_log(self.log_folder, self.log_prefix + name, self.on_log_write)

    async def log_prompt(self, name: str, prompt: str) -> None:
        """Keep what an agent is sent, redacted like its output."""
        folder = self.log_folder / logs.PROMPTS
        async with logs.open_log(folder, self.log_prefix + name, self.on_log_write) as log:
            log.line(prompt.removesuffix("\n"))

    def with_relative_paths(self, text: str) -> str:
        """Make the paths in some output relative, since the agent that reads it works in another folder."""
        return text.replace(f"file://{self.path}/", "").replace(f"{self.path}/", "")

    @asynccontextmanager
    async def scratch_folder(self) -> AsyncIterator[Path]:
        """Make a temporary folder that a child can be given."""
        folder = await to_thread.run_sync(self.runtime.make_scratch_folder, self.private_home)
        try:
            yield Path(folder.name)
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(folder.cleanup)

    async def run_setup(
        self, name: str, command: values.Command, timeout: values.Duration
    ) -> FinishedCommand:
        """Run the project's `install` or `setup` once. preparation.py is what judges it."""
        return await self.run_logged(name, command, timeout, self.path, Access(installs=True))

    def describe_failed_setup(
        self, name: str, command: values.Command, finished: FinishedCommand
    ) -> HarnessError:
        """Make the error for an `install` or a `setup` that has failed, with its fix. Does blocking I/O."""
        failure = _describe_failure(name.title(), command, finished)
        if finished.report.excess:
            return HarnessError(ErrorCode.BLOCKED, failure, finished.report.excess[1])
        refusals = [each for each in finished.report.refusals_behind(finished.output) if each.key != NETWORK]
        if refusals:
            return SandboxRefused(failure, refusals)
        fix = symptoms.fix_for_setting(finished.status, finished.output, self.path)
        return HarnessError(ErrorCode.BLOCKED, failure, fix or _FIX_SETUP.format(name))

    async def tear_down(self, teardown: values.Command, timeout: values.Duration) -> str | None:
        """Run the project's `teardown`, and return what went wrong, if anything did."""
        finished = await self.run_logged("teardown", teardown, timeout, self.path, Access(installs=True))
        if finished.status == 0:
            return None
        failure = _describe_failure("Teardown", teardown, finished)
        refusals = await to_thread.run_sync(finished.report.refusals_behind, finished.output)
        if refusals:
            refused = SandboxRefused(failure, refusals)
            return f"{refused.message}\n{refused.hint}"
        return failure

    async def run_logged(
        self,
        name: str,
        command: values.Command,
        timeout: values.Duration,
        cwd: Path,
        access: Access,
        on_output: Sink | None = None,
    ) -> FinishedCommand:
        """Run one of the project's commands to its end or its timeout, with a log of its own.

        A command that cannot be started gets the status that a shell would give it. `on_output` gets all of the
        output, which is not redacted.
        """
        status = None
        # It stands if no child is started.
        reports = [ChildReport(name, None, None, 0.0, self.runtime.used, Meter())]
        started_at = self.clock.awake()
        async with self.open_log(name) as log:

            def write(data: bytes) -> None:
                log.write(data)
                if on_output:
                    on_output(data)

            with self.clock.limit(values.seconds(timeout)):
                try:
                    if not await anyio.Path(cwd).is_dir():
                        raise Unstartable(f"There is no folder {cwd} to run it in.")
                    launch = Launch(values.argv(command), cwd, {**self.env, "PWD": str(cwd)})
                    status = await self.reporting_to(reports).run(name, launch, access, write)
                except Unstartable as error:
                    log.line(str(error))
                    status = COMMAND_NOT_FOUND
        output = await anyio.Path(log.path).read_bytes()
        return FinishedCommand(
            status=status,
            duration_s=round(self.clock.awake() - started_at, 3),
            log=log.path,
            output=self.with_relative_paths(output.decode(errors="replace")),
            report=reports[-1],
        )

    async def run(
        self,
        name: str,
        launch: Launch,
        access: Access,
        on_output: Sink,
        on_errors: Sink | None = None,
        stdin: Stdin = b"",
    ) -> int:
        """Run a child under the runtime, report it, and return its exit status. See `Children.run`.

        Raises BLOCKED if the runtime itself fails.
        """
        reach = await self.reach(access)
        access = self.access | access
        launch = await to_thread.run_sync(self._for_child, launch, access)
        meter = Meter()
        started_at = anyio.current_time()
        last_errors = bytearray()

        def keep_errors(data: bytes) -> object:
            last_errors.extend(data[-_KEPT_ERROR_BYTES:])
            del last_errors[:-_KEPT_ERROR_BYTES]
            return (on_errors or on_output)(data)

        async with AsyncExitStack() as stack:
            diagnosis = None
            status = None
            if self.is_isolated:
                place = self._place(await stack.enter_async_context(self.scratch_folder()))
                confined = await stack.enter_async_context(
                    confinement.confine(self.runtime, launch, access, reach, place, self.judge_host)
                )
                launch, diagnosis = confined.launch, confined.diagnosis
            try:
                if on_errors:
                    status = await self.children.run(launch, on_output, keep_errors, stdin, meter)
                else:
                    status = await self.children.run(launch, keep_errors, None, stdin, meter)
            finally:
                with anyio.CancelScope(shield=True):
                    if self.runtime.isolation and diagnosis:
                        await to_thread.run_sync(
                            self.runtime.isolation.correct_meter, meter, diagnosis.policy
                        )
                    report = ChildReport(
                        name=self.log_prefix + name,
                        phase=self.env.get("HARNESS_PHASE"),
                        status=status,
                        duration_s=round(anyio.current_time() - started_at, 3),
                        runtime=self._runtime_used(reach),
                        meter=meter,
                        limits=launch.limits,
                        diagnosis=diagnosis,
                        last_errors=last_errors.decode(errors="replace"),
                    )
                    await self.on_child_finished(report)
            if diagnosis and not await anyio.Path(diagnosis.policy.scratch / STARTED).exists():
                said = excerpts.from_output(report.last_errors, QUOTED_OUTPUT_CHARS)
                raise HarnessError(
                    ErrorCode.BLOCKED,
                    f"The {self.runtime.used.name} runtime could not start `{name}`.\n{said}".strip(),
                    "Fix that, or change [runtime] in your config.toml.",
                )
        return status

    def _for_child(self, launch: Launch, access: Access) -> Launch:
        """Give a command its owner, its limits, and the variables that any runtime allows. Does blocking I/O."""
        config = self.runtime.config
        kept = {name: value for name, value in launch.env.items() if not is_named(name, config.drop_env)}
        return replace(
            launch,
            env=environment.for_child(kept, self.path, access.pass_env),
            run=self.owner,
            is_confined=self.is_isolated,
            limits=limits.limits_for(config, is_confined=self.is_isolated),
        )

    def _place(self, scratch: Path) -> planning.ChildFolders:
        return planning.ChildFolders(
            checkout=self.path,
            is_read_only=self.is_read_only,
            git_dir=self.git_dir,
            users_git=self.users_git,
            private_home=self.private_home,
            gets_downloads=self.gets_downloads,
            scratch=scratch,
        )

    def _runtime_used(self, reach: NetworkReach) -> RuntimeUsed:
        return structs.replace(self.runtime.used, network=reach.network == "open", hosts=list(reach.hosts))


def _describe_failure(title: str, command: values.Command, finished: FinishedCommand) -> str:
    excerpt = excerpts.from_output(finished.output, QUOTED_OUTPUT_CHARS)
    return f"{title} (`{values.as_text(command)}`) {finished.ending}.\n{excerpt}".strip()
