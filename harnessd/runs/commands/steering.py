"""What a person can do to a run that is under way: pause, cancel, resume, or check it again."""

from collections.abc import Callable, Mapping
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.execution import environment
from harnessd.git.unresolved import UnresolvedWork
from harnessd.runs.services import Services
from harnessd.runs.state import client_envs, records, transitions
from harnessd.runs.state.records import RunRecord, RunSnapshot
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.contract import Contract
from harnessd.workflow.freezing import freeze
from harnessd.workflow.states import Trigger

VERIFIABLE = states.accepting(Trigger.VERIFY) - states.WORKING
_SETTLE_TIMEOUT_S = 60.0


async def halt(services: Services, commit: Commit, run_id: str, trigger: Trigger) -> str:
    """Pause or cancel. Returns once the run's processes have ended and its work is on its branch."""
    state = RunState.PAUSED if trigger == Trigger.PAUSE else RunState.CANCELLED

    run = await services.store.read(lambda db: records.get(db, run_id))
    borrower = services.worktree(run).loan.borrower
    remark = f" {borrower} is still on its branch, with any edits of yours." if borrower else ""

    def halt_run(db: Transaction) -> str:
        now = call_off_wait(db, run_id) if trigger == Trigger.PAUSE else records.get(db, run_id)
        if now.state != state:
            transitions.move(db, run_id, trigger, f"{state.capitalize()} by {db.origin.actor}.{remark}")
        return run_id

    await commit(halt_run)
    await settled(services, run_id)
    return run_id


def call_off_wait(db: Transaction, run_id: str) -> RunRecord:
    """End a pause that would have ended itself, so that a person's own can take its place."""
    if records.get(db, run_id).resumes_at:
        transitions.move(db, run_id, Trigger.RESUME)
    return records.get(db, run_id)


async def settled(services: Services, run_id: str) -> None:
    await services.dispatcher.wait_until_still(transitions.partition(run_id), _SETTLE_TIMEOUT_S)


async def resume(
    services: Services,
    commit: Commit,
    run_id: str,
    env: Mapping[str, str],
    say: Callable[[str], None],
    *,
    reload: bool,
) -> str:
    snapshot = await services.store.read(lambda db: records.load(db, run_id))
    transitions.require(snapshot.run, Trigger.RESUME)
    revised = await services.interactive.run(lambda: _reloaded(services, snapshot, env)) if reload else None
    is_edited = await _is_edited(services, snapshot)
    # An agent that was interrupted may finish what it began. The checks look at it afterwards.
    if is_edited or snapshot.run.resume_state not in states.WORKING:
        await _require_resolved(services, snapshot.run, may_conclude_merge=is_edited)
    await take_back(services, snapshot.run, env, say)

    def resume_run(db: Transaction) -> str:
        transitions.require(run := records.get(db, run_id), Trigger.RESUME)
        # The person may have bought more, or logged in as someone else.
        db.execute("UPDATE phases SET resets_at = NULL WHERE run = ?", run_id)
        if revised and run.contract_hash == snapshot.run.contract_hash:
            revise_contract(db, run_id, revised, "harness.toml was read again")
        if is_edited or (revised and run.resume_state == RunState.READY_FOR_QA):
            records.update(db, run_id, recheck="then_repair")
            transitions.move(db, run_id, Trigger.VERIFY)
        else:
            transitions.move(db, run_id, Trigger.RESUME)
        return run_id

    async with client_envs.lending(
        services, run_id, await client_envs.successor(services, snapshot.run, env)
    ):
        return await commit(resume_run)


async def _is_edited(services: Services, snapshot: RunSnapshot) -> bool:
    """Whether a person has changed the work since they took over, or since the checks last saw it."""
    last = snapshot.history[-1] if snapshot.history else None
    seen = last and last.kind != "agent" and (snapshot.passed_tree or (last.is_finished and last.tree))
    known = set(filter(None, [snapshot.run.takeover_tree, seen]))
    if not known or snapshot.run.merged_commit:
        return False
    worktree = services.worktree(snapshot.run)
    is_merging = await services.interactive.run(worktree.is_merging)
    return is_merging or known != {await services.interactive.run(worktree.present_tree)}


async def _require_resolved(services: Services, run: RunRecord, *, may_conclude_merge: bool) -> None:
    worktree = services.worktree(run)
    try:
        await services.interactive.run(lambda: worktree.resolved_tree(may_conclude_merge=may_conclude_merge))
    except UnresolvedWork as problem:
        if not run.is_attached:
            problem.hint += f' Or leave it to the agent: `hctl revise {run.id} "Resolve this"`.'
        raise


async def take_back(
    services: Services, run: RunRecord, env: Mapping[str, str], say: Callable[[str], None]
) -> None:
    """End `takeover --here`, if the user's checkout has the run's branch."""
    loan = services.worktree(run, env).loan
    if loan.is_open:
        async with services.locks.hold(run.id):
            if whereabouts := await to_thread.run_sync(loan.close):
                say(whereabouts)


async def verify(
    services: Services, commit: Commit, run_id: str, env: Mapping[str, str], say: Callable[[str], None]
) -> str:
    snapshot = await services.store.read(lambda db: records.load(db, run_id))

    def require_verifiable(run: RunRecord) -> None:
        if run.is_attached and run.state == RunState.IMPLEMENTING:
            raise HarnessError(
                ErrorCode.CONFLICT, f"Run {run.id} is attached.", "Check it with `hctl attach verify`."
            )
        if run.state not in VERIFIABLE:
            raise transitions.wrong_state(run, "verify")

    def request_recheck(db: Transaction) -> str:
        require_verifiable(records.get(db, run_id))
        records.update(db, run_id, recheck="then_pause")
        transitions.move(db, run_id, Trigger.VERIFY)
        return run_id

    require_verifiable(snapshot.run)
    await _require_resolved(services, snapshot.run, may_conclude_merge=True)
    await take_back(services, snapshot.run, env, say)
    async with client_envs.lending(
        services, run_id, await client_envs.successor(services, snapshot.run, env)
    ):
        return await commit(request_recheck)


def revise_contract(db: Transaction, run_id: str, contract: Contract, why: str) -> None:
    contract_hash = records.store_contract(db, contract)
    records.update(db, run_id, contract_hash=contract_hash)
    summary = f"Contract revision {contract.revision}: {why}"
    records.record_event(
        db, run_id, "contract.revised", summary, number=contract.revision, contract_hash=contract_hash
    )


def _reloaded(services: Services, snapshot: RunSnapshot, env: Mapping[str, str]) -> Contract | None:
    """None if nothing has changed."""
    old, root = snapshot.contract, Path(snapshot.run.root)
    new = freeze(old.task, services.catalog(root), old.choices, environment.for_run(env, root))
    if new.config.mode == "dry-run":
        new.config.mode = old.config.mode
    if (new.config, new.workflow, new.cast, new.personas) == (
        old.config,
        old.workflow,
        old.cast,
        old.personas,
    ):
        return None
    return structs.replace(
        old,
        revision=old.revision + 1,
        config=new.config,
        workflow=new.workflow,
        checks_from=new.checks_from,
        cast=new.cast,
        personas=new.personas,
    )
