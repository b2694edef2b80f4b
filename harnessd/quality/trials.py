"""Takes one trial through its run and its grading. Each step is recorded, so a later daemon goes on from it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.evals import Grade
from harness_protocol.runs import Run, RunState
from harnessd.git.repository import Checkout, Saved
from harnessd.quality import evals, grading, report_figures, scoring
from harnessd.quality.evals import TrialRecord
from harnessd.quality.plans import Plan
from harnessd.runs.commands.creation import RunRequest, StartPoint
from harnessd.runs.commands.pause import wait_until_saved
from harnessd.runs.engine import cleanup
from harnessd.runs.phases.run_workspaces import spec_for_run
from harnessd.runs.services import Services
from harnessd.runs.state import questions, records, transitions
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Transaction, as_json
from harnessd.workflow import states, usage
from harnessd.workflow.states import Trigger
from harnessd.workspace.client_env import ClientEnv

_DOUBTS = ("weakened_tests", "protected_file")


@dataclass(frozen=True)
class Trials:
    """Of one eval. `folder` is its own."""

    services: Services
    eval_id: str
    plan: Plan
    client_env: ClientEnv
    folder: Path

    async def complete(self, trial: TrialRecord) -> None:
        run_id = trial.run or await self._start(trial)
        if trial.ending is None:
            await self._see_out(trial, run_id)
        await dismiss(self.services, run_id)
        snapshot = await self.services.store.read(lambda db: records.load(db, run_id))
        grades = await self._grade(trial, snapshot)
        # With no harness, there would have been no checks to wait for.
        timed = [each for each in snapshot.history if each.agent or not snapshot.contract.is_bare]
        result = structs.replace(
            trial.trial,
            run=run_id,
            grades=grades,
            score=scoring.total(grades, self.plan.weights),
            time_s=report_figures.amount(map(report_figures.time_s, timed)).total,
            usage=usage.of_run(snapshot.history),
        )

        def record_trial(db: Transaction) -> None:
            db.update("trials", trial.id, result=as_json(result))
            db.announce(evals.Progressed())

        await self.services.store.write(record_trial)

    async def _start(self, trial: TrialRecord) -> str:
        task, services = self.plan.tasks[trial.task], self.services
        contract, base = task.contracts[trial.arm], Saved(task.base, task.base_tree)

        def link(db: Transaction, run_id: str) -> None:
            records.update(db, run_id, is_trial=True)
            db.update("trials", trial.id, run=run_id)

        start_point = StartPoint(Checkout(Path(self.plan.root), Path(self.plan.project)), None, base, base)
        prompt = self.client_env.prompts.get(trial.task, contract.task)
        request = RunRequest(prompt, contract.choices, self.client_env.env, detach=True, on_creation=link)
        return str(
            (await services.run_creator.create(services.store.write, start_point, contract, request)).run_id
        )

    async def _see_out(self, trial: TrialRecord, run_id: str) -> None:
        services = self.services
        while True:
            changed = services.run_activity.changed.upcoming()
            run = await services.run_views.wait(run_id)
            if run.state == RunState.CLARIFYING:
                await services.store.write(
                    partial(questions.answer, run_id=run_id, answers={}, recommended=True)
                )
            elif run.state == RunState.PAUSED:
                await changed.wait()
            else:
                break
        if _is_held_up_from_outside(run):
            raise HarnessError(
                ErrorCode.BLOCKED, f"The run {run_id} of {trial.task} is blocked. {run.reason}", ""
            )
        findings = (
            each for approval in run.approvals if approval.status == "pending" for each in approval.findings
        )
        trial.ending, trial.doubt = (
            run.state,
            next((each.summary for each in findings if each.kind in _DOUBTS), None),
        )

        def record_ending(db: Transaction) -> None:
            db.update("trials", trial.id, ending=trial.ending, doubt=trial.doubt)

        await services.store.write(record_ending)

    async def _grade(self, trial: TrialRecord, snapshot: RunSnapshot) -> list[Grade]:
        services, task, run = self.services, self.plan.tasks[trial.task], snapshot.run
        if trial.ending == RunState.CANCELLED or snapshot.contract.revision > 1:
            void = ("stale", "A person revised its run.")
            void = ("unknown", "A person cancelled its run.") if trial.ending == RunState.CANCELLED else void
            return grading.as_grades(task, dict.fromkeys(task.criteria, void))

        async with services.slots.worker(admitted=True) as slot:
            await services.workspaces.leftovers_settled.wait()
            runtime = await services.workspaces.open_runtime("checks", self.client_env.env)
            spec = spec_for_run(
                services.store,
                services.workspaces,
                snapshot,
                self.client_env,
                runtime,
                slot=slot,
                purpose="grade",
                attempt=1,
            )
            found = (
                await grading.by_commands(services.workspaces, spec, task, run.head, trial.doubt)
                if task.commands
                else {}
            )
            if judge := self.plan.judge:
                found |= await grading.by_judge(services, spec, task, snapshot, judge, self.folder / "judge")
        return grading.as_grades(task, found)


def _is_held_up_from_outside(run: Run) -> bool:
    """That says nothing of the agent's work, and would be the same for every later trial."""
    return run.state == RunState.BLOCKED and (not run.turns or run.turns[-1].failure in ("auth", "outage"))


async def dismiss(services: Services, run_id: str) -> None:
    """End a trial's run. Its branch would only be litter, so its commit is left for git to collect in time."""

    def end_trial(db: Transaction) -> None:
        if records.get(db, run_id).state not in states.FINAL:
            transitions.move(
                db, run_id, Trigger.CANCEL, "It was a trial of an eval, which needs it no longer."
            )
        eval_id = db.value("SELECT eval FROM trials WHERE run = ?", run_id)
        records.update(db, run_id, hint=f"See `hctl eval show {eval_id}`.")

    await services.store.write(end_trial)
    await wait_until_saved(services.dispatcher, run_id)
    if removal := await cleanup.remove_worktree(services.store, services.worktrees, run_id):
        await services.store.write(removal.record)
    run = await services.store.read(lambda db: records.get(db, run_id))
    git = services.git(run.project, services.env_store.git_env(run_id))
    with suppress(HarnessError):
        await to_thread.run_sync(git, "update-ref", "-d", f"refs/heads/{run.branch}")
