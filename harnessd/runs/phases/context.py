"""What the engine hands to a kind of phase, and what it gets back."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from harness_protocol.errors import HarnessError
from harness_protocol.runs import Usage
from harnessd.clock import Stopwatch
from harnessd.execution.runtimes import Runtime
from harnessd.proof.baseline import Baseline
from harnessd.runs.services import Services
from harnessd.runs.state import records
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Transaction
from harnessd.workflow.definition import Phase
from harnessd.workflow.planner import Start
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger
from harnessd.workspace.folders import ClientEnv
from harnessd.workspace.sites import Site


@dataclass(frozen=True)
class PhaseContext:
    """Its user holds the run's lock, and the slot `slot`. `runtime` is the checks'.

    Turns that run side by side share `spending`, which says what each has used so far.
    """

    services: Services
    snapshot: RunSnapshot
    client_env: ClientEnv
    runtime: Runtime
    step: Start
    slot: int
    stopwatch: Stopwatch
    baseline: Baseline
    phase_id: int = 0
    agent: str = ""
    spending: dict[int, PhaseRecord] = field(default_factory=dict)

    @property
    def phase(self) -> Phase:
        return self.snapshot.workflow.phase(self.step.phase)

    @property
    def site(self) -> Site:
        run, step = self.snapshot.run, self.step
        return Site(
            services=self.services,
            checkout=run.checkout,
            base=run.base,
            config=self.snapshot.contract.config,
            client_env=self.client_env,
            runtime=self.runtime,
            slot=self.slot,
            logs=self.services.folders.logs(run.id),
            run_id=run.id,
            variables={
                "HARNESS_RUN": run.id,
                "HARNESS_PHASE": step.phase,
                "HARNESS_ATTEMPT": str(step.attempt),
            },
            stopwatch=self.stopwatch,
            say_waiting=partial(self.tell, "checks.queued"),
        )

    async def tell(self, event_type: EventType, summary: str, **facts: object) -> None:
        def record_progress(db: Transaction) -> None:
            records.record_event(db, self.snapshot.run.id, event_type, summary, **facts)

        await self.services.store.write(record_progress)


@dataclass(frozen=True)
class PhaseResult:
    """A phase that `is_cut_short`, is `blocked` or has `exhausted` a budget is not finished, and spends no attempt.

    One that `is_flawed` could not do its job, which is no verdict on the work. `artifacts` are saved with the result.
    """

    passed: bool = True
    tree: str | None = None
    problem: str | None = None
    usage: Usage = field(default_factory=Usage)
    blocked: HarnessError | None = None
    exhausted: Literal["cost", "tokens"] | None = None
    is_cut_short: bool = False
    is_flawed: bool = False
    artifacts: Mapping[str, Any] = field(default_factory=dict)
    context_hash: str | None = None

    @property
    def status(self) -> str:
        if self.is_cut_short or self.blocked or self.exhausted:
            return "interrupted"
        return "passed" if self.passed else "failed"


@dataclass(frozen=True)
class PhaseKind:
    """`trigger` leads to the state that a run is in while such a phase goes on, if it has one of its own."""

    trigger: Trigger | None
    perform: Callable[[PhaseContext], Awaitable[PhaseResult]]
