"""What a person can do to a run that is under way: pause, cancel, resume, or check it again."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from harness_protocol.runs import RunState
from harnessd.execution import environment
from harnessd.runs import callers, records, states, transitions
from harnessd.runs.contract import Contract, freeze
from harnessd.runs.folders import Caller
from harnessd.runs.records import Dossier
from harnessd.runs.services import Services
from harnessd.runs.states import Trigger
from harnessd.store.transaction import Commit, Transaction

VERIFIABLE = states.accepting(Trigger.VERIFY) - states.WORKING
_SETTLE_TIMEOUT_S = 60.0


async def halt(services: Services, commit: Commit, run_id: str, trigger: Trigger) -> str:
    """Pause or cancel. Returns once the run's processes have ended and its work is on its branch."""
    state = RunState.PAUSED if trigger == Trigger.PAUSE else RunState.CANCELLED

    def halt_run(db: Transaction) -> str:
        if records.get(db, run_id).state != state:
            transitions.move(db, run_id, trigger, f"{state.capitalize()} by {db.origin.actor}.")
        return run_id

    await commit(halt_run)
    await settled(services, run_id)
    return run_id


async def settled(services: Services, run_id: str) -> None:
    await services.dispatcher.wait_until_still(transitions.partition(run_id), _SETTLE_TIMEOUT_S)


async def resume(
    services: Services, commit: Commit, run_id: str, env: Mapping[str, str], *, reload: bool
) -> str:
    dossier = await services.store.read(lambda db: records.load(db, run_id))
    transitions.require(dossier.run, Trigger.RESUME)
    revised = await services.interactive.run(lambda: _reloaded(dossier, env)) if reload else None
    # What the checks last said no longer holds if a person has edited the worktree since.
    verdict = dossier.last_finished()
    is_edited = False
    if verdict and verdict.kind == "checks" and verdict is dossier.history[-1]:
        is_edited = (
            await services.interactive.run(services.worktree(dossier.run).present_tree) != verdict.tree
        )

    def resume_run(db: Transaction) -> str:
        if revised:
            revise_contract(db, run_id, revised, "harness.toml was read again")
        if is_edited or (revised and dossier.run.resume_state == RunState.READY_FOR_QA):
            records.update(db, run_id, recheck="then_repair")
            transitions.move(db, run_id, Trigger.VERIFY)
        else:
            transitions.move(db, run_id, Trigger.RESUME)
        return run_id

    async with callers.lending(
        services, run_id, await _caller(services, dossier, revised or dossier.contract, env)
    ):
        return await commit(resume_run)


async def verify(services: Services, commit: Commit, run_id: str, env: Mapping[str, str]) -> str:
    dossier = await services.store.read(lambda db: records.load(db, run_id))

    def require_verifiable(run: records.RunRecord) -> None:
        if run.state not in VERIFIABLE:
            raise transitions.wrong_state(run, "verify")

    def request_recheck(db: Transaction) -> str:
        require_verifiable(records.get(db, run_id))
        records.update(db, run_id, recheck="then_pause")
        transitions.move(db, run_id, Trigger.VERIFY)
        return run_id

    require_verifiable(dossier.run)
    async with callers.lending(services, run_id, await _caller(services, dossier, dossier.contract, env)):
        return await commit(request_recheck)


def revise_contract(db: Transaction, run_id: str, contract: Contract, why: str) -> None:
    contract_hash = records.store_contract(db, contract)
    records.update(db, run_id, contract_hash=contract_hash)
    summary = f"Contract revision {contract.revision}: {why}"
    records.record_event(
        db, run_id, "contract.revised", summary, number=contract.revision, contract_hash=contract_hash
    )


def _reloaded(dossier: Dossier, env: Mapping[str, str]) -> Contract | None:
    """None if nothing has changed."""
    old, root = dossier.contract, Path(dossier.run.root)
    new = freeze(old.task, root, old.choices, environment.for_run(env, root))
    if new.config.mode == "dry-run":
        new.config.mode = old.config.mode
    if (new.config, new.workflow) == (old.config, old.workflow):
        return None
    return structs.replace(
        old, revision=old.revision + 1, config=new.config, workflow=new.workflow, checks_from=new.checks_from
    )


async def _caller(services: Services, dossier: Dossier, contract: Contract, env: Mapping[str, str]) -> Caller:
    def replace_environment() -> Caller:
        earlier = services.folders.caller(dossier.run.id)
        return callers.caller_for(Path(dossier.run.root), contract, env, earlier.task if earlier else None)

    return await services.interactive.run(replace_environment)
