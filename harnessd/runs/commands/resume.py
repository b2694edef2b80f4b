"""`hctl resume`: continues a run that is paused or blocked, and first checks any edits of a person's."""

from collections.abc import Callable, Mapping
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.runs import RunState
from harnessd.execution import environment
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.verify import require_resolved
from harnessd.runs.state import records, transitions, usage_limits
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.contract import Contract
from harnessd.workflow.freezing import freeze, has_pre_commit
from harnessd.workflow.states import Trigger


async def resume(
    store: Store,
    worktrees: Worktrees,
    run_envs: RunEnvs,
    catalogs: Catalogs,
    commit: Commit,
    run_id: str,
    *,
    env: Mapping[str, str],
    say: Callable[[str], None],
    reload: bool,
) -> str:
    """Resume a run with the client's present environment. With `reload`, harness.toml is read again."""
    snapshot = await store.read(lambda db: records.load(db, run_id))
    transitions.require(snapshot.run, Trigger.RESUME)
    revised = None
    if reload:
        revised = await to_thread.run_sync(_reload_contract, catalogs, snapshot, env)
    is_edited = await _is_edited(worktrees, snapshot)
    # An agent that was interrupted may finish what it began. The checks look at it afterwards.
    if is_edited or snapshot.run.resume_state not in states.WORKING:
        await require_resolved(worktrees, snapshot.run, may_conclude_merge=is_edited)
    await worktrees.take_branch_back(snapshot.run, env, say)

    def resume_run(db: Transaction) -> str:
        run = records.get(db, run_id)
        transitions.require(run, Trigger.RESUME)
        # The person may have bought more, or logged in as someone else.
        usage_limits.lift(db, run_id)
        records.forget_limits(db, run_id)
        if revised and run.contract_hash == snapshot.run.contract_hash:
            records.revise_contract(db, run_id, revised, "harness.toml was read again")
        if is_edited or (revised and run.resume_state == RunState.READY_FOR_QA):
            records.update(db, run_id, recheck="then_repair")
            transitions.move(db, run_id, Trigger.VERIFY)
        else:
            transitions.move(db, run_id, Trigger.RESUME)
        return run_id

    return await run_envs.commit_with(commit, snapshot.run, env, resume_run)


async def _is_edited(worktrees: Worktrees, snapshot: RunSnapshot) -> bool:
    """Whether a person has changed the work since they took over, or since the checks last saw it."""
    run = snapshot.run
    known_trees = {tree for tree in (run.takeover_tree, _tree_last_checked(snapshot)) if tree}
    if not known_trees or run.merged_commit:
        return False
    return await worktrees.look(
        run, lambda worktree: worktree.is_merging() or known_trees != {worktree.present_tree()}
    )


def _tree_last_checked(snapshot: RunSnapshot) -> str | None:
    """None if an agent has worked since, or the work has been updated."""
    if not snapshot.history or snapshot.history[-1].traits.changes_work:
        return None
    last = snapshot.history[-1]
    if snapshot.last_update and snapshot.last_update.after_phase >= last.id:
        return None
    if snapshot.passed_tree or not last.is_finished:
        return snapshot.passed_tree
    return last.tree


def _reload_contract(catalogs: Catalogs, snapshot: RunSnapshot, env: Mapping[str, str]) -> Contract | None:
    """The next revision of the contract, or None if nothing has changed. Does blocking I/O."""
    old = snapshot.contract
    root = Path(snapshot.run.root)
    new = freeze(old.task, catalogs.of(root), old.choices, environment.for_run(env, root))
    if new.config.mode == "dry-run":
        new.config.mode = old.config.mode
    revised = structs.replace(
        old,
        config=new.config,
        workflow=new.workflow,
        agent_by_phase=new.agent_by_phase,
        personas=new.personas,
        has_pre_commit=has_pre_commit(new.config, catalogs.git_runner.at(root, env)),
    )
    if revised == old:
        return None
    return structs.replace(revised, revision=old.revision + 1, checks_from=new.checks_from)
