"""`hctl takeover`: stops a run, and hands its work to a person."""

from collections.abc import Mapping
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState, Takeover
from harnessd.execution import environment
from harnessd.runs.commands import steering
from harnessd.runs.services import Services
from harnessd.runs.state import client_envs, records, transitions
from harnessd.runs.state.records import RunRecord
from harnessd.runs.views import run_view
from harnessd.runs.worktrees.saving import save_resolved_work, save_unfinished_work
from harnessd.store.transaction import Commit, Origin, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

TAKEABLE = states.ATTENDED | states.accepting(Trigger.TAKE_OVER) | {RunState.PAUSED}


async def take_over(
    services: Services, commit: Commit, run_id: str, origin: Origin, env: Mapping[str, str], here: str | None
) -> str:
    """`here` is a folder of the checkout that is to have the run's branch."""
    run = await services.store.read(lambda db: records.get(db, run_id))
    _require_suitable(run)
    checkout = await _users_checkout(services, run, here) if here else None
    if checkout:
        await services.interactive.run(lambda: services.worktree(run, env).loan.require_fit(checkout))

    def pause_for_takeover(db: Transaction) -> None:
        _require_suitable(now := steering.call_off_wait(db, run_id))
        if now.state != RunState.PAUSED:
            trigger = Trigger.PAUSE if now.state in states.ATTENDED else Trigger.TAKE_OVER
            transitions.move(db, run_id, trigger, f"Taken over by {db.origin.actor}.")

    await services.store.write(pause_for_takeover, origin)
    await steering.settled(services, run_id)
    # Before the lock too, which a run that was resumed meanwhile holds for as long as it works.
    await _still_paused(services, run_id)
    async with services.locks.hold(run_id):
        snapshot = await _still_paused(services, run_id)
        worktree = services.worktree(snapshot.run, env)
        if not worktree.loan.is_open:
            await to_thread.run_sync(worktree.ensure, snapshot.contract.config)
        if checkout:
            # Only the branch goes to the user's checkout, so it must hold all the work.
            saved = await save_resolved_work(services.store, snapshot.run, worktree, "Unfinished work")
        else:
            saved = await save_unfinished_work(services.store, snapshot.run, worktree)
        if checkout and not await to_thread.run_sync(worktree.loan.borrowed_tree):
            await to_thread.run_sync(worktree.loan.close)
            await to_thread.run_sync(worktree.loan.open, checkout)
        folder = worktree.loan.borrower or worktree.path

        def record_takeover(db: Transaction) -> str:
            if (now := records.get(db, run_id)).state == RunState.PAUSED:
                hint = f"Edit in {folder}. Then `hctl resume {run_id}` commits your edits and checks them."
                records.update(db, run_id, takeover_tree=now.takeover_tree or saved.tree, hint=hint)
                records.record_event(
                    db, run_id, "run.taken_over", f"Handed over in {folder}", folder=str(folder)
                )
            return run_id

        return await commit(record_takeover)


async def directions(services: Services, run_id: str, env: Mapping[str, str]) -> Takeover:
    snapshot = await services.store.read(lambda db: records.load(db, run_id))
    run, name = snapshot.run, snapshot.agent
    agent, session = snapshot.contract.config.agents[name], snapshot.session(name)
    worktree = services.worktree(run)
    client_env = await services.interactive.run(lambda: client_envs.client_env_for(run.checkout, env))
    return Takeover(
        run=await run_view.show(services, run_id),
        folder=worktree.loan.borrower or str(worktree.path),
        env=environment.in_checkout(client_env.env, worktree.path, client_env.checkouts),
        conversation=services.agents[agent.host].conversation(
            agent, session, services.folders.agent(run_id, name)
        )
        if session
        else None,
    )


def _require_suitable(run: RunRecord) -> None:
    if run.is_attached:
        raise HarnessError(
            ErrorCode.CONFLICT, f"Run {run.id} is attached.", f"Its work is yours already, in {run.root}."
        )
    if run.state not in TAKEABLE:
        raise transitions.wrong_state(run, "take over")


async def _still_paused(services: Services, run_id: str) -> records.RunSnapshot:
    snapshot = await services.store.read(lambda db: records.load(db, run_id))
    if snapshot.run.state != RunState.PAUSED:
        raise transitions.wrong_state(snapshot.run, "take over")
    return snapshot


async def _users_checkout(services: Services, run: RunRecord, cwd: str) -> Path:
    """The one that the user is in, if it is theirs and of this project; else where the run started."""
    try:
        root, project = await services.locate(cwd)
    except HarnessError:
        return Path(run.root)
    is_theirs = project == Path(run.project) and not services.folders.holds(root)
    return root if is_theirs else Path(run.root)
