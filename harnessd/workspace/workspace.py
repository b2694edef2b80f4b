"""Runs children for one checkout, under one runtime, and accounts for each."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harness_protocol.projects import RuntimeUsed
from harnessd.execution import environment, excerpts, views
from harnessd.execution.children import Children, Launch, Meter, Sink, Stdin
from harnessd.execution.runtimes import STARTED, Isolation, Mount, Runtime, View
from harnessd.execution.views import Access

_LAST_WORDS_BYTES = 1000


@dataclass(frozen=True)
class Account:
    """Of a child that has ended. `status` is None if it was stopped."""

    name: str
    status: int | None
    duration_s: float
    runtime: RuntimeUsed
    meter: Meter


@dataclass(frozen=True)
class Cell:
    """An isolated child has `private_home` in place of the user's home. Every child gets `access`."""

    children: Children
    runtime: Runtime
    run_id: str | None
    checkout: Path
    git_dir: Path
    private_home: Path
    access: Access
    report: Callable[[Account], Awaitable[object]]

    @property
    def is_isolated(self) -> bool:
        return self.runtime.isolation is not None

    def used(self, access: Access) -> RuntimeUsed:
        return structs.replace(
            self.runtime.used, network=not self.is_isolated or (self.access | access).has_network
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
        """As `Children.run`. Raises BLOCKED if the runtime itself fails."""
        meter, status, dropped = meter or Meter(), None, self.runtime.config.drop_env
        env = {
            variable: text for variable, text in launch.env.items() if not views.is_named(variable, dropped)
        }
        pass_env = (self.access | access).pass_env
        env = await to_thread.run_sync(environment.for_child, env, self.checkout, pass_env)
        launch = replace(launch, env=env, run=self.run_id)
        last_words, started_at = bytearray(), anyio.current_time()

        def on_complaint(data: bytes) -> object:
            last_words[:] = (last_words + data[-_LAST_WORDS_BYTES:])[-_LAST_WORDS_BYTES:]
            return (on_errors or on_output)(data)

        with ExitStack() as stack:
            view = None
            if isolation := self.runtime.isolation:
                scratch = await to_thread.run_sync(self.runtime.scratch_folder, self.private_home)
                launch, view = await to_thread.run_sync(
                    self._enclose, isolation, launch, self.access | access, Path(stack.enter_context(scratch))
                )
            try:
                output, errors = (on_output, on_complaint) if on_errors else (on_complaint, None)
                status = await self.children.run(launch, output, errors, stdin, meter)
            finally:
                with anyio.CancelScope(shield=True):
                    if isolation and view:
                        await to_thread.run_sync(isolation.correct, meter, view)
                    duration_s = round(anyio.current_time() - started_at, 3)
                    await self.report(Account(name, status, duration_s, self.used(access), meter))
            if view and not await anyio.Path(view.scratch / STARTED).exists():
                said = excerpts.from_output(last_words.decode(errors="replace"))
                raise HarnessError(
                    ErrorCode.BLOCKED,
                    f"The {self.runtime.used.name} runtime could not start `{name}`.\n{said}".strip(),
                    "Mend that, or change [runtime] in your config.toml.",
                )
        return status

    def _enclose(
        self, isolation: Isolation, launch: Launch, access: Access, scratch: Path
    ) -> tuple[Launch, View]:
        config, home = self.runtime.config, home_of(launch.env)
        make_private_folder(self.private_home)
        # So that `gc` sees it as in use.
        os.utime(self.private_home)
        private = Mount(home, self.private_home, is_writable=True)
        readable = [environment.SHIM, *access.readable, *(expanded(path, home) for path in config.readable)]
        writable = [*access.writable, *(expanded(path, home) for path in config.writable)]
        mounts = views.arranged(
            [
                *views.shared(isolation.tools(launch, home)),
                private,
                *views.shared(readable),
                *views.shared([*writable, self.checkout, scratch], is_writable=True),
                *views.git_mounts(self.checkout, self.git_dir, scratch),
            ],
            self.runtime.hidden,
            scratch,
        )
        views.make_mount_points(mounts, private)
        view = View(mounts, access.has_network, scratch)
        env = views.variables(launch.env, access) | {"HOME": str(home)}
        return isolation.enclose(replace(launch, env=env), view), view


def home_of(env: Mapping[str, str]) -> Path:
    home = Path(env.get("HOME", ""))
    return home if home.is_absolute() and home.name else Path("/home/harness")


def expanded(path: str, home: Path) -> Path:
    path = path.strip()
    return Path(os.path.normpath(f"{home}{path[1:]}" if path.startswith("~") else path))
