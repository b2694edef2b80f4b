"""Takes one run through its steps: load it, ask the planner, carry the step out, and again until it stops.

The driver keeps nothing between steps that the database does not have, so a new one can take over at any point.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.execution import environment
from harnessd.git.repository import Saved
from harnessd.proof.baseline import Baseline
from harnessd.runs.engine.phase_runner import PhaseRunner, Resources
from harnessd.runs.engine.preconditions import Outdated, require_current, require_working
from harnessd.runs.phases.context import PhaseResult
from harnessd.runs.state import (
    approvals,
    batches,
    closing,
    declining,
    gates,
    questions,
    records,
    transitions,
    updates,
    usage_limits,
)
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.base_outcomes import StoredOutcomes
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.state.transitions import ATTACHED_HINT
from harnessd.runs.worktrees import roots
from harnessd.runs.worktrees.merged_base import build_on_merge
from harnessd.runs.worktrees.saving import save_unfinished_work, save_work
from harnessd.runs.worktrees.updating import make_update
from harnessd.runs.worktrees.vacating import vacate_worktree
from harnessd.store.transaction import Transaction
from harnessd.workflow import fallback, planner
from harnessd.workflow.phase_kinds import PhaseTraits
from harnessd.workflow.planner import Ask, Declined, Proved, Start, Stop
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger
from harnessd.workspace.client_env import ClientEnv

T = TypeVar("T")
_MAX_QUOTED_CHARS = 2000


class Driver:
    """Drives one run. Whoever calls `drive` holds the run's lock and a slot."""

    def __init__(
        self, phase_runner: PhaseRunner, activity: RunActivity, run_id: str, on_load: Callable[[], object]
    ) -> None:
        self._phase_runner = phase_runner
        self._activity = activity
        self._store = phase_runner.store
        self._workspaces = phase_runner.workspaces
        self._worktrees = phase_runner.worktrees
        self._run_id = run_id
        self._on_load = on_load
        # What the worktree's teardown gets, once a phase has run.
        self._teardown_env: Mapping[str, str] = {}

    async def drive(self, slot: int) -> None:
        """Take steps until the run is no longer the engine's to drive."""
        snapshot = await self._load()
        # By the base's commit, which changes if the run goes on from merged work.
        baselines: dict[str, Baseline] = {}
        try:
            async with anyio.create_task_group() as background:
                while snapshot.run.is_driven:
                    baseline = baselines.setdefault(snapshot.run.base, self._new_baseline(snapshot))
                    with suppress(Outdated):
                        await self._take_step(snapshot, Resources(slot, baseline, background))
                    snapshot = await self._load()
                background.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise _first_of(group) from None
        finally:
            await self._vacate_worktree()

    async def block(self, reason: str, fix: str) -> None:
        """Have the run wait for a person."""

        def leave_working(db: Transaction) -> None:
            require_working(db, self._run_id)
            transitions.move(db, self._run_id, Trigger.BLOCK, reason, fix)

        await self._store.write(leave_working)

    async def _take_step(self, snapshot: RunSnapshot, resources: Resources) -> None:
        update = snapshot.requested_update
        if update and await make_update(self._store, self._worktrees, snapshot, update):
            return
        step = snapshot.next_step()
        if snapshot.run.state == RunState.PRODUCTION_VALIDATING and not _is_in_production(snapshot, step):
            await self._return_from_production(snapshot)
            return
        if _is_left_empty_by_update(snapshot, step):
            await self._end_empty_update(snapshot)
            return
        if isinstance(step, Start):
            await self._start(snapshot, step, resources)
            return
        await self._vacate_worktree()
        match step:
            case Declined(turn) if turn.name == snapshot.workflow.resolver:
                await self._block_unresolved(
                    snapshot, f"The agent gave up: {turn.conclusion.text[-_MAX_QUOTED_CHARS:]}"
                )
            case Stop("resolutions", failure) if failure:
                limit = snapshot.budgets.resolutions
                await self._block_unresolved(
                    snapshot, f"No turns are left (max_resolutions = {limit}). {failure.problem}"
                )
            case Declined(turn):
                await self._save_unchecked_work(snapshot)
                await self._write(snapshot, partial(declining.hear, snapshot=snapshot, turn=turn))
            case Ask(None):
                await self._save_unchecked_work(snapshot)
                await self._write(snapshot, partial(questions.ask, snapshot=snapshot))
            case Ask(str(gate)):
                await self._write(snapshot, partial(gates.ask, snapshot=snapshot, name=gate))
            case Proved():
                await self._write(snapshot, partial(closing.conclude, snapshot=snapshot))
            case Stop("crashes"):
                await self._block_for_crashes(snapshot)
            # A reviewer may be wrong, and a published branch is worth keeping: a person decides those.
            case Stop("attempts" | "same_tree", failure) if failure and snapshot.progress.judged == "failed":
                await self.block(
                    f"The checks pass, but the second reader's findings stand. {failure.problem}",
                    f'Say how to go on, with `hctl revise {self._run_id} "WHAT"`. If it is wrong, '
                    f"`hctl verify {self._run_id}` goes by the checks alone. Or edit the worktree.",
                )
            case Stop("retries" | "no_repair", failure) if failure and not failure.traits.runs_checks:
                await self.block(
                    f"The phase {failure.name} has no repairs left. {failure.problem}",
                    f'Say how to go on, with `hctl revise {self._run_id} "WHAT"`, or have it looked at again with '
                    f"`hctl verify {self._run_id}`. Or edit the worktree.",
                )
            case Stop():
                await self._fail(snapshot, step)

    async def _start(self, snapshot: RunSnapshot, step: Start, resources: Resources) -> None:
        """Perform a phase, unless something else must happen first."""
        run = snapshot.run
        workflow = snapshot.workflow
        if step.phase in workflow.after_proof and not run.merged_commit and run.tree != snapshot.passed_tree:
            step = Start(workflow.proof, step.attempt)
        traits = workflow.phase(step.phase).traits
        if traits.is_agent_turn and run.is_attached:
            await self._hand_back_to_attached_agent(snapshot)
            return
        if run.merged_commit and await self._changes_merged_work(snapshot, traits):
            await build_on_merge(self._store, self._worktrees, snapshot)
            return
        if traits.publishes and await self._write(
            snapshot, partial(approvals.hold_for_findings, snapshot=snapshot)
        ):
            return
        if traits.only_reads:
            snapshot = await self._save_last_turn(snapshot)
        if traits.is_agent_turn and await self._block_if_batch_is_spent(snapshot):
            return
        now = self._workspaces.clock.wall()
        limits = await self._store.read(lambda db: usage_limits.in_force(db, snapshot, now))
        agents, waits = _choose_agents(snapshot, step, limits, now)
        if agents:
            await self._perform(snapshot, step, agents, resources)
        else:
            await self._wait_out_limit(snapshot, min(waits, key=lambda wait: wait.until))

    async def _perform(
        self, snapshot: RunSnapshot, step: Start, agents: Mapping[str, str], resources: Resources
    ) -> None:
        client_env = await to_thread.run_sync(self._load_client_env)
        results: list[PhaseResult] = []
        with self._activity.interruptible(self._run_id):
            results = await self._phase_runner.run(snapshot, step, agents, client_env, resources)
        # Only once all have ended, so that the phases beside one that is blocked are not lost.
        for result in results:
            if result.blocked:
                await self.block(result.blocked.message, result.blocked.hint)
                return
        for result in results:
            if result.exhausted:
                await self._fail(replace(await self._load(), run=snapshot.run), Stop(result.exhausted))
                return

    def _load_client_env(self) -> ClientEnv:
        """Does blocking I/O."""
        client_env = self._worktrees.env_store.load(self._run_id)
        if client_env is None:
            message = "The environment that this run was started with is gone."
            raise HarnessError(ErrorCode.BLOCKED, message, "Open a shell that has it.")
        folder = self._worktrees.folders.worktree(self._run_id)
        self._teardown_env = environment.in_checkout(client_env.env, folder, client_env.checkouts)
        return client_env

    async def _save_last_turn(self, snapshot: RunSnapshot) -> RunSnapshot:
        """A read-only phase sees a commit, so the work of a turn just before it is committed first."""
        last = snapshot.last_finished
        if last is None or not last.traits.changes_work:
            return snapshot
        run = snapshot.run
        saving = await save_work(self._store, run, await self._worktrees.open(run), f"Phase {last.name}")
        return replace(snapshot, run=structs.replace(run, head=saving.branch.commit, tree=saving.branch.tree))

    async def _changes_merged_work(self, snapshot: RunSnapshot, traits: PhaseTraits) -> bool:
        """Whether a phase begins a new change on top of work that is merged: a turn, or checks of later edits."""
        if not traits.runs_checks:
            return traits.changes_work
        worktree = await self._worktrees.open(snapshot.run)
        return await to_thread.run_sync(
            lambda: worktree.present_tree() != worktree.project_git.tree_of(str(snapshot.run.merged_head))
        )

    async def _return_from_production(self, snapshot: RunSnapshot) -> None:
        failure = snapshot.progress.failure(snapshot.workflow.production_phases[0])
        reason = failure.problem if failure else None
        await self._write(snapshot, lambda db: transitions.move(db, self._run_id, Trigger.REJECT, reason))

    async def _hand_back_to_attached_agent(self, snapshot: RunSnapshot) -> None:
        await self._vacate_worktree()
        reason = snapshot.last_verdict.problem if snapshot.last_verdict else None
        await self._write(
            snapshot, lambda db: transitions.move(db, self._run_id, Trigger.IMPLEMENT, reason, ATTACHED_HINT)
        )

    async def _block_if_batch_is_spent(self, snapshot: RunSnapshot) -> bool:
        batch = snapshot.run.batch
        if not batch or not await self._store.read(lambda db: batches.over_budget(db, batch)):
            return False
        await self._vacate_worktree()
        await self._save_unchecked_work(snapshot)
        await self._write(snapshot, partial(batches.block_if_over_budget, run_id=self._run_id))
        return True

    async def _wait_out_limit(self, snapshot: RunSnapshot, wait: fallback.Wait) -> None:
        """Pause until an agent's limit should have ended, or block if limits keep coming."""

        def wait_out_limit(db: Transaction) -> None:
            require_current(db, snapshot)
            if fallback.limits_in_a_row(snapshot.history) >= fallback.MAX_LIMITS_IN_A_ROW:
                reason = f"{fallback.MAX_LIMITS_IN_A_ROW} turns in a row met a limit. {wait.turn.problem}"
                fix = "Look at the agent's account, and at the network."
                transitions.move(db, self._run_id, Trigger.BLOCK, reason, fix)
            else:
                usage_limits.pause(db, self._run_id, wait)

        await self._vacate_worktree()
        await self._store.write(wait_out_limit)

    async def _save_unchecked_work(self, snapshot: RunSnapshot) -> None:
        """Commit what a turn has left, when the run stops before the checks would."""
        if not snapshot.run.is_attached and snapshot.history and snapshot.history[-1].traits.changes_work:
            await self._save_unfinished_work(snapshot)

    async def _save_unfinished_work(self, snapshot: RunSnapshot) -> None:
        # If this fails, the work is still in the worktree, and `gc` will keep it there.
        with suppress(HarnessError):
            await save_unfinished_work(self._store, snapshot.run, await self._worktrees.open(snapshot.run))

    async def _fail(self, snapshot: RunSnapshot, stop: Stop) -> None:
        await self._save_unfinished_work(snapshot)

        def fail_run(db: Transaction) -> None:
            require_current(db, snapshot)
            transitions.move(db, self._run_id, Trigger.FAIL, _explain_failure(snapshot, stop))

        await self._store.write(fail_run)

    async def _end_empty_update(self, snapshot: RunSnapshot) -> None:
        """If git itself finds the change in the new base, the run is done. An agent's word for that is not enough."""
        await self._vacate_worktree()
        if snapshot.progress.has_resolved:
            await self._block_unresolved(
                snapshot,
                "The resolution leaves nothing of the run's own change. "
                f"If that is right, end the run with `hctl cancel {self._run_id}`.",
            )
            return
        reason = "All of its change was in what it was updated to, so nothing was merged."
        await self._write(
            snapshot, lambda db: transitions.move(db, self._run_id, Trigger.ACCEPT_NO_CHANGE, reason)
        )

    async def _block_unresolved(self, snapshot: RunSnapshot, why: str) -> None:
        """Work that had passed is not failed because it does not fit newer work. A person decides between the two."""
        await self._save_unchecked_work(snapshot)
        reason = f"The work does not fit what was merged into it. {why}"
        fix = (
            f'Say which should give way, with `hctl revise {self._run_id} "WHAT"`. If you change the target instead, '
            f"go on with `hctl update {self._run_id}`. Or edit the worktree."
        )

        def block_unresolved(db: Transaction) -> None:
            require_working(db, self._run_id)
            updates.allow_more_resolutions(db, snapshot)
            transitions.move(db, self._run_id, Trigger.BLOCK, reason, fix)

        await self._store.write(block_unresolved)

    async def _block_for_crashes(self, snapshot: RunSnapshot) -> None:
        def block_for_crashes(db: Transaction) -> None:
            require_working(db, self._run_id)
            # This ends the row of crashes, so that `resume` gets a fresh allowance.
            records.update_phase(db, snapshot.history[-1].id, status="interrupted")
            reason = f"The daemon died {planner.MAX_CRASHES_IN_A_ROW} times in a row during this run."
            transitions.move(
                db, self._run_id, Trigger.BLOCK, reason, "Look for the cause in `hctl daemon logs`."
            )

        await self._store.write(block_for_crashes)

    async def _write(self, snapshot: RunSnapshot, write: Callable[[Transaction], T]) -> T:
        """Make a write that was decided from `snapshot`, unless the run has changed since."""

        def settle_run(db: Transaction) -> T:
            require_current(db, snapshot)
            return write(db)

        return await self._store.write(settle_run)

    async def _load(self) -> RunSnapshot:
        await roots.replace_if_removed(self._store, self._worktrees, self._run_id)
        self._on_load()
        return await self._store.read(lambda db: records.load(db, self._run_id))

    def _new_baseline(self, snapshot: RunSnapshot) -> Baseline:
        base = Saved(snapshot.run.base, snapshot.run.base_tree)
        return Baseline(
            StoredOutcomes(self._store, self._workspaces.clock),
            self._workspaces,
            base,
            snapshot.contract.choices.must_pass,
        )

    async def _vacate_worktree(self) -> None:
        """Run the teardown: a run that is not working holds nothing that its setup started."""
        await vacate_worktree(
            self._store, self._workspaces, self._worktrees, self._run_id, self._teardown_env
        )


