"""Takes one run through its steps. Each step's intent is committed before it acts, and its result after."""

import contextlib
from collections.abc import Mapping

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.runs import planner, records, states, transitions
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


class Driver:
    """The caller holds the run's lock and a slot."""

    def __init__(
        self, services: Services, kinds: Mapping[str, PhaseKind], metrics: RunMetrics, run_id: str
    ) -> None:
        self._services = services
        self._kinds = kinds
        self._metrics = metrics
        self._run_id = run_id

    async def drive(self) -> None:
        while (dossier := await self._load()).run.state in states.WORKING:
            run = dossier.run
            recheck = run.recheck is not None
            match planner.next_step(
                dossier.contract.workflow, dossier.budgets, dossier.history, run.contract_hash, recheck
            ):
                case Start() as step:
                    await self._perform(dossier, step)
                case Proved():
                    turn = dossier.last_finished("agent")
                    await self.move(Trigger.PROVE, turn.problem if turn else None)
                case Stop("crashes"):
                    await self._block_for_crashes(dossier)
                case Stop() as stop:
                    await self._fail(dossier, stop)

    async def move(self, trigger: Trigger, reason: str | None, fix: str = "") -> None:
        def leave_working(db: Transaction) -> None:
            self._require_working(db)
            transitions.move(db, self._run_id, trigger, reason, fix)

        await self._services.store.write(leave_working)

    async def _load(self) -> Dossier:
        return await self._services.store.read(lambda db: records.load(db, self._run_id))

    async def _perform(self, dossier: Dossier, step: Start) -> None:
        services, run = self._services, dossier.run
        kind_name = dossier.contract.workflow.phases[step.phase].kind
        kind = self._kinds[kind_name]
        if (caller := services.folders.caller(run.id)) is None:
            raise HarnessError(
                ErrorCode.BLOCKED, "The environment that this run was started with is gone.", ""
            )

        def begin_phase(db: Transaction) -> int:
            if kind.trigger in states.TABLE[self._require_working(db).state]:
                transitions.move(db, run.id, kind.trigger)
            summary = _announcement(dossier, step, kind_name)
            records.record_event(db, run.id, "phase.started", summary, phase=step.phase, attempt=step.attempt)
            return db.insert(
                "phases",
                run=run.id,
                name=step.phase,
                kind=kind_name,
                attempt=step.attempt,
                contract_hash=run.contract_hash,
                is_recheck=step.is_recheck,
                status="running",
                started_at=db.now,
            )

        phase_id = await services.store.write(begin_phase)
        started_at = services.clock.awake()
        time_left_s = None if step.is_recheck else dossier.budgets.time_left_s(dossier.history)
        result = None
        with services.clock.limit(time_left_s):
            result = await kind.perform(Assignment(services, dossier, caller, step))
        duration_s = services.clock.awake() - started_at
        self._metrics.phase_ended(kind_name, duration_s, result)

        def finish_phase(db: Transaction) -> None:
            if db.value("SELECT status FROM phases WHERE id = ?", phase_id) != "running":
                raise Superseded
            _record_result(db, dossier, step, phase_id, duration_s, result)

        await services.store.write(finish_phase)
        if result and result.out_of_budget:
            await self._fail(await self._load(), Stop("cost"))

    async def _fail(self, dossier: Dossier, stop: Stop) -> None:
        # If this fails, the work is still in the worktree, and `gc` will keep it there.
        with contextlib.suppress(HarnessError):
            await save_work(
                self._services, dossier.run, self._services.worktree(dossier.run), "Unfinished work"
            )
        await self.move(Trigger.FAIL, _explanation(dossier, stop))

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
    if result is None:
        db.update("phases", phase_id, status="interrupted", duration_s=duration_s)
        return
    status = (
        "interrupted" if result.blocked or result.out_of_budget else "passed" if result.passed else "failed"
    )
    usage = structs.asdict(result.usage)
    db.update(
        "phases",
        phase_id,
        status=status,
        duration_s=duration_s,
        tree=result.tree,
        problem=result.problem,
        session=result.session,
        **usage,
    )
    summary = f"Phase {step.phase} ended after {duration_s:.1f} s. {result.problem or ''}".strip()
    facts = {"phase": step.phase, "attempt": step.attempt, "status": status, "problem": result.problem}
    records.record_event(db, run.id, "phase.finished", summary, tree=result.tree, usage=usage, **facts)
    if result.blocked:
        transitions.move(db, run.id, Trigger.BLOCK, result.blocked.message, result.blocked.hint)
    elif step.is_recheck:
        records.update(db, run.id, recheck=None)
        if not result.passed and run.recheck == "then_pause":
            fix = f"Fix it in the worktree and run `hctl verify {run.id}`, or leave it to the agent."
            transitions.move(db, run.id, Trigger.PAUSE, result.problem, fix)


def _announcement(dossier: Dossier, step: Start, kind_name: str) -> str:
    config = dossier.contract.config
    if kind_name == "agent":
        return f"Attempt {step.attempt} of {config.max_attempts}: {step.phase}, by the agent {config.agent}"
    return f"Checking a clean checkout: {', '.join(config.checks)}"


def _explanation(dossier: Dossier, stop: Stop) -> str:
    config = dossier.contract.config
    cause = {
        "attempts": f"No attempts are left (max_attempts = {config.max_attempts}).",
        "time": f"The time is used up (max_time = {config.max_time}).",
        "cost": f"The cost limit is reached (max_cost_usd = {config.max_cost_usd}).",
        "same_tree": "The same tree failed twice, so the agent is making no progress.",
        "no_repair": "The workflow has no repair for this phase.",
    }[stop.cause]
    latest = (dossier.last_finished("agent"), dossier.last_finished("checks"))
    return " ".join([cause, *(record.problem for record in latest if record and record.problem)])
