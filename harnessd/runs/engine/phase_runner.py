"""Performs one step's phases. Their start is committed before they act, and each result after."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import anyio
from anyio.abc import TaskGroup

from harnessd.config.values import seconds
from harnessd.proof.baseline import Baseline
from harnessd.runs.engine import attempts
from harnessd.runs.engine.metrics import RunMetrics
from harnessd.runs.engine.preconditions import Superseded, require_current
from harnessd.runs.phases import base_checks
from harnessd.runs.phases.context import PerformPhase, PhaseContext, PhaseResult
from harnessd.runs.phases.run_workspaces import spec_for_run
from harnessd.runs.state import records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.workflow import states
from harnessd.workflow.planner import Start
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.workspaces import Workspaces


@dataclass(frozen=True)
class Resources:
    """What a driver holds while its run works, and lends to each phase."""

    slot: int
    baseline: Baseline
    # For work that outlasts a phase, such as checking the base while the agent takes its turn.
    background: TaskGroup


@dataclass(frozen=True)
class PhaseRunner:
    """Performs phases of any kind. `performers` has the function for each kind, from `app/features.py`."""

    store: Store
    workspaces: Workspaces
    worktrees: Worktrees
    performers: Mapping[str, PerformPhase]
    metrics: RunMetrics

    async def run(
        self,
        snapshot: RunSnapshot,
        step: Start,
        agents: Mapping[str, str],
        client_env: ClientEnv,
        resources: Resources,
    ) -> list[PhaseResult]:
        """Perform the phases in `agents` side by side, each with its agent, and return the recorded results."""
        runtime = await self.workspaces.open_runtime("checks", client_env.env)
        steps = [replace(step, phase=name, beside=()) for name in agents]
        phase_ids = await self._record_start(snapshot, step, steps, agents)
        spending: dict[int, PhaseRecord] = {}
        contexts = [
            PhaseContext(
                store=self.store,
                workspaces=self.workspaces,
                worktrees=self.worktrees,
                snapshot=snapshot,
                step=own_step,
                spec=spec_for_run(
                    self.store,
                    self.workspaces,
                    snapshot,
                    client_env,
                    runtime,
                    slot=resources.slot,
                    purpose=own_step.phase,
                    attempt=own_step.attempt,
                ),
                baseline=resources.baseline,
                phase_id=phase_id,
                agent=agents[own_step.phase],
                spending=spending,
            )
            for own_step, phase_id in zip(steps, phase_ids, strict=True)
        ]
        if contexts[0].phase.traits.changes_work and not snapshot.last_verdict:
            await base_checks.recall_base(contexts[0])
            resources.background.start_soon(base_checks.check_base_meanwhile, contexts[0])

        results: list[PhaseResult] = []

        async def perform(context: PhaseContext) -> None:
            results.append(await self._perform_and_record(context))

        async with anyio.create_task_group() as tasks:
            for context in contexts:
                tasks.start_soon(perform, context)
        return results

    async def _record_start(
        self, snapshot: RunSnapshot, step: Start, steps: list[Start], agents: Mapping[str, str]
    ) -> list[int]:
        """Move the run to the state for this step, and return the ids of the new phase records."""
        run_id = snapshot.run.id
        trigger = _trigger_for(snapshot, step)

        def begin_phase(db: Transaction) -> list[int]:
            state = require_current(db, snapshot).state
            if trigger and trigger in states.TABLE[state]:
                transitions.move(db, run_id, trigger)
            # A driver that met a fault while its run awaited a person has left its phase open.
            records.interrupt_running_phases(db, run_id)
            return [attempts.begin(db, snapshot, own_step, agents[own_step.phase]) for own_step in steps]

        return await self.store.write(begin_phase)

    async def _perform_and_record(self, context: PhaseContext) -> PhaseResult:
        result = await self._perform_within_limits(context)
        duration_s = context.stopwatch.elapsed_s()
        self.metrics.phase_ended(context.phase.role, duration_s, result)

        def finish_phase(db: Transaction) -> PhaseResult:
            if records.get_phase(db, context.phase_id).status != "running":
                raise Superseded
            return attempts.finish(db, context, duration_s, result)

        return await self.store.write(finish_phase)

    async def _perform_within_limits(self, context: PhaseContext) -> PhaseResult:
        """The run's time running out cuts a phase short. The phase's own `max_time` makes it a failed try."""
        phase = context.phase
        clock = context.stopwatch.clock
        run_time_left_s = None
        if not context.step.is_recheck and not phase.traits.needs_acceptance:
            run_time_left_s = context.snapshot.budgets.time_left_s(context.snapshot.history)
        with clock.limit(run_time_left_s):
            with clock.limit(seconds(phase.max_time) if phase.max_time else None):
                return await self.performers[phase.role](context)
            return PhaseResult(is_flawed=True, problem=f"It was stopped at its max_time = {phase.max_time}.")
        return PhaseResult(is_cut_short=True)


def _trigger_for(snapshot: RunSnapshot, step: Start) -> Trigger | None:
    """What leads to the state in which a run performs a phase. A phase that only plans leaves the state alone."""
    traits = snapshot.workflow.phase(step.phase).traits
    if traits.runs_checks or step.phase in snapshot.workflow.after_proof:
        return Trigger.VERIFY
    if traits.changes_work:
        return Trigger.IMPLEMENT
    return None