def _choose_agents(
    snapshot: RunSnapshot, step: Start, limits: Sequence[PhaseRecord], now: float
) -> tuple[dict[str, str], list[fallback.Wait]]:
    """The step's phases that can start, each with its agent if it has one, and the waits of those that cannot."""
    if not snapshot.workflow.phase(step.phase).traits.is_agent_turn:
        return {step.phase: ""}, []
    agents = {}
    waits = []
    for name in (step.phase, *step.beside):
        choice = fallback.choose(*snapshot.candidate_agents(name), [*snapshot.history, *limits], now)
        if isinstance(choice, fallback.Wait):
            waits.append(choice)
        else:
            agents[name] = choice
    return agents, waits


def _is_left_empty_by_update(snapshot: RunSnapshot, step: planner.Step) -> bool:
    """Whether work that had passed no longer differs from its base, and no person has been told of that yet."""
    run = snapshot.run
    progress = snapshot.progress
    if not progress.is_fitting_to_update or run.tree != run.base_tree or progress.has_untouched_conflicts:
        return False
    if not progress.has_resolved:
        return run.state == RunState.VERIFYING
    return planner.phase_of(step) == snapshot.workflow.resolver and progress.resolutions_spent > 0


def _is_in_production(snapshot: RunSnapshot, step: planner.Step) -> bool:
    """Whether a run that is being validated can take this step without going back to its work."""
    if step in (Proved(), Stop("crashes")):
        return True
    name = planner.phase_of(step)
    return name is not None and snapshot.workflow.phase(name).traits.needs_acceptance


def _explain_failure(snapshot: RunSnapshot, stop: Stop) -> str:
    config = snapshot.contract.config
    cause = {
        "attempts": f"No attempts are left (max_attempts = {config.max_attempts}).",
        "time": f"The time is used up (max_time = {config.max_time}).",
        "cost": f"The cost limit is reached (max_cost_usd = {config.max_cost_usd}).",
        "tokens": f"The token limit is reached (max_tokens = {config.max_tokens}).",
        "same_tree": "The same tree failed twice, so the agent is making no progress.",
        "no_repair": "The workflow has no repair for this phase.",
        "retries": "The phase has no retries left.",
    }[stop.cause]
    latest = (snapshot.last_turn, stop.failure or snapshot.last_verdict)
    return " ".join([cause, *(record.problem for record in latest if record and record.problem)])


def _first_of(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
