"""`hctl reject`: refuses an agent's operation, a publication, or the work itself."""

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.commands.feedback import Feedback, add_to_contract, commit_feedback, require_usable
from harnessd.runs.state import approvals, authorizations, closing, records, transitions
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

REJECTABLE = states.accepting(Trigger.REJECT) | {RunState.AWAITING_AUTHORIZATION}


async def reject(
    store: Store,
    run_envs: RunEnvs,
    commit: Commit,
    run_id: str,
    *,
    feedback: Feedback,
    approval_id: str | None,
) -> str:
    """Reject the named approval, or else what the run waits on. Rejected work goes back to its agent."""
    snapshot = await store.read(lambda db: records.load(db, run_id))
    kind = await store.read(lambda db: approvals.find_kind(db, snapshot.run, approval_id))
    reason = feedback.recorded.text

    def reject_operation(db: Transaction) -> str:
        authorizations.reject(db, records.load(db, run_id), approval_id, reason)
        return run_id

    def decline_publication(db: Transaction) -> str:
        now = records.load(db, run_id)
        if now.run.state != RunState.AWAITING_AUTHORIZATION or not approvals.find_pending_id(
            db, now, now.passed_tree
        ):
            raise transitions.wrong_state(now.run, "refuse the publication of")
        approvals.reject(db, now, approval_id, reason)
        closing.continue_after_decision(db, run_id)
        return run_id

    def reject_run(db: Transaction) -> str:
        now = records.load(db, run_id)
        transitions.require(now.run, Trigger.REJECT)
        approvals.reject(db, now, approval_id, reason)
        add_to_contract(db, now, feedback)
        transitions.move(db, run_id, Trigger.DECIDE if kind == approvals.GATE else Trigger.REJECT)
        return run_id

    if kind == approvals.AUTHORIZATION:
        return await commit(reject_operation)
    if kind == approvals.PUBLICATION:
        return await commit(decline_publication)
    transitions.require(snapshot.run, Trigger.REJECT)
    if not feedback.instruction.text.strip():
        fix = 'Tell the agent why, with --reason "TEXT".'
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The reason is missing.", fix)
    require_usable(snapshot.contract, feedback)
    return await commit_feedback(run_envs, commit, snapshot.run, feedback, reject_run)
