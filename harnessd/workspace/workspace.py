"""A workspace: a prepared checkout in which commands run under a runtime.

Every command that the daemon runs for a project goes through `Workspace.run`: an agent, a check, `setup` and
`teardown`, whether for a run, a merge, `hctl init` or the grading of an eval. So that method is the one place that
decides what a child may reach. `Workspaces` makes workspaces, and tears them down.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import RuntimeUsed
from harnessd.clock import Clock
from harnessd.config import values
from harnessd.execution import environment, excerpts, isolation, logs, symptoms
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
from harnessd.execution.isolation import Access
from harnessd.execution.logs import Log
from harnessd.execution.runtimes import STARTED, Runtime, View
from harnessd.execution.variable_patterns import is_named

# How much of a failed command's output an error message quotes.
QUOTED_OUTPUT_CHARS = 1200
_KEPT_ERROR_BYTES = 1000
_FIX_SETUP = (
    "Fix what it needs, or `setup` in harness.toml. If the run's own change broke it, use `hctl revise`."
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


@dataclass(frozen=True)
class FinishedCommand:
    """A command that has ended, with its output as its log has it."""

    status: int | None  # None if it was stopped at its timeout
    duration_s: float
    log: Path
    output: str
    runtime: RuntimeUsed
    meter: Meter

    @property
    def ending(self) -> str:
        """How it ended, in words that can follow its name."""
        if self.status is None:
            return f"timed out after {self.duration_s:.0f} s"
        return describe_exit(self.status)


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """A checkout, and all that it takes to run commands in it."""

    path: Path
    git_dir: Path  # the repository's common git directory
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
    # Undoes changes to the tracked files, and does blocking I/O. Only a clean checkout has it.
    restore: Callable[[], object] | None = None

    @property
    def is_isolated(self) -> bool:
        return self.runtime.isolation is not None

    def with_variables(self, **variables: str) -> Self:
        return replace(self, env={**self.env, **variables})

    def with_access(self, access: Access) -> Self:
        """Return this workspace, with more access for all its children."""
        return replace(self, access=self.access | access)

    def open_log(self, name: str) -> AbstractAsyncContextManager[Log]:
        return logs.open_log(self.log_folder, self.log_prefix + name, self.on_log_write)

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

    async def set_up(self, setup: values.Command, timeout: values.Duration) -> None:
        """Run the project's `setup`.

        Raises BLOCKED on any failure: nothing can be learned about code in a broken environment.
        """
        finished = await self.run_logged("setup", setup, timeout, self.path, Access(has_network=True))
        if finished.status == 0:
            return
        fix = await to_thread.run_sync(symptoms.fix_for_setting, finished.status, finished.output, self.path)
        raise HarnessError(ErrorCode.BLOCKED, _describe_failure("Setup", setup, finished), fix or _FIX_SETUP)

    async def tear_down(self, teardown: values.Command, timeout: values.Duration) -> str | None:
        """Run the project's `teardown`, and return what went wrong, if anything did."""
        finished = await self.run_logged("teardown", teardown, timeout, self.path, Access(has_network=True))
        if finished.status == 0:
            return None
        return _describe_failure("Teardown", teardown, finished)

    async def run_logged(
        self, name: str, command: values.Command, timeout: values.Duration, cwd: Path, access: Access
    ) -> FinishedCommand:
        """Run one of the project's commands to its end or its timeout, with a log of its own.

        A command that cannot be started gets the status that a shell would give it.
        """
        status = None
        meter = Meter()
        started_at = self.clock.awake()
        async with self.open_log(name) as log:
            with self.clock.limit(values.seconds(timeout)):
                try:
                    if not await anyio.Path(cwd).is_dir():
                        raise Unstartable(f"There is no folder {cwd} to run it in.")
                    launch = Launch(values.argv(command), cwd, {**self.env, "PWD": str(cwd)})
                    status = await self.run(name, launch, access, log.write, meter=meter)
                except Unstartable as error:
                    log.line(str(error))
                    status = COMMAND_NOT_FOUND
        output = await anyio.Path(log.path).read_bytes()
        return FinishedCommand(
            status=status,
            duration_s=round(self.clock.awake() - started_at, 3),
            log=log.path,
            output=self.with_relative_paths(output.decode(errors="replace")),
            runtime=self._runtime_used(self.access | access),
            meter=meter,
        )

    async def run(
        self,
        name: str,
        launch: Launch,
        access: Access,
        on_output: Sink,
        on_errors: Sink | None = None,
        stdin: Stdin = b"",
        meter: Meter | None = None,
    ) -> int:
        """Run a child under the runtime, report it, and return its exit status. See `Children.run`.

        Raises BLOCKED if the runtime itself fails.
        """
        access = self.access | access
        meter = meter or Meter()
        env = await to_thread.run_sync(self._env_for_child, launch.env, access)
        launch = replace(launch, env=env, run=self.owner, is_confined=self.is_isolated)
        started_at = anyio.current_time()
        last_errors = bytearray()

        def keep_errors(data: bytes) -> object:
            last_errors.extend(data[-_KEPT_ERROR_BYTES:])
            del last_errors[:-_KEPT_ERROR_BYTES]
            return (on_errors or on_output)(data)

        async with AsyncExitStack() as stack:
            view = None
            status = None
            if self.runtime.isolation:
                scratch = await stack.enter_async_context(self.scratch_folder())
                launch, view = await to_thread.run_sync(self._isolate, launch, access, scratch)
            try:
                if on_errors:
                    status = await self.children.run(launch, on_output, keep_errors, stdin, meter)
                else:
                    status = await self.children.run(launch, keep_errors, None, stdin, meter)
            finally:
                with anyio.CancelScope(shield=True):
                    if self.runtime.isolation and view:
                        await to_thread.run_sync(self.runtime.isolation.correct_meter, meter, view)
                    await self._report(name, status, anyio.current_time() - started_at, access, meter)
            if view and not await anyio.Path(view.scratch / STARTED).exists():
                said = excerpts.from_output(last_errors.decode(errors="replace"))
                raise HarnessError(
                    ErrorCode.BLOCKED,
                    f"The {self.runtime.used.name} runtime could not start `{name}`.\n{said}".strip(),
                    "Fix that, or change [runtime] in your config.toml.",
                )
        return status

    def _env_for_child(self, env: Mapping[str, str], access: Access) -> dict[str, str]:
        dropped = self.runtime.config.drop_env
        kept = {name: value for name, value in env.items() if not is_named(name, dropped)}
        return environment.for_child(kept, self.path, access.pass_env)

    def _isolate(self, launch: Launch, access: Access, scratch: Path) -> tuple[Launch, View]:
        return isolation.isolate(
            self.runtime,
            launch,
            access,
            checkout=self.path,
            git_dir=self.git_dir,
            private_home=self.private_home,
            scratch=scratch,
        )

    def _runtime_used(self, access: Access) -> RuntimeUsed:
        return structs.replace(self.runtime.used, network=access.has_network or not self.is_isolated)

    async def _report(
        self, name: str, status: int | None, duration_s: float, access: Access, meter: Meter
    ) -> None:
        report = ChildReport(
            name=self.log_prefix + name,
            phase=self.env.get("HARNESS_PHASE"),
            status=status,
            duration_s=round(duration_s, 3),
            runtime=self._runtime_used(access),
            meter=meter,
        )
        await self.on_child_finished(report)


def _describe_failure(title: str, command: values.Command, finished: FinishedCommand) -> str:
    excerpt = excerpts.from_output(finished.output, QUOTED_OUTPUT_CHARS)
    return f"{title} (`{values.as_text(command)}`) {finished.ending}.\n{excerpt}".strip()
