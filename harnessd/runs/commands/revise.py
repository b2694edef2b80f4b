"""`hctl revise`: gives a run a further instruction."""

from anyio import to_thread

from harness_protocol.runs import RunState
from harnessd.runs.commands import retry
from harnessd.runs.commands.creation import NewRun, RunCreator
from harnessd.runs.commands.feedback import Feedback, add_to_contract, commit_feedback, require_usable
from harnessd.runs.state import approvals, records, transitions, typed_texts
from harnessd.runs.state.snapshot import RunRecord
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

REVISABLE = states.ATTENDED | states.accepting(Trigger.REVISE) | states.accepting(Trigger.RESUME)


async def revise(
    store: Store, creator: RunCreator, commit: Commit, run_id: str, feedback: Feedback
) -> NewRun | str:
    """Return the run's own id or, if it had ended, the retry that has the instruction."""
    snapshot = await store.read(lambda db: records.load(db, run_id))
    require_usable(snapshot.contract, feedback)
    if snapshot.run.state in retry.RETRYABLE:
        return await retry.retry(
            store,
            creator,
            commit,
            run_id,
            feedback.env,
            detach=bool(feedback.detach),
            instruction=feedback.instruction,
            as_typed=feedback.as_typed,
        )

    def revise_run(db: Transaction) -> str:
        now = records.load(db, run_id)
        _require_revisable(now.run)
        is_at_a_gate = approvals.find_kind(db, now.run, None) == approvals.GATE
        if is_at_a_gate:
            # What was refused at a gate is made again.
            approvals.reject(db, now, None, feedback.recorded.text)
        add_to_contract(db, now, feedback)
        trigger = _trigger_back_to_work(now.run, is_at_a_gate=is_at_a_gate)
        if trigger:
            transitions.move(db, run_id, trigger)
        if feedback.interrupts and now.run.state != RunState.PRODUCTION_VALIDATING:
            transitions.interrupt_phases(db, now)
        return run_id

    _require_revisable(snapshot.run)
    run_envs = creator.run_envs
    await to_thread.run_sync(
        typed_texts.restore, run_envs.files, run_id, snapshot.contract, feedback.as_typed
    )
    await creator.worktrees.take_branch_back(snapshot.run, feedback.env, feedback.say)
    return await commit_feedback(run_envs, commit, snapshot.run, feedback, revise_run)


def _trigger_back_to_work(run: RunRecord, *, is_at_a_gate: bool) -> Trigger | None:
    """It must be a single move: passing through READY_FOR_QA would delete the environment that was just saved."""
    if run.state in states.accepting(Trigger.RESUME):
        return Trigger.RESUME if run.resume_state in states.WORKING else Trigger.VERIFY
    if run.state == RunState.AWAITING_AUTHORIZATION or is_at_a_gate:
        return Trigger.DECIDE
    if run.state in states.WORKING:
        return None
    return Trigger.REVISE


def _require_revisable(run: RunRecord) -> None:
    if run.state not in REVISABLE or run.landing:
        transitions.require(run, Trigger.REVISE)
