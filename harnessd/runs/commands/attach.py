"""`hctl attach`: runs whose turns an interactive agent takes, in the user's own work tree.

The daemon starts no agent for such a run. All else, the proof included, is as for any run.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.config.project import find_config
from harnessd.git import checkouts
from harnessd.git.repository import Git, listed
from harnessd.runs.commands.creation import RunCreator, RunRequest, StartPoint, find_start_point
from harnessd.runs.state import closing, records, transitions, trust
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.state.transitions import ATTACHED_HINT
from harnessd.runs.worktrees.saving import save_work
from harnessd.runs.worktrees.users_worktree import UsersWorktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workflow import loader, planner, states
from harnessd.workflow.contract import Choices, Contract
from harnessd.workflow.definition import REVISE
from harnessd.workflow.states import Trigger

MAX_HOLDS = 3
_MAX_REASON_CHARS = 2000
_VERIFIABLE = (
    RunState.IMPLEMENTING,
    RunState.READY_FOR_QA,
    RunState.AWAITING_HUMAN_APPROVAL,
    RunState.BLOCKED,
)


def contract_at(
    creator: RunCreator, root: Path, cwd: str, task: str, env: Mapping[str, str], workflow: str = "quick"
) -> Contract:
    """The contract that an attached run would have. Does blocking I/O.

    Its workflow is the built-in one of that name, since an agent could have written the project's.
    """
    choices = Choices(workflow=str(loader.shipped(workflow)), mode="safe", judge=False)
    contract = creator.freeze(RunRequest(task, choices, env, detach=False), root, cwd)
    contract.config.workflow = workflow
    return contract


async def start(
    store: Store,
    creator: RunCreator,
    commit: Commit,
    *,
    cwd: str,
    task: str,
    env: Mapping[str, str],
    agent_pid: int | None,
    workflow: str,
) -> str:
    """Start an attached run, which takes the place of the work tree's earlier one, and return its id."""
    if not task.strip():
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The task is empty.", "Say what the work is to achieve.")
    worktrees = creator.worktrees

    def prepare() -> tuple[StartPoint, Contract, list[str]]:
        git = worktrees.git_runner.at(cwd, env)
        start_point = find_start_point(git, None)
        git = git.at(start_point.checkout.root)
        contract = contract_at(creator, git.cwd, cwd, task, env, workflow)
        left_out = _paths_that_are_not_work(git, start_point, contract)
        dirty = [
            path
            for path in git.uncommitted_paths(untracked="normal")
            if path.removesuffix("/") not in left_out
        ]
        return replace(start_point, is_attached=True, uncommitted=dirty), contract, left_out

    start_point, contract, left_out = await creator.interactive.run(prepare)
    root = start_point.checkout.root
    await store.read(lambda db: _require_trusted(db, start_point, contract))
    async with worktrees.locks.hold(("attach", root)):
        earlier = await store.read(lambda db: _current(db, root))
        if earlier and earlier.contract == contract and earlier.run.base == start_point.base.commit:
            return earlier.run.id

        def attach(db: Transaction, run_id: str) -> None:
            if earlier:
                _end_earlier_run(db, earlier, start_point, run_id)
            records.update(db, run_id, agent_pid=agent_pid)
            reason = None
            if start_point.uncommitted:
                reason = (
                    f"These count as its work, and a merge commits them: {listed(start_point.uncommitted)}."
                )
            transitions.move(db, run_id, Trigger.IMPLEMENT, reason, ATTACHED_HINT)

        request = RunRequest(task, contract.choices, env, detach=False, on_creation=attach)
        run_id = (await creator.create(commit, start_point, contract, request)).run_id
        assert run_id, "an attached run is never a dry run"
        worktree = worktrees.of(await store.read(lambda db: records.get(db, run_id)), env)
        assert isinstance(worktree, UsersWorktree)
        await to_thread.run_sync(worktree.leave_out, left_out)
    return run_id


def _paths_that_are_not_work(git: Git, start_point: StartPoint, contract: Contract) -> list[str]:
    """The files of `copy`, and a harness.toml that is not committed. A change to a committed one is work."""
    paths = checkouts.to_copy(git, git.cwd, start_point.base.commit, contract.config.outside_git)
    config = find_config(git.cwd / contract.choices.subfolder)
    if config:
        name = str(config.relative_to(git.cwd))
        if not git.maybe("ls-tree", "HEAD", "--", name):
            paths.append(name)
    return paths


def _require_trusted(db: Reader, start_point: StartPoint, contract: Contract) -> None:
    root, git_dir = start_point.checkout
    if not trust.describe(db, git_dir, contract.config).is_trusted:
        raise HarnessError(
            ErrorCode.FORBIDDEN,
            "No person has trusted this project's checks as they are now, so an agent cannot have them run.",
            f"Ask the user to run `hctl trust` in {root / contract.choices.subfolder}, "
            "from a terminal of their own. Then try again.",
        )


def _end_earlier_run(db: Transaction, earlier: RunSnapshot, start_point: StartPoint, new_id: str) -> None:
    """It counts as merged if the user has committed exactly its proved work."""
    run = records.get(db, earlier.run.id)
    base = start_point.base
    if run.state == RunState.READY_FOR_QA and earlier.passed_tree == base.tree:
        closing.record_merge(db, run.id, base, f"Committed by hand, as {base.commit[:8]}.")
    elif run.state not in states.FINAL:
        transitions.move(db, run.id, Trigger.CANCEL, f"Run {new_id} has taken its place.")


