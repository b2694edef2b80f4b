"""What the driver hands to a kind of phase, and what it gets back."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from harness_protocol.errors import HarnessError
from harness_protocol.runs import Usage
from harnessd.clock import Stopwatch
from harnessd.proof.baseline import Baseline
from harnessd.runs.phases import run_workspaces
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.event_types import EventType
from harnessd.workflow.definition import Phase
from harnessd.workflow.planner import Start
from harnessd.workflow.progress import PhaseRecord
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspaces import Workspaces


@dataclass(frozen=True, kw_only=True)
class PhaseContext:
    """One attempt of one phase, with the parts that every kind of phase uses.

    A kind that needs more, such as the agents, is given that when app/features.py declares it. The caller holds the
    run's lock, and the slot that `spec` names.
    """

    store: Store
    workspaces: Workspaces
    worktrees: Worktrees
    snapshot: RunSnapshot  # the run, as it was when this step was planned
    step: Start
    spec: WorkspaceSpec  # for the workspaces of this attempt
    baseline: Baseline
    phase_id: int = 0  # this attempt's row in `phases`
    agent: str = ""  # the agent that takes the turn, if the phase has one
    # What each of the turns that run side by side has used so far, by `phase_id`. They share this dict.
    spending: dict[int, PhaseRecord] = field(default_factory=dict)

    @property
    def phase(self) -> Phase:
        return self.snapshot.workflow.phase(self.step.phase)

    @property
    def client_env(self) -> ClientEnv:
        return self.spec.client_env

    @property
    def stopwatch(self) -> Stopwatch:
        """The time that this attempt has worked, less its waits for a person or for other checks."""
        return self.spec.stopwatch

    @property
    def label(self) -> str:
        """The name of this attempt in the names of its logs."""
        return f"{self.step.phase}-{self.step.attempt}"

    @property
    def agent_folder(self) -> Path:
        """Where the adapter keeps the agent's files. A phase that only reads has a conversation of its own."""
        conversation = self.agent
        if self.phase.read_only:
            conversation += f"/{self.step.phase}"
        return self.workspaces.folders.agent(self.snapshot.run.id, conversation)

    async def open_worktree(self) -> Worktree:
        return await self.worktrees.open(self.snapshot.run, self.client_env.env)

    async def tell(self, event_type: EventType, summary: str, **facts: object) -> None:
        """Record an event of the run, which whoever follows it sees at once."""
        await run_workspaces.tell(self.store, self.snapshot.run.id, event_type, summary, **facts)


@dataclass(frozen=True)
class PhaseResult:
    """How an attempt ended. One that is cut short, blocked or out of budget is not finished, and spends no attempt."""

    passed: bool = True
    tree: str | None = None  # the tree that was judged
    problem: str | None = None
    usage: Usage = field(default_factory=Usage)
    blocked: HarnessError | None = None  # what a person must fix before the run can go on
    exhausted: Literal["cost", "tokens"] | None = None  # the run's budget that ran out
    is_cut_short: bool = False
    is_flawed: bool = False  # the phase could not do its job, which is no verdict on the work
    artifacts: Mapping[str, Any] = field(default_factory=dict)  # saved with the result
    context_hash: str | None = None  # the digest of the memories in the prompt

    @property
    def status(self) -> str:
        if self.is_cut_short or self.blocked or self.exhausted:
            return "interrupted"
        return "passed" if self.passed else "failed"


# The function that performs one kind of phase.
PerformPhase = Callable[[PhaseContext], Awaitable[PhaseResult]]
