"""What the engine needs from a coding agent. Adapters implement it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness_protocol.errors import HarnessError
from harness_protocol.runs import Usage
from harnessd.config.project import AgentDefinition
from harnessd.execution.logs import Log
from harnessd.policy.tools import ToolUse


@dataclass(frozen=True)
class Turn:
    """`denial` gives the reason to refuse a tool call, or None.

    `session` is from this agent's last turn. `on_session` hears of this turn's early, in case it is cut short.
    """

    definition: AgentDefinition
    prompt: str
    worktree: Path
    env: Mapping[str, str]
    log: Log
    denial: Callable[[ToolUse], str | None]
    session: str | None
    on_session: Callable[[str], None]
    max_cost_usd: float | None


@dataclass(frozen=True)
class TurnResult:
    """`problem` is how a turn went wrong; the checks still decide. `blocked` needs a person to fix it."""

    usage: Usage = field(default_factory=Usage)
    session: str | None = None
    problem: str | None = None
    blocked: HarnessError | None = None
    out_of_budget: bool = False


class Agent(Protocol):
    async def take_turn(self, turn: Turn) -> TurnResult:
        """Let the agent work. Raises Unstartable if its program cannot be started."""
        ...

    def conversation(self, definition: AgentDefinition, session: str) -> list[str] | None:
        """The command with which a person can go on with that session, in the worktree."""
        ...
