"""Takes one trial through its run and its grading. Each step is recorded, so a later daemon goes on from it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run, RunState
from harnessd.git.repository import Checkout, Saved
from harnessd.quality import evals, report_figures, scoring
from harnessd.quality.evals import TrialRecord
from harnessd.quality.grading import Grader
from harnessd.quality.plans import EvalPlan
from harnessd.runs.commands.creation import RunCreator, RunRequest, StartPoint
from harnessd.runs.commands.stopping import wait_until_saved
from harnessd.runs.engine import cleanup
from harnessd.runs.state import questions, records, transitions
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction, as_json
from harnessd.work.dispatcher import Dispatcher
from harnessd.workflow import states, usage
from harnessd.workflow.states import Trigger
from harnessd.workspace.client_env import ClientEnv

# The kinds of finding after which a pass of the project's checks proves nothing.
_DOUBTING_KINDS = ("weakened_tests", "protected_file")


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials as ordinary runs, with nobody to ask, and has them graded."""

    store: Store
    dispatcher: Dispatcher
    worktrees: Worktrees
    run_creator: RunCreator
    run_views: RunViews
    grader: Grader

    async def complete(self, trial: TrialRecord, plan: EvalPlan, client_env: ClientEnv, folder: Path) -> None:
        """Take a trial from wherever it is to its result. `folder` is its eval's."""
        run_id = trial.run or await self._start_run(trial, plan, client_env)
        if trial.ending is None:
            await self._wait_for_ending(trial, run_id)
        await self.discard_run(run_id)
        snapshot = await self.store.read(lambda db: records.load(db, run_id))
        grades = await self.grader.grade(trial, plan, snapshot, client_env, folder)
        # With no harness, there would have been no checks to wait for.
        timed = [record for record in snapshot.history if record.agent or not snapshot.contract.is_bare]
        result = structs.replace(
            trial.trial,
            run=run_id,
            grades=grades,
            score=scoring.total(grades, plan.weights),
            time_s=report_figures.amount(map(report_figures.time_s, timed)).total,
            usage=usage.of_run(snapshot.history),
        )

        def record_trial(db: Transaction) -> None:
            db.update("trials", trial.id, result=as_json(result))
            db.announce(evals.Progressed())

        await self.store.write(record_trial)

    async def _start_run(self, trial: TrialRecord, plan: EvalPlan, client_env: ClientEnv) -> str:
        task = plan.tasks[trial.task]
        contract = task.contracts[trial.arm]
        base = Saved(task.base, task.base_tree)

        def link(db: Transaction, run_id: str) -> None:
            records.update(db, run_id, is_trial=True)
            db.update("trials", trial.id, run=run_id)

        start_point = StartPoint(Checkout(Path(plan.root), Path(plan.git_dir)), None, base, base)
        prompt = client_env.prompts.get(trial.task, contract.task)
        request = RunRequest(prompt, contract.choices, client_env.env, detach=True, on_creation=link)
        created = await self.run_creator.create(self.store.write, start_point, contract, request)
        return str(created.run_id)

    async def _wait_for_ending(self, trial: TrialRecord, run_id: str) -> None:
        """Wait until a run stops for good, and record how.

        Its questions get their recommended answers. One that has none ends the trial, which is graded as it stands.
        """
        while True:
            changed = self.run_views.activity.changed.upcoming()
            run = await self.run_views.wait(run_id)
            if run.state == RunState.CLARIFYING and all(question.recommended for question in run.questions):
                await self.store.write(partial(questions.answer, run_id=run_id, answers={}, recommended=True))
            elif run.state == RunState.PAUSED:
                await changed.wait()
            else:
                break
        if _is_blocked_from_outside(run):
            raise HarnessError(
                ErrorCode.BLOCKED, f"The run {run_id} of {trial.task} is blocked. {run.reason}", ""
            )
        trial.ending = run.state
        trial.doubt = _find_doubt(run)

        def record_ending(db: Transaction) -> None:
            db.update("trials", trial.id, ending=trial.ending, doubt=trial.doubt)

        await self.store.write(record_ending)

    async def discard_run(self, run_id: str) -> None:
        """End a trial's run, and delete its worktree and branch. Its commit is left for git to collect in time."""

        def end_trial(db: Transaction) -> None:
            if records.get(db, run_id).state not in states.FINAL:
                transitions.move(
                    db, run_id, Trigger.CANCEL, "It was a trial of an eval, which needs it no longer."
                )
            eval_id = db.value("SELECT eval FROM trials WHERE run = ?", run_id)
            records.update(db, run_id, hint=f"See `hctl eval show {eval_id}`.")

        await self.store.write(end_trial)
        await wait_until_saved(self.dispatcher, run_id)
        removal = await cleanup.remove_worktree(self.store, self.worktrees, run_id)
        if removal:
            await self.store.write(removal.record)
        run = await self.store.read(lambda db: records.get(db, run_id))
        worktree = await self.worktrees.open(run)
        with suppress(HarnessError):
            await to_thread.run_sync(worktree.project_git, "update-ref", "-d", f"refs/heads/{run.branch}")


def _is_blocked_from_outside(run: Run) -> bool:
    """Whether a run is blocked by something that says nothing of the agent's work, and would block every trial."""
    return run.state == RunState.BLOCKED and (not run.turns or run.turns[-1].failure in ("auth", "outage"))


def _find_doubt(run: Run) -> str | None:
    """Say how a run weakened its checks without approval, if it did."""
    for approval in run.approvals:
        for finding in approval.findings:
            if approval.status == "pending" and finding.kind in _DOUBTING_KINDS:
                return finding.summary
    return None