async def checkpoint(store: Store, worktrees: Worktrees, cwd: str) -> str:
    """Commit the work tree's files to the run's branch, without checking them."""
    run = (await require_current(store, worktrees, cwd)).run
    # A run that is being checked has just been committed.
    if not run.is_driven:
        async with worktrees.lock(run.id):
            run = await store.read(lambda db: records.get(db, run.id))
            await save_work(store, run, worktrees.of(run), "Checkpoint")
    return run.id


async def verify(
    store: Store, worktrees: Worktrees, run_envs: RunEnvs, commit: Commit, *, cwd: str, env: Mapping[str, str]
) -> str:
    """End the agent's turn, and have the checks run, unless they have already judged this very work."""
    snapshot = await require_current(store, worktrees, cwd)
    run = snapshot.run
    if run.is_driven:
        return run.id
    tree = await worktrees.look(run, lambda worktree: worktree.resolved_tree(), env)
    _require_artifacts(snapshot)
    if _is_judged(snapshot, tree) and run.state != RunState.BLOCKED:
        return run.id

    def end_turn(db: Transaction) -> str:
        now = records.load(db, run.id)
        if now.run.is_driven:
            return run.id
        if now.run.state not in _VERIFIABLE:
            raise transitions.wrong_state(now.run, "verify")
        _record_turn(db, now)
        transitions.move(db, run.id, Trigger.VERIFY)
        return run.id

    return await run_envs.commit_with(commit, run, env, end_turn)


def _require_artifacts(snapshot: RunSnapshot) -> None:
    """The attached agent does the read-only phases too, by saving their outputs."""
    step = snapshot.next_step()
    if isinstance(step, planner.Start) and snapshot.workflow.phase(step.phase).read_only:
        lacking = [
            name for phase in (step.phase, *step.beside) for name in snapshot.progress.required_outputs(phase)
        ]
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {snapshot.run.id} cannot be verified until these are saved, and up to date: {', '.join(lacking)}.",
            "See what comes next: the `spec` tool, or `hctl spec next`.",
        )


def _is_judged(snapshot: RunSnapshot, tree: str) -> bool:
    """Whether the latest verdict is about this tree, and nothing on the route is to be done again."""
    verdict = snapshot.last_finished
    if verdict is None or (verdict.tree, verdict.contract_hash) != (tree, snapshot.run.contract_hash):
        return False
    step = snapshot.next_step()
    awaits_work = isinstance(step, planner.Start) and step.phase in snapshot.workflow.route
    return snapshot.progress.holds(verdict) and not awaits_work


def _record_turn(db: Transaction, snapshot: RunSnapshot) -> None:
    """Record the turn that the planner is waiting for or, after a pass, a further one."""
    step = snapshot.next_step()
    if not isinstance(step, planner.Start):
        step = planner.Start(REVISE, snapshot.history[-1].attempt)
    if snapshot.workflow.phase(step.phase).traits.is_agent_turn:
        records.record_phase(db, snapshot, step.phase, step.attempt)


async def hold(store: Store, worktrees: Worktrees, root: str, agent_pid: int | None) -> str | None:
    """What to tell an agent that wants to stop before its run is proved. None lets it stop."""
    snapshot = await store.read(lambda db: _current(db, Path(root)))
    if snapshot is None or snapshot.run.holds >= MAX_HOLDS or snapshot.run.agent_pid not in (None, agent_pid):
        return None
    run = snapshot.run
    reason = await _why_unproved(worktrees, snapshot)
    if reason is None:
        return None

    def count_hold(db: Transaction) -> None:
        records.update(db, run.id, holds=run.holds + 1)
        records.record_event(
            db, run.id, "agent.held", f"Sent the agent back ({run.holds + 1} of {MAX_HOLDS})"
        )

    await store.write(count_hold)
    return (
        f"<harness-context>\nRun {run.id} is not proved. {reason[:_MAX_REASON_CHARS]}\n"
        f"{ATTACHED_HINT} If it cannot be proved, tell the user why.\n</harness-context>"
    )


async def _why_unproved(worktrees: Worktrees, snapshot: RunSnapshot) -> str | None:
    """None if the run is proved, or waits for a person."""
    run = snapshot.run
    if run.state == RunState.READY_FOR_QA:
        if await worktrees.look(run, lambda worktree: worktree.present_tree()) == snapshot.passed_tree:
            return None
        return "Files have changed since it was checked."
    if run.state not in states.WORKING:
        return None
    if snapshot.last_verdict and run.reason:
        return run.reason
    return "It has not been checked."


async def require_current(store: Store, worktrees: Worktrees, cwd: str) -> RunSnapshot:
    """The live attached run of the work tree at `cwd`."""
    root = (await worktrees.git_runner.locate(cwd)).root
    snapshot = await store.read(lambda db: _current(db, root))
    if snapshot is None:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            "This work tree has no attached run under way.",
            'Start one: the `start_run` tool, or `hctl attach start "TASK"`.',
        )
    return snapshot


def _current(db: Reader, root: Path) -> RunSnapshot | None:
    run_id = records.latest_attached_id(db, root)
    if run_id is None or records.get(db, run_id).state in states.FINAL:
        return None
    return records.load(db, run_id)
