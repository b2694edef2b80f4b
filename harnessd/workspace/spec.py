"""The settings from which workspaces are made."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from harnessd.clock import Stopwatch
from harnessd.config.project import ProjectConfig
from harnessd.execution.runtimes import Runtime
from harnessd.git.repository import Checkout
from harnessd.workspace.client_env import ClientEnv


async def say_nothing(text: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class WorkspaceSpec:
    """Which project a piece of work is about, and how its commands are to run. It holds no resource.

    One spec serves for many workspaces: a proof checks several commits, each in a clean checkout of its own.
    """

    checkout: Checkout  # the user's own, from which untracked files are copied
    base: str  # the commit whose tracked files are never copied
    config: ProjectConfig
    client_env: ClientEnv
    runtime: Runtime  # that of the checks
    slot: int  # the caller holds this slot for as long as it uses the spec
    log_folder: Path
    stopwatch: Stopwatch  # stopped while the work waits for others
    owner: str | None = None  # the id that children and failed teardowns are reported under
    variables: Mapping[str, str] = field(default_factory=dict)  # the HARNESS_* that commands get
    say_waiting: Callable[[str], Awaitable[object]] = say_nothing

    def with_variables(self, **variables: str) -> Self:
        return replace(self, variables={**self.variables, **variables})
