"""Takes one run through its steps. Each step's intent is committed before it acts, and its result after."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime

import anyio
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.clock import Stopwatch
from harnessd.runs import approvals, baseline, planner, records, roster, states, tenancies, transitions
from harnessd.runs.attached import ATTACHED_HINT
from harnessd.runs.baseline import Baseline
from harnessd.runs.git import Saved
from harnessd.runs.metrics import RunMetrics
from harnessd.runs.phases import Assignment, PhaseKind, PhaseResult
from harnessd.runs.planner import Proved, Start, Stop
from harnessd.runs.records import Dossier
from harnessd.runs.saving import save_work
from harnessd.runs.services import Services
from harnessd.runs.states import Trigger
from harnessd.store.transaction import Transaction


class Superseded(Exception):
    """A person paused or cancelled the run before this write, which is therefore not made."""


class _Revised(Exception):
    """A person revised the contract after this step was planned, so it must be planned again."""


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
        dossier = await self._load()
        base = Baseline(Saved(dossier.run.base, dossier.run.base_tree), dossier.contract.choices.must_pass)
        try:
            async with anyio.create_task_group() as self._background:
                while dossier.run.is_driven:
                    with contextlib.suppress(_Revised):
                        await self._take_step(dossier, slot, base)
                    dossier = await self._load()
                self._background.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            await self._vacate_worktree()

    async def _take_step(self, dossier: Dossier, slot: int, base: Baseline) -> None:
        run = dossier.run
        step = planner.next_step(
            dossier.contract.workflow,
            dossier.budgets,
            dossier.history,
            run.contract_hash,
            run.recheck is not None,
        )
        agent: str | roster.Wait = ""
        if isinstance(step, Start) and dossier.contract.workflow.phase(step.phase).kind == "agent":
            if run.is_attached:
                await self._hand_back(dossier)
                return
            agent = roster.choose(*dossier.roster(step.phase), dossier.history, self._services.clock.wall())
        if not isinstance(step, Start) or not isinstance(agent, str):
            await self._vacate_worktree()
        match step:
            case Start() if isinstance(agent, str):
                await self._perform(dossier, step, agent, slot, base)
            case Start() if isinstance(agent, roster.Wait):
                await self._wait_out_limit(dossier, agent)
            case Proved():
                await self._conclude(dossier)
            case Stop("crashes"):
                await self._block_for_crashes(dossier)
            case Stop():
                await self._fail(dossier, step)

    async def _vacate_worktree(self) -> None:
        """A run that is not working holds nothing that its setup started."""
        folder = self._services.folders.worktree(self._run_id)
        await tenancies.tear_down(self._services, folder, self._env)
        await tenancies.end(self._services, folder, self._env)

    async def _check_base(self, job: Assignment) -> None:
        """Beside an agent's turn. Whatever goes wrong here will again, when the checks ask for the base."""
        site = replace(job, stopwatch=Stopwatch(self._services.clock)).site
        with contextlib.suppress(HarnessError, OSError):
            await job.baseline.obtain(site, baseline.unconditional(site.config))
            await baseline.announce(job.baseline, site, job.dossier.contract.choices.must_pass)

    async def _conclude(self, dossier: Dossier) -> None:
        def conclude_run(db: Transaction) -> None:
            self._require_current(db, dossier)
            approvals.conclude(db, dossier)

        await self._services.store.write(conclude_run)

    async def move(self, trigger: Trigger, reason: str | None, fix: str = "") -> None:
        def leave_working(db: Transaction) -> None:
            self._require_working(db)
            transitions.move(db, self._run_id, trigger, reason, fix)

        await self._services.store.write(leave_working)

    async def _load(self) -> Dossier:
        self._on_look()
        return await self._services.store.read(lambda db: records.load(db, self._run_id))

    async def _perform(self, dossier: Dossier, step: Start, agent: str, slot: int, base: Baseline) -> None:
        services, run = self._services, dossier.run
        kind_name = dossier.contract.workflow.phase(step.phase).kind
        kind = self._kinds[kind_name]
        if (caller := services.folders.caller(run.id)) is None:
            raise HarnessError(
                ErrorCode.BLOCKED,
                "The environment that this run was started with is gone.",
                "Open a shell that has it.",
            )
        self._env = caller.env
        runtime = await services.runtime("checks", caller.env)

        def begin_phase(db: Transaction) -> int:
            if kind.trigger in states.TABLE[self._require_current(db, dossier).state]:
                transitions.move(db, run.id, kind.trigger)
            # A driver that met a fault while its run awaited a person has left its phase open.
            db.execute(
                "UPDATE phases SET status = 'interrupted' WHERE run = ? AND status = 'running'", run.id
            )
            last = next((record for record in reversed(dossier.history) if record.agent), None)
            if agent and last and last.agent != agent and last.failure:
                summary = (
                    f"{agent} takes over from {last.agent}. {last.problem if last.resets_at else ''}".strip()
                )
                records.record_event(
                    db, run.id, "agent.handed_off", summary, previous=last.agent, agent=agent
                )
            summary = _announcement(dossier, step, agent)
            records.record_event(db, run.id, "phase.started", summary, phase=step.phase, attempt=step.attempt)
            return db.insert(
                "phases",
                run=run.id,
                name=step.phase,
                kind=kind_name,
                agent=agent or None,
                attempt=step.attempt,
                contract_hash=run.contract_hash,
                is_recheck=step.is_recheck,
                status="running",
                started_at=db.now,
            )

        phase_id = await services.store.write(begin_phase)
        job = Assignment(
            services, dossier, caller, runtime, step, slot, Stopwatch(services.clock), base, phase_id, agent
        )
        if kind.trigger == Trigger.IMPLEMENT and not dossier.last_finished("checks"):
            # What the cache knows can go into the prompt.
            await base.recall(job.site, baseline.unconditional(dossier.contract.config))
            await baseline.announce(base, job.site, dossier.contract.choices.must_pass)
            self._background.start_soon(self._check_base, job)
        time_left_s = None if step.is_recheck else dossier.budgets.time_left_s(dossier.history)
        result = None
        with job.stopwatch.clock.limit(time_left_s):
            result = await kind.perform(job)
        duration_s = job.stopwatch.elapsed_s()
        self._metrics.phase_ended(kind_name, duration_s, result)

        def finish_phase(db: Transaction) -> None:
            if db.value("SELECT status FROM phases WHERE id = ?", phase_id) != "running":
                raise Superseded
            _record_result(db, dossier, step, phase_id, duration_s, result)

        await services.store.write(finish_phase)
        if result and result.exhausted:
            await self._fail(replace(await self._load(), run=run), Stop(result.exhausted))

    async def _hand_back(self, dossier: Dossier) -> None:
        def hand_back(db: Transaction) -> None:
            self._require_current(db, dossier)
            verdict = dossier.last_finished("checks")
            transitions.move(
                db, self._run_id, Trigger.IMPLEMENT, verdict.problem if verdict else None, ATTACHED_HINT
            )

        await self._services.store.write(hand_back)

    async def _wait_out_limit(self, dossier: Dossier, wait: roster.Wait) -> None:
        def wait_out_limit(db: Transaction) -> None:
            self._require_current(db, dossier)
            if roster.limits_in_a_row(dossier.history) >= roster.MAX_LIMITS_IN_A_ROW:
                reason = f"{roster.MAX_LIMITS_IN_A_ROW} turns in a row met a limit. {wait.turn.problem}"
                return transitions.move(
                    db, self._run_id, Trigger.BLOCK, reason, "Look at the agent's account."
                )
            until = datetime.fromtimestamp(wait.until).astimezone()
            reason = f"Waiting until {until:%Y-%m-%d %H:%M %Z}. {wait.turn.problem or ''}".strip()
            return transitions.move(db, self._run_id, Trigger.PAUSE, reason, resumes_at=wait.until)

        await self._services.store.write(wait_out_limit)

    async def _fail(self, dossier: Dossier, stop: Stop) -> None:
        # If this fails, the work is still in the worktree, and `gc` will keep it there.
        with contextlib.suppress(HarnessError):
            await save_work(
                self._services, dossier.run, self._services.worktree(dossier.run), "Unfinished work"
            )

        def fail_run(db: Transaction) -> None:
            self._require_current(db, dossier)
            transitions.move(db, self._run_id, Trigger.FAIL, _explanation(dossier, stop))

        await self._services.store.write(fail_run)

    async def _block_for_crashes(self, dossier: Dossier) -> None:
        def block_for_crashes(db: Transaction) -> None:
            self._require_working(db)
            # This ends the row of crashes, so that `resume` gets a fresh allowance.
            db.update("phases", dossier.history[-1].id, status="interrupted")
            reason = f"The daemon died {planner.MAX_CRASHES_IN_A_ROW} times in a row during this run."
            transitions.move(
                db, self._run_id, Trigger.BLOCK, reason, "Look for the cause in `hctl daemon logs`."
            )

        await self._services.store.write(block_for_crashes)

    def _require_working(self, db: Transaction) -> records.RunRecord:
        if (run := records.get(db, self._run_id)).state not in states.WORKING:
            raise Superseded
        return run

    def _require_current(self, db: Transaction, dossier: Dossier) -> records.RunRecord:
        if (run := self._require_working(db)).contract_hash != dossier.run.contract_hash:
            raise _Revised
        return run


