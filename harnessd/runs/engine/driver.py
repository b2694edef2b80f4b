"""Takes one run through its steps. Each step's intent is committed before it acts, and its result after."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.config.values import seconds
from harnessd.execution import environment
from harnessd.git.repository import Saved
from harnessd.proof.baseline import Baseline
from harnessd.runs.commands.attached import ATTACHED_HINT
from harnessd.runs.engine import attempts
from harnessd.runs.engine.metrics import RunMetrics
from harnessd.runs.phases import base_checks
from harnessd.runs.phases.context import PhaseContext, PhaseKind, PhaseResult
from harnessd.runs.phases.run_workspaces import spec_for_run
from harnessd.runs.services import Services
from harnessd.runs.state import approvals, closing, questions, records, signoffs, transitions
from harnessd.runs.state.records import RunSnapshot
from harnessd.runs.worktrees import roots
from harnessd.runs.worktrees.merged_base import build_on_merge
from harnessd.runs.worktrees.saving import save_unfinished_work, save_work
from harnessd.runs.worktrees.vacating import vacate_worktree
from harnessd.store.transaction import Transaction
from harnessd.workflow import fallback, planner, states
from harnessd.workflow.artifact_kinds import PULL_REQUEST
from harnessd.workflow.planner import Ask, Proved, Start, Stop
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger

T = TypeVar("T")


class Superseded(Exception):
    """A person paused or cancelled the run before this write, which is therefore not made."""


class _Revised(Exception):
    """A person revised the contract, or saved an artifact, after this step was planned, so it must be planned again."""


class Driver:
    """The caller holds the run's lock."""

    def __init__(
        self,
        services: Services,
        kinds: Mapping[str, PhaseKind],
        metrics: RunMetrics,
        run_id: str,
        on_look: Callable[[], object],
    ) -> None:
        self._services = services
        self._kinds = kinds
        self._metrics = metrics
        self._run_id = run_id
        self._on_look = on_look
        self._env: Mapping[str, str] = {}

    async def drive(self, slot: int) -> None:
        snapshot = await self._load()
        bases: dict[str, Baseline] = {}
        try:
            async with anyio.create_task_group() as self._background:
                while (run := snapshot.run).is_driven:
                    base = Baseline(
                        self._services.store,
                        self._services.workspaces,
                        Saved(run.base, run.base_tree),
                        snapshot.contract.choices.must_pass,
                    )
                    with contextlib.suppress(_Revised):
                        await self._take_step(snapshot, slot, bases.setdefault(run.base, base))
                    snapshot = await self._load()
                self._background.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise _first_of(group) from None
        finally:
            await self._vacate_worktree()

    async def _take_step(self, snapshot: RunSnapshot, slot: int, base: Baseline) -> None:
        step = snapshot.next_step()
        if snapshot.run.state == RunState.PRODUCTION_VALIDATING and not _is_in_production(snapshot, step):
            failure = snapshot.progress.failure(snapshot.workflow.of_kind("production")[0])
            return await self._settle(
                snapshot,
                lambda db: transitions.move(
                    db, self._run_id, Trigger.REJECT, failure.problem if failure else None
                ),
            )
        if isinstance(step, Start):
            return await self._start(snapshot, step, slot, base)
        await self._vacate_worktree()
        match step:
            case Ask(None):
                await self._settle(snapshot, partial(questions.ask, snapshot=snapshot))
            case Ask(str(gate)):
                await self._settle(snapshot, partial(signoffs.ask, snapshot=snapshot, name=gate))
            case Proved():
                await self._settle(snapshot, partial(closing.conclude, snapshot=snapshot))
            case Stop("crashes"):
                await self._block_for_crashes(snapshot)
            # A reviewer may be wrong, and a published branch is worth keeping: a person decides those.
            case Stop("retries" | "no_repair", failure) if failure and failure.kind != "checks":
                reason = f"The phase {failure.name} has no repairs left. {failure.problem}"
                await self.move(
                    Trigger.BLOCK,
                    reason,
                    f'Say how to go on, with `hctl revise {self._run_id} "WHAT"`, or have it looked at again with '
                    f"`hctl verify {self._run_id}`. Or edit the worktree.",
                )
            case Stop():
                await self._fail(snapshot, step)
        return None

    async def _start(self, snapshot: RunSnapshot, step: Start, slot: int, base: Baseline) -> None:
        services, run, workflow = self._services, snapshot.run, snapshot.workflow
        if step.phase in workflow.after_proof and not run.merged_commit and run.tree != snapshot.passed_tree:
            step = Start(workflow.proof, step.attempt)
        phase, last = workflow.phase(step.phase), snapshot.last_finished
        if phase.kind == "agent" and run.is_attached:
            await self._vacate_worktree()
            return await self._hand_back(snapshot)
        if run.merged_commit and await self._changes_merged_work(snapshot, phase.role):
            return await build_on_merge(services.store, services.worktrees, snapshot)
        if phase.kind == PULL_REQUEST and await self._settle(
            snapshot, partial(approvals.hold_for_findings, snapshot=snapshot)
        ):
            return None
        if phase.read_only and last and last.kind == "agent":
            saved = (
                await save_work(services.store, run, services.worktree(run), f"Phase {last.name}")
            ).branch
            snapshot = replace(snapshot, run=structs.replace(run, head=saved.commit, tree=saved.tree))
        now = services.clock.wall()
        cast = {
            name: fallback.choose(*snapshot.roster(name), snapshot.history, now)
            if phase.kind == "agent"
            else ""
            for name in (step.phase, *step.beside)
        }
        if agents := {name: agent for name, agent in cast.items() if isinstance(agent, str)}:
            return await self._perform(snapshot, step, agents, slot, base)
        await self._vacate_worktree()
        waits = (wait for wait in cast.values() if isinstance(wait, fallback.Wait))
        return await self._wait_out_limit(snapshot, min(waits, key=lambda wait: wait.until))

    async def _changes_merged_work(self, snapshot: RunSnapshot, role: str) -> bool:
        if role != "checks":
            return role == "agent"
        worktree = self._services.worktree(snapshot.run)
        return await to_thread.run_sync(
            lambda: worktree.present_tree() != worktree.project.tree_of(str(snapshot.run.merged_head))
        )

    async def _vacate_worktree(self) -> None:
        """A run that is not working holds nothing that its setup started."""
        services = self._services
        await vacate_worktree(
            services.store, services.workspaces, services.worktrees, self._run_id, self._env
        )

    async def _settle(self, snapshot: RunSnapshot, write: Callable[[Transaction], T]) -> T:
        def settle_run(db: Transaction) -> T:
            self._require_current(db, snapshot)
            return write(db)

        return await self._services.store.write(settle_run)

    async def move(self, trigger: Trigger, reason: str | None, fix: str = "") -> None:
        def leave_working(db: Transaction) -> None:
            self._require_working(db)
            transitions.move(db, self._run_id, trigger, reason, fix)

        await self._services.store.write(leave_working)

    async def _load(self) -> RunSnapshot:
        await roots.replace_if_removed(self._services, self._run_id)
        self._on_look()
        return await self._services.store.read(lambda db: records.load(db, self._run_id))

    async def _perform(
        self, snapshot: RunSnapshot, step: Start, agents: Mapping[str, str], slot: int, base: Baseline
    ) -> None:
        """`agents` has the phases that are to run side by side, with who takes each."""
        services, run, workflow = self._services, snapshot.run, snapshot.workflow
        kind = self._kinds[workflow.phase(step.phase).role]
        if (client_env := services.env_store.load(run.id)) is None:
            raise HarnessError(
                ErrorCode.BLOCKED,
                "The environment that this run was started with is gone.",
                "Open a shell that has it.",
            )
        self._env = environment.in_checkout(
            client_env.env, services.folders.worktree(run.id), client_env.checkouts
        )
        runtime = await services.workspaces.open_runtime("checks", client_env.env)
        steps = [replace(step, phase=name, beside=()) for name in agents]
        trigger = Trigger.VERIFY if step.phase in workflow.after_proof else kind.trigger

        def begin_phase(db: Transaction) -> list[int]:
            if trigger in states.TABLE[self._require_current(db, snapshot).state] and trigger:
                transitions.move(db, run.id, trigger)
            # A driver that met a fault while its run awaited a person has left its phase open.
            db.execute(
                "UPDATE phases SET status = 'interrupted' WHERE run = ? AND status = 'running'", run.id
            )
            return [attempts.begin(db, snapshot, each, agents[each.phase]) for each in steps]

        spending: dict[int, PhaseRecord] = {}
        jobs = [
            PhaseContext(
                store=services.store,
                workspaces=services.workspaces,
                worktrees=services.worktrees,
                snapshot=snapshot,
                step=each,
                spec=spec_for_run(
                    services.store,
                    services.workspaces,
                    snapshot,
                    client_env,
                    runtime,
                    slot=slot,
                    purpose=each.phase,
                    attempt=each.attempt,
                ),
                baseline=base,
                phase_id=row,
                agent=agents[each.phase],
                spending=spending,
            )
            for each, row in zip(steps, await services.store.write(begin_phase), strict=True)
        ]
        if kind.trigger == Trigger.IMPLEMENT and not snapshot.last_verdict:
            await base_checks.recall_base(jobs[0])
            self._background.start_soon(base_checks.check_base_meanwhile, jobs[0])
        results: list[PhaseResult] = []
        async with anyio.create_task_group() as beside:
            for job in jobs:
                beside.start_soon(self._attempt, kind, job, results)
        # Only now, so that the phases beside one that is blocked are not lost.
        if blocked := next((result.blocked for result in results if result.blocked), None):
            await self.move(Trigger.BLOCK, blocked.message, blocked.hint)
        elif budget := next((result.exhausted for result in results if result.exhausted), None):
            await self._fail(replace(await self._load(), run=run), Stop(budget))

    async def _attempt(self, kind: PhaseKind, job: PhaseContext, results: list[PhaseResult]) -> None:
        snapshot, phase = job.snapshot, job.phase
        is_budgeted = not job.step.is_recheck and phase.kind != "production"
        # This is what is left if the run's own time runs out.
        result = PhaseResult(is_cut_short=True)
        with job.stopwatch.clock.limit(
            snapshot.budgets.time_left_s(snapshot.history) if is_budgeted else None
        ):
            with job.stopwatch.clock.limit(seconds(phase.max_time) if phase.max_time else None) as own_limit:
                result = await kind.perform(job)
            if own_limit.cancelled_caught:
                result = PhaseResult(
                    is_flawed=True, problem=f"It was stopped at its max_time = {phase.max_time}."
                )
        duration_s = job.stopwatch.elapsed_s()
        self._metrics.phase_ended(phase.role, duration_s, result)

        def finish_phase(db: Transaction) -> PhaseResult:
            if db.value("SELECT status FROM phases WHERE id = ?", job.phase_id) != "running":
                raise Superseded
            return attempts.finish(db, job, duration_s, result)

        results.append(await self._services.store.write(finish_phase))

    async def _hand_back(self, snapshot: RunSnapshot) -> None:
        verdict = snapshot.last_verdict
        reason = verdict.problem if verdict else None
        await self._settle(
            snapshot, lambda db: transitions.move(db, self._run_id, Trigger.IMPLEMENT, reason, ATTACHED_HINT)
        )

    async def _wait_out_limit(self, snapshot: RunSnapshot, wait: fallback.Wait) -> None:
        def wait_out_limit(db: Transaction) -> None:
            self._require_current(db, snapshot)
            if fallback.limits_in_a_row(snapshot.history) >= fallback.MAX_LIMITS_IN_A_ROW:
                reason = f"{fallback.MAX_LIMITS_IN_A_ROW} turns in a row met a limit. {wait.turn.problem}"
                return transitions.move(
                    db,
                    self._run_id,
                    Trigger.BLOCK,
                    reason,
                    "Look at the agent's account, and at the network.",
                )
            until = datetime.fromtimestamp(wait.until).astimezone()
            reason = f"Waiting until {until:%Y-%m-%d %H:%M %Z}. {wait.turn.problem or ''}".strip()
            return transitions.move(db, self._run_id, Trigger.PAUSE, reason, resumes_at=wait.until)

        await self._services.store.write(wait_out_limit)

    async def _fail(self, snapshot: RunSnapshot, stop: Stop) -> None:
        # If this fails, the work is still in the worktree, and `gc` will keep it there.
        with contextlib.suppress(HarnessError):
            await save_unfinished_work(
                self._services.store, snapshot.run, self._services.worktree(snapshot.run)
            )

        def fail_run(db: Transaction) -> None:
            self._require_current(db, snapshot)
            transitions.move(db, self._run_id, Trigger.FAIL, _explanation(snapshot, stop))

        await self._services.store.write(fail_run)

    async def _block_for_crashes(self, snapshot: RunSnapshot) -> None:
        def block_for_crashes(db: Transaction) -> None:
            self._require_working(db)
            # This ends the row of crashes, so that `resume` gets a fresh allowance.
            db.update("phases", snapshot.history[-1].id, status="interrupted")
            reason = f"The daemon died {planner.MAX_CRASHES_IN_A_ROW} times in a row during this run."
            transitions.move(
                db, self._run_id, Trigger.BLOCK, reason, "Look for the cause in `hctl daemon logs`."
            )

        await self._services.store.write(block_for_crashes)

    def _require_working(self, db: Transaction) -> records.RunRecord:
        if (run := records.get(db, self._run_id)).state not in states.WORKING:
            raise Superseded
        return run

    def _require_current(self, db: Transaction, snapshot: RunSnapshot) -> records.RunRecord:
        run, now = self._require_working(db), records.load(db, self._run_id)
        if (run.contract_hash, now.artifacts) != (snapshot.run.contract_hash, snapshot.artifacts):
            raise _Revised
        return run


def _first_of(error: Exception) -> Exception:
    return _first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _is_in_production(snapshot: RunSnapshot, step: planner.Step) -> bool:
    name = step.phase if isinstance(step, Start) else step.gate if isinstance(step, Ask) else None
    return step in (Proved(), Stop("crashes")) or name in snapshot.workflow.of_kind("production")


def _explanation(snapshot: RunSnapshot, stop: Stop) -> str:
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
