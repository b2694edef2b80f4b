"""`hctl verify RUN`: has a stopped run's work checked again, as it is now."""

from collections.abc import Callable, Mapping

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.git.unresolved import UnresolvedWork
from harnessd.runs.state import records, transitions
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

VERIFIABLE = states.accepting(Trigger.VERIFY) - states.WORKING


async def verify(
    store: Store,
    worktrees: Worktrees,
    run_envs: RunEnvs,
    commit: Commit,
    run_id: str,
    *,
    env: Mapping[str, str],
    say: Callable[[str], None],
) -> str:
    """Ask the engine for the checks. If they fail, the run pauses, and no agent repairs it unasked."""
    run = await store.read(lambda db: records.get(db, run_id))
    _require_verifiable(run)
    await require_resolved(worktrees, run, may_conclude_merge=True)
    await worktrees.take_branch_back(run, env, say)

    def request_recheck(db: Transaction) -> str:
        _require_verifiable(records.get(db, run_id))
        records.update(db, run_id, recheck="then_pause")
        transitions.move(db, run_id, Trigger.VERIFY)
        return run_id

    return await run_envs.commit_with(commit, run, env, request_recheck)


async def require_resolved(worktrees: Worktrees, run: RunRecord, *, may_conclude_merge: bool) -> None:
    """Refuse work that has conflict markers, or is in the middle of a git operation."""
    try:
        await worktrees.look(
            run, lambda worktree: worktree.resolved_tree(may_conclude_merge=may_conclude_merge)
        )
    except UnresolvedWork as problem:
        if not run.is_attached:
            problem.hint += f' Or leave it to the agent: `hctl revise {run.id} "Resolve this"`.'
        raise


def _require_verifiable(run: RunRecord) -> None:
    if run.is_attached and run.state == RunState.IMPLEMENTING:
        raise HarnessError(
            ErrorCode.CONFLICT, f"Run {run.id} is attached.", "Check it with `hctl attach verify`."
        )
    if run.state not in VERIFIABLE:
        raise transitions.wrong_state(run, "verify")