def _record_result(
    db: Transaction,
    dossier: Dossier,
    step: Start,
    phase_id: int,
    duration_s: float,
    result: PhaseResult | None,
) -> None:
    """There is no result if the run's time ran out."""
    run = dossier.run
    result = result or PhaseResult(is_cut_short=True)
    # Whatever ended a turn whose question is open, the run goes on from the answer.
    if records.get(db, run.id).state not in states.WORKING:
        result = PhaseResult(is_cut_short=True, usage=result.usage)
    db.update(
        "phases",
        phase_id,
        status=result.status,
        duration_s=duration_s,
        tree=result.tree,
        problem=result.problem,
    )
    summary = f"Phase {step.phase} ended after {duration_s:.1f} s. {result.problem or ''}".strip()
    facts = {"phase": step.phase, "attempt": step.attempt, "status": result.status, "problem": result.problem}
    usage = structs.asdict(result.usage)
    records.record_event(
        db,
        run.id,
        "phase.finished",
        summary,
        tree=result.tree,
        usage=usage,
        duration_s=round(duration_s, 3),
        **facts,
    )
    if result.blocked:
        transitions.move(db, run.id, Trigger.BLOCK, result.blocked.message, result.blocked.hint)
    elif step.is_recheck and result.status != "interrupted":
        records.update(db, run.id, recheck=None)
        if not result.passed and run.recheck == "then_pause":
            fix = f"Fix it in the worktree and run `hctl verify {run.id}`, or leave it to the agent."
            transitions.move(db, run.id, Trigger.PAUSE, result.problem, fix)


def _announcement(dossier: Dossier, step: Start, agent: str) -> str:
    config = dossier.contract.config
    if agent:
        last = max(dossier.max_attempts, step.attempt)
        return f"Attempt {step.attempt} of {last}: {step.phase}, by the agent {agent}"
    return f"Checking a clean checkout: {', '.join(config.checks)}"


def _explanation(dossier: Dossier, stop: Stop) -> str:
    config = dossier.contract.config
    cause = {
        "attempts": f"No attempts are left (max_attempts = {config.max_attempts}).",
        "time": f"The time is used up (max_time = {config.max_time}).",
        "cost": f"The cost limit is reached (max_cost_usd = {config.max_cost_usd}).",
        "tokens": f"The token limit is reached (max_tokens = {config.max_tokens}).",
        "same_tree": "The same tree failed twice, so the agent is making no progress.",
        "no_repair": "The workflow has no repair for this phase.",
    }[stop.cause]
    latest = (dossier.last_finished("agent"), dossier.last_finished("checks"))
    return " ".join([cause, *(record.problem for record in latest if record and record.problem)])
