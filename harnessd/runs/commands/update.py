"""`hctl update`: brings a run's target into its work. The engine then has conflicts resolved, and proves it again."""

from collections.abc import Callable, Mapping

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.merge import admission
from harnessd.runs.state import dependencies, records, transitions, updates
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

UPDATABLE = states.LIVE - {RunState.PRODUCTION_VALIDATING}


async def update(
    store: Store,
    worktrees: Worktrees,
    run_envs: RunEnvs,
    commit: Commit,
    run_id: str,
    *,
    env: Mapping[str, str],
    say: Callable[[str], None],
) -> str:
    """A run that is working is updated before its next step, and one that has asked something once that is answered."""
    run = await store.read(lambda db: records.get(db, run_id))
    _require_updatable(run)
    branch = await store.read(lambda db: _branch_to_bring_in(db, run))
    onto = await worktrees.look(run, lambda worktree: _find_tip(worktree, run, branch), env)
    name = branch or "the detached HEAD"
    if onto == (run.base_parent or run.base):
        say(f"Run {run.id} is up to date with {name}.")
        return run_id
    await worktrees.take_branch_back(run, env, say)

    def request_update(db: Transaction) -> str:
        now = records.get(db, run_id)
        _require_updatable(now)
        updates.request(db, run_id, onto, f"{name} has moved")
        if now.state in states.accepting(Trigger.RESUME) and now.resume_state in states.WORKING:
            transitions.move(db, run_id, Trigger.RESUME)
        elif now.state in (*states.accepting(Trigger.RESUME), RunState.AWAITING_HUMAN_APPROVAL):
            transitions.move(db, run_id, Trigger.VERIFY)
        return run_id

    return await run_envs.commit_with(commit, run, env, request_update)


def _require_updatable(run: RunRecord) -> None:
    if run.is_attached:
        message = f"Run {run.id} is attached, so its work is in your own checkout."
        raise HarnessError(ErrorCode.CONFLICT, message, "Merge there with git, and run `hctl attach verify`.")
    if run.landing or run.merged_commit:
        raise HarnessError(
            ErrorCode.CONFLICT, f"Run {run.id} is merged already.", f"See `hctl show {run.id}`."
        )
    if run.state not in UPDATABLE or (run.is_publishing and run.state == RunState.READY_FOR_QA):
        raise transitions.wrong_state(run, "update")


def _branch_to_bring_in(db: Reader, run: RunRecord) -> str | None:
    """The run's target. The branch of a run that has ended stands for that run's own target."""
    for parent_id in dependencies.parents(db, run.id):
        parent = records.get(db, parent_id)
        if not parent.merged_commit and parent.state not in states.FINAL:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"Run {run.id} builds on run {parent.id}, which has not landed.",
                f"Update that, and this one follows: `hctl update {parent.id}`.",
            )
    for below in admission.runs_below(db, run):
        if not below.merged_commit and below.state not in states.FINAL:
            return below.branch
    return admission.default_branch(db, run)


def _find_tip(worktree: Worktree, run: RunRecord, branch: str | None) -> str:
    problem = worktree.unfinished_operation(may_conclude_merge=True)
    if problem:
        raise problem
    if branch:
        tip = worktree.project_git.commit_of(f"refs/heads/{branch}")
    else:
        tip = worktree.project_git.at(run.checkout.root).commit_of("HEAD")
    if tip is None:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"The run's target, {branch}, is gone.",
            f"Land it on another: `hctl merge {run.id} --into BRANCH --resolve`.",
        )
    return tip
