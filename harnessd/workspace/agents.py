"""What the engine needs from a coding agent. Adapters implement it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from harness_protocol.runs import Usage
from harnessd.config.project import AgentDefinition
from harnessd.execution.logs import Log
from harnessd.policy.acts import Operation
from harnessd.workspace.workspace import Cell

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
class Failure:
    """`resets_at` is a wall time. `fix` is for the kinds that need a person: auth and outage."""

    kind: FailureKind
    message: str
    fix: str = ""
    resets_at: float | None = None


@dataclass(frozen=True)
class ToolCall:
    id: str
    tool: str
    operation: Operation


class TurnMonitor(Protocol):
    """Whom an adapter reports to. It may cancel the turn at any of these calls."""

    def heartbeat(self) -> None:
        """The agent has given a sign of life."""

    async def began(self, session: str) -> None:
        """`session` is whatever the adapter needs in order to resume this conversation."""

    def spent(self, usage: Usage, session: str | None = None, *, is_final: bool = False) -> None:
        """All that this turn has used so far. `session` replaces the earlier one, if it holds totals."""

    async def permit(self, call: ToolCall) -> str | None:
        """The reason to refuse a call, or None. It may take a long time."""

    async def finished(self, call: ToolCall, *, is_error: bool) -> None:
        """A call has ended, whether or not the agent asked first."""


@dataclass(frozen=True)
class Turn:
    """`session` is from this agent's last turn. `folder` is the adapter's own, for as long as the worktree lasts."""

    name: str
    definition: AgentDefinition
    prompt: str
    output_schema: Mapping[str, Any] | None
    session: str | None
    max_cost_usd: float | None
    cell: Cell
    env: Mapping[str, str]
    folder: Path
    log: Log
    monitor: TurnMonitor

    @property
    def worktree(self) -> Path:
        return self.cell.checkout


@dataclass(frozen=True)
class TurnResult:
    """`output` is structured output that came apart from the answer. The engine validates either."""

    answer: str = ""
    output: Any = None
    failure: Failure | None = None
    out_of_budget: bool = False


class Agent(Protocol):
    @property
    def abilities(self) -> Abilities: ...

    async def take_turn(self, turn: Turn) -> TurnResult:
        """Let the agent work. Raises Unstartable if its program cannot be started."""
        ...

    def overflow(self, env: Mapping[str, str], worktree: Path) -> list[Path]:
        """Where the agent saves output that is too long for its model, which may then read it."""
        ...

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> list[str] | None:
        """The command with which a person can go on with that session, in the worktree."""
        ...
