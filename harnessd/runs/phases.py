"""What the engine hands to a kind of phase, and what it gets back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from harness_protocol.errors import HarnessError
from harness_protocol.runs import Usage
from harnessd.runs.folders import Caller
from harnessd.runs.planner import Start
from harnessd.runs.records import Dossier
from harnessd.runs.services import Services
from harnessd.runs.states import Trigger


@dataclass(frozen=True)
class Assignment:
    services: Services
    dossier: Dossier
    caller: Caller
    step: Start

    @property
    def variables(self) -> dict[str, str]:
        return {"HARNESS_PHASE": self.step.phase, "HARNESS_ATTEMPT": str(self.step.attempt)}


@dataclass(frozen=True)
class PhaseResult:
    """With `blocked`, the phase is not finished, and spends no attempt."""

    passed: bool = True
    tree: str | None = None
    problem: str | None = None
    usage: Usage = field(default_factory=Usage)
    session: str | None = None
    blocked: HarnessError | None = None
    out_of_budget: bool = False


@dataclass(frozen=True)
class PhaseKind:
    """`trigger` leads to the state that a run is in while such a phase goes on."""

    trigger: Trigger
    perform: Callable[[Assignment], Awaitable[PhaseResult]]
