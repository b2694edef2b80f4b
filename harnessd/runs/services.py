"""What every flow of a run works with. `app.py` builds it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from harnessd.clock import Clock
from harnessd.execution import environment
from harnessd.execution.agents import Agent
from harnessd.execution.checks import Bench
from harnessd.execution.children import Children
from harnessd.execution.logs import Log
from harnessd.runs.folders import Caller, Folders
from harnessd.runs.git import Checkout, Git, GitProgram
from harnessd.runs.records import RunRecord
from harnessd.runs.worktree import Worktree
from harnessd.store.database import Store
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks, Signal


class Activities:
    """What is going on for each run, so that a pause or a cancel can stop it."""

    def __init__(self) -> None:
        self._scopes: dict[anyio.CancelScope, str] = {}

    @contextmanager
    def interruptible(self, run_id: str) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._scopes[scope] = run_id
            try:
                yield scope
            finally:
                del self._scopes[scope]

    def interrupt(self, run_id: str) -> None:
        for scope, owner in self._scopes.items():
            if owner == run_id:
                scope.cancel()


@dataclass(frozen=True)
class Services:
    """Whoever changes a run's worktree, or runs its children, holds `locks` for the run's id."""

    store: Store
    clock: Clock
    folders: Folders
    git_program: GitProgram
    children: Children
    agents: Mapping[str, Agent]
    slots: Pool
    interactive: Pool
    bulk: Pool
    dispatcher: Dispatcher
    locks: KeyedLocks = field(default_factory=KeyedLocks)
    activities: Activities = field(default_factory=Activities)
    queued: set[str] = field(default_factory=set)
    # `changed` fires when any run changes state; `stirred` also when one writes to a log.
    changed: Signal = field(default_factory=Signal)
    stirred: Signal = field(default_factory=Signal)

    @property
    def waiting_for_slot(self) -> str:
        return f"Waiting for a free slot (slots = {self.slots.size})."

    def git(self, cwd: Path | str, env: Mapping[str, str] = os.environ) -> Git:
        return Git(self.git_program, Path(cwd), environment.without_redirection(env))

    async def locate(self, cwd: str, env: Mapping[str, str] = os.environ) -> Checkout:
        return await self.interactive.run(self.git(cwd, env).locate)

    def worktree(self, run: RunRecord, env: Mapping[str, str] | None = None) -> Worktree:
        return Worktree(self.git(run.project, env or self.folders.git_env(run.id)), run, self.folders)

    def open_log(self, run_id: str, name: str) -> Log:
        return Log(self.folders.logs(run_id), name, self.stirred.fire)

    def bench(self, run_id: str, caller: Caller, checkout: Path, log_prefix: str, **variables: str) -> Bench:
        env = environment.in_checkout(caller.env, checkout, caller.source_folders)
        return Bench(
            self.children,
            self.clock,
            checkout,
            {**env, "HARNESS_RUN": run_id, **variables},
            lambda name: self.open_log(run_id, f"{log_prefix}{name}"),
        )
