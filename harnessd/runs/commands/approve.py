"""`hctl approve`: allows an agent's operation, accepts findings, or opens a workflow's gate."""

from collections.abc import Mapping

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.merge import admission
from harnessd.runs.state import approvals, authorizations, closing, declining, gates, records
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

APPROVABLE = states.accepting(Trigger.DECIDE) | {RunState.READY_FOR_QA}


async def approve(
    store: Store,
    worktrees: Worktrees,
    run_envs: RunEnvs,
    commit: Commit,
    run_id: str,
    *,
    approval_id: str | None,
    scope: str,
    env: Mapping[str, str],
) -> str:
    """Grant an approval, unless the work has changed since it was asked for."""
    run = await store.read(lambda db: records.get(db, run_id))

    def approve_operation(db: Transaction) -> str:
        authorizations.approve(db, records.load(db, run_id), approval_id, scope)
        return run_id

    if await store.read(lambda db: approvals.find_kind(db, run, approval_id)) == approvals.AUTHORIZATION:
        return await commit(approve_operation)
    if scope != "once":
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "Only an operation can be approved for a whole run, or always.",
            "Leave out --for-run and --always.",
        )
    tree = await worktrees.look(run, lambda worktree: worktree.resolved_tree())

    def approve_run(db: Transaction) -> str:
        snapshot = records.load(db, run_id)
        approval = approvals.require_named(db, snapshot, approval_id, tree, "approve")
        if approval.status != "approved":
            gates.grant(db, snapshot, approval.id, approval.kind)
            if declining.ends_the_run(snapshot, tree):
                declining.complete(db, run_id)
            else:
                closing.continue_after_decision(db, run_id)
                admission.stop_for_approved_findings(db, run_id)
        return run_id

    if env:
        return await run_envs.commit_with(commit, run, env, approve_run)
    return await commit(approve_run)


def awaits_approval(db: Reader, run_id: str) -> bool:
    """Of a run in an approvable state, whether there is anything to approve. A ready run may have nothing."""
    run = records.get(db, run_id)
    return run.state != RunState.READY_FOR_QA or approvals.find_kind(db, run, None) is not None
