"""`hctl takeover`: stops a run, and hands its work to a person."""

from collections.abc import Mapping
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run, RunState, Takeover
from harnessd.execution import environment
from harnessd.git.repository import Saved
from harnessd.runs.commands.pause import end_timed_pause
from harnessd.runs.commands.stopping import wait_until_saved
from harnessd.runs.state import records, transitions
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.runs.worktrees.saving import save_resolved_work, save_unfinished_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Origin, Transaction
from harnessd.work.dispatcher import Dispatcher
from harnessd.workflow import states
from harnessd.workflow.states import Trigger
from harnessd.workspace.agents import Agent
from harnessd.workspace.client_env import client_env_for

TAKEABLE = states.ATTENDED | states.accepting(Trigger.TAKE_OVER) | {RunState.PAUSED}


async def take_over(
    store: Store,
    worktrees: Worktrees,
    dispatcher: Dispatcher,
    commit: Commit,
    run_id: str,
    *,
    origin: Origin,
    env: Mapping[str, str],
    here: str | None,
) -> str:
    """Pause a run, and save its work. With `here`, the checkout at that folder is switched to the run's branch."""
    run = await store.read(lambda db: records.get(db, run_id))
    _require_takeable(run)
    checkout = None
    if here:
        checkout = await _users_checkout(worktrees, run, here)
        await to_thread.run_sync(worktrees.of(run, env).loan.require_clean, checkout)

    def pause_for_takeover(db: Transaction) -> None:
        now = end_timed_pause(db, run_id)
        _require_takeable(now)
        if now.state != RunState.PAUSED:
            trigger = Trigger.PAUSE if now.state in states.ATTENDED else Trigger.TAKE_OVER
            transitions.move(db, run_id, trigger, f"Taken over by {db.origin.actor}.")

    await store.write(pause_for_takeover, origin)
    await wait_until_saved(dispatcher, run_id)
    # Before the lock too, which a run that was resumed meanwhile holds for as long as it works.
    await _load_if_paused(store, run_id)
    async with worktrees.lock(run_id):
        snapshot = await _load_if_paused(store, run_id)
        worktree = worktrees.of(snapshot.run, env)
        saved = await _hand_over(store, snapshot, worktree, checkout)
        folder = await to_thread.run_sync(_folder_to_edit, worktree)

        def record_takeover(db: Transaction) -> str:
            now = records.get(db, run_id)
            if now.state == RunState.PAUSED:
                hint = f"Edit in {folder}. Then `hctl resume {run_id}` commits your edits and checks them."
                records.update(db, run_id, takeover_tree=now.takeover_tree or saved.tree, hint=hint)
                records.record_event(db, run_id, "run.taken_over", f"Handed over in {folder}", folder=folder)
            return run_id

        return await commit(record_takeover)


def directions(
    worktrees: Worktrees,
    agents: Mapping[str, Agent],
    snapshot: RunSnapshot,
    view: Run,
    env: Mapping[str, str],
) -> Takeover:
    """Where the person edits, with what variables, and how to reopen the agent's conversation. Does blocking I/O."""
    run = snapshot.run
    worktree = worktrees.of(run)
    client_env = client_env_for(run.checkout, env)
    conversation = None
    session = snapshot.session(snapshot.agent)
    if session:
        definition = snapshot.contract.config.agents[snapshot.agent]
        agent_folder = worktrees.folders.agent(run.id, snapshot.agent)
        conversation = agents[definition.host].conversation(definition, session, agent_folder)
    return Takeover(
        run=view,
        folder=_folder_to_edit(worktree),
        env=environment.in_checkout(client_env.env, worktree.path, client_env.checkouts),
        conversation=conversation,
    )


async def _hand_over(store: Store, snapshot: RunSnapshot, worktree: Worktree, checkout: Path | None) -> Saved:
    def ensure_worktree() -> None:
        if not worktree.loan.is_open:
            worktree.ensure(snapshot.contract.config)

    def switch_checkout(folder: Path) -> None:
        if not worktree.loan.borrowed_tree():
            worktree.loan.close()
            worktree.loan.open(folder)

    await to_thread.run_sync(ensure_worktree)
    if checkout is None:
        return await save_unfinished_work(store, snapshot.run, worktree)
    # Only the branch goes to the user's checkout, so it must hold all the work.
    saved = await save_resolved_work(store, snapshot.run, worktree, "Unfinished work")
    await to_thread.run_sync(switch_checkout, checkout)
    return saved


def _folder_to_edit(worktree: Worktree) -> str:
    return worktree.loan.borrower or str(worktree.path)


def _require_takeable(run: RunRecord) -> None:
    if run.is_attached:
        raise HarnessError(
            ErrorCode.CONFLICT, f"Run {run.id} is attached.", f"Its work is yours already, in {run.root}."
        )
    if run.state not in TAKEABLE:
        raise transitions.wrong_state(run, "take over")


async def _load_if_paused(store: Store, run_id: str) -> RunSnapshot:
    snapshot = await store.read(lambda db: records.load(db, run_id))
    if snapshot.run.state != RunState.PAUSED:
        raise transitions.wrong_state(snapshot.run, "take over")
    return snapshot


async def _users_checkout(worktrees: Worktrees, run: RunRecord, cwd: str) -> Path:
    """The checkout that the user is in, if it is theirs and of this project; or else where the run started."""
    try:
        root, git_dir = await worktrees.git_runner.locate(cwd)
    except HarnessError:
        return Path(run.root)
    if git_dir == Path(run.git_dir) and not worktrees.folders.holds(root):
        return root
    return Path(run.root)
