"""The interface between the daemon and a coding agent: one turn in a workspace. adapters/agents implements it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from harness_protocol.runs import Usage
from harnessd.config.project import AgentDefinition
from harnessd.execution.logs import Log
from harnessd.policy.acts import Operation
from harnessd.workspace.instructions import NO_PROJECT_FILES, ProjectFiles
from harnessd.workspace.workspace import Workspace

FailureKind = Literal["auth", "rate_limit", "usage_limit", "network", "outage", "timeout", "crash", "refusal"]


@dataclass(frozen=True)
class Abilities:
    """What an adapter can do. docs/agents.md shows these, and the conformance tests hold it to them."""

    title: str
    asks: Literal["every call", "as the agent chooses", "never"]
    denial_reasons: Literal["at once", "in a further prompt", "no"]
    resumes: Literal["yes", "if the agent can", "no"]
    structured_output: Literal["native", "by prompt"]
    tokens: bool
    cost: Literal["yes", "if the agent reports it", "no"]
    reset_times: bool
    limits: str


@dataclass(frozen=True)
class TurnFailure:
    """Why a turn went wrong."""

    kind: FailureKind
    message: str
    fix: str = ""  # for the kinds that need a person
    resets_at: float | None = None  # the wall time at which a limit is lifted

    @property
    def needs_person(self) -> bool:
        return self.kind in ("auth", "outage")


@dataclass(frozen=True)
class ToolUse:
    """An agent's use of a tool. `tool` is the agent's own name for it, and `operation` what the policy judges."""

    id: str
    tool: str
    operation: Operation


class TurnMonitor(Protocol):
    """What an adapter reports to during a turn. It may cancel the turn at any of these calls."""

    def heartbeat(self) -> None:
        """Note that the agent has given a sign of life."""

    async def began(self, session: str) -> None:
        """Note that a conversation has begun. `session` is whatever the adapter needs in order to resume it."""

    def spent(self, usage: Usage, session: str | None = None, *, is_final: bool = False) -> None:
        """Note all that this turn has used so far. `session` replaces the earlier one, if it holds totals."""

    async def permit(self, call: ToolUse) -> str | None:
        """Return the reason to refuse a call, or None to allow it. It may wait long for a person."""

    async def finished(self, call: ToolUse, *, is_error: bool) -> None:
        """Note that a call has ended, whether or not the agent asked first."""


@dataclass(frozen=True)
class TurnRequest:
    """One prompt for an agent, with all that its adapter needs in order to run it."""

    name: str
    definition: AgentDefinition
    prompt: str
    output_schema: Mapping[str, Any] | None
    session: str | None  # from this agent's last turn
    max_cost_usd: float | None
    workspace: Workspace
    folder: Path  # the adapter's own, for as long as the worktree lasts
    log: Log
    monitor: TurnMonitor
    # The user's checkout of the project whose memory and runs the agent may look up, if it may.
    project: Path | None = None
    # The instructions, skills and subagents that it is given. A judge gets none, since the work could rewrite them.
    project_files: ProjectFiles = NO_PROJECT_FILES

    @property
    def worktree(self) -> Path:
        return self.workspace.path

    @property
    def env(self) -> Mapping[str, str]:
        return self.workspace.env


@dataclass(frozen=True)
class TurnResult:
    """How a turn ended."""

    answer: str = ""
    output: Any = None  # structured output that came apart from the answer; the caller validates either
    failure: TurnFailure | None = None
    out_of_budget: bool = False


class Agent(Protocol):
    """The adapter for one kind of agent program."""

    @property
    def abilities(self) -> Abilities: ...

    async def take_turn(self, turn: TurnRequest) -> TurnResult:
        """Let the agent work. Raises Unstartable if its program cannot be started."""
        ...

    def own_rules(self, env: Mapping[str, str], worktree: Path, folder: Path) -> list[str]:
        """Return the rules that allow the agent its own files and tools, such as its saved output and its subagents.

        `folder` is that of its turn. Does blocking I/O.
        """
        ...

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> list[str] | None:
        """Return the command with which a person can go on with a session, in the worktree. Does blocking I/O."""
        ...
