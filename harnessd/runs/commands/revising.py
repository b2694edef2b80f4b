"""A person's word on a run's work: `revise`, `reject` and `approve`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harness_protocol.runs import MAX_TASK_CHARS, Instruction, RunState
from harnessd.runs.commands import starting, steering
from harnessd.runs.commands.starting import Begun
from harnessd.runs.services import Services
from harnessd.runs.state import (
    approvals,
    authorizations,
    client_envs,
    closing,
    records,
    signoffs,
    transitions,
    typed_texts,
)
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workflow import states
from harnessd.workflow.contract import Contract
from harnessd.workflow.states import Trigger

REVISABLE = states.ATTENDED | states.accepting(Trigger.REVISE) | states.accepting(Trigger.RESUME)
REJECTABLE = states.accepting(Trigger.REJECT) | {RunState.AWAITING_AUTHORIZATION}
APPROVABLE = states.accepting(Trigger.DECIDE) | {RunState.READY_FOR_QA}


@dataclass(frozen=True)
class Word:
    """`instruction` is as the person typed it."""

    instruction: Instruction
    env: Mapping[str, str]
    say: Callable[[str], None]
    detach: bool | None = None
    as_typed: Sequence[str] = ()

    @property
    def recorded(self) -> Instruction:
        return structs.replace(self.instruction, text=redact(self.instruction.text))


async def revise(services: Services, commit: Commit, run_id: str, word: Word) -> Begun | str:
    """The result is the linked retry, or else the run's own id."""
    snapshot = await services.store.read(lambda db: records.load(db, run_id))
    _require_room(snapshot.contract, word)
    if snapshot.run.state in starting.RETRYABLE:
        return await starting.retry(
            services,
            commit,
            run_id,
            word.env,
            detach=bool(word.detach),
            instruction=word.instruction,
            as_typed=word.as_typed,
        )

    def require_revisable(run: records.RunRecord) -> None:
        if run.state not in REVISABLE or run.landing:
            transitions.require(run, Trigger.REVISE)

    def revise_run(db: Transaction) -> str:
        now = records.load(db, run_id)
        require_revisable(now.run)
        # What was refused at a gate is made again.
        if is_at_a_gate := approvals.kind_meant(db, now.run, None) == approvals.GATE:
            approvals.reject(db, now, None, word.recorded.text)
        _instruct(db, now, word)
        # One move only: passing through READY_FOR_QA would drop the environment that was just lent.
        if now.run.state in states.accepting(Trigger.RESUME):
            was_working = now.run.resume_state in states.WORKING
            transitions.move(db, run_id, Trigger.RESUME if was_working else Trigger.VERIFY)
        elif now.run.state == RunState.AWAITING_AUTHORIZATION or is_at_a_gate:
            transitions.move(db, run_id, Trigger.DECIDE)
        elif now.run.state not in states.WORKING:
            transitions.move(db, run_id, Trigger.REVISE)
        return run_id

    require_revisable(snapshot.run)
    await to_thread.run_sync(
        typed_texts.restore, services.env_store, run_id, snapshot.contract, word.as_typed
    )
    await steering.take_back(services, snapshot.run, word.env, word.say)
    return await _commit_with_caller(services, commit, snapshot, word, revise_run)


async def reject(services: Services, commit: Commit, run_id: str, word: Word, approval_id: str | None) -> str:
    snapshot = await services.store.read(lambda db: records.load(db, run_id))

    def reject_operation(db: Transaction) -> str:
        authorizations.reject(db, records.load(db, run_id), approval_id, word.recorded.text)
        return run_id

    def decline_publication(db: Transaction) -> str:
        now = records.load(db, run_id)
        if (
            approvals.pending(db, now, now.passed_tree) is None
            or now.run.state != RunState.AWAITING_AUTHORIZATION
        ):
            raise transitions.wrong_state(now.run, "refuse the publication of")
        approvals.reject(db, now, approval_id, word.recorded.text)
        closing.go_on(db, run_id)
        return run_id

    kind = await services.store.read(lambda db: approvals.kind_meant(db, snapshot.run, approval_id))
    if kind in (approvals.AUTHORIZATION, approvals.PUBLICATION):
        return await commit(reject_operation if kind == approvals.AUTHORIZATION else decline_publication)
    transitions.require(snapshot.run, Trigger.REJECT)
    if not word.instruction.text.strip():
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "The reason is missing.", 'Tell the agent why, with --reason "TEXT".'
        )
    _require_room(snapshot.contract, word)

    def reject_run(db: Transaction) -> str:
        now = records.load(db, run_id)
        transitions.require(now.run, Trigger.REJECT)
        approvals.reject(db, now, approval_id, word.recorded.text)
        _instruct(db, now, word)
        transitions.move(db, run_id, Trigger.DECIDE if kind == approvals.GATE else Trigger.REJECT)
        return run_id

    return await _commit_with_caller(services, commit, snapshot, word, reject_run)


async def approve(
    services: Services,
    commit: Commit,
    run_id: str,
    approval_id: str | None,
    scope: str,
    env: Mapping[str, str],
) -> str:
    run = await services.store.read(lambda db: records.get(db, run_id))

    def approve_operation(db: Transaction) -> str:
        authorizations.approve(db, records.load(db, run_id), approval_id, scope)
        return run_id

    if (
        await services.store.read(lambda db: approvals.kind_meant(db, run, approval_id))
        == approvals.AUTHORIZATION
    ):
        return await commit(approve_operation)
    if scope != "once":
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "Only an operation can be approved for a whole run, or always.",
            "Leave out --for-run and --always.",
        )
    tree = await services.interactive.run(services.worktree(run).resolved_tree)

    def approve_run(db: Transaction) -> str:
        snapshot = records.load(db, run_id)
        approval = approvals.named(db, snapshot, approval_id, tree, "approve")
        if approval.status != "approved":
            signoffs.grant(db, snapshot, approval.id, approval.kind)
            closing.go_on(db, run_id)
        return run_id

    return await client_envs.commit_with(services, commit, run, env, approve_run)


def awaits_approval(db: Reader, run_id: str) -> bool:
    run = records.get(db, run_id)
    return run.state != RunState.READY_FOR_QA or approvals.kind_meant(db, run, None) is not None


async def _commit_with_caller(
    services: Services, commit: Commit, snapshot: RunSnapshot, word: Word, write: Callable[[Transaction], str]
) -> str:
    client_env = await client_envs.successor(services, snapshot.run, word.env)
    client_env.instructions = client_env.instructions | {word.recorded.text: word.instruction.text}
    client_env.detach = client_env.detach if word.detach is None else word.detach
    async with client_envs.lending(services, snapshot.run.id, client_env):
        return await commit(write)


def _instruct(db: Transaction, snapshot: RunSnapshot, word: Word) -> None:
    old, instruction = snapshot.contract, word.recorded
    new = structs.replace(
        old,
        revision=old.revision + 1,
        instructions=[*old.instructions, instruction],
        instructed_after=max((record.id for record in snapshot.history), default=0),
    )
    why = instruction.text.strip().partition("\n")[0][:200]
    is_busy = snapshot.run.state == RunState.IMPLEMENTING
    steering.revise_contract(db, snapshot.run.id, new, why + " (for the agent's next turn)" * is_busy)
    if snapshot.run.state not in states.WORKING:
        records.update(db, snapshot.run.id, recheck=None)


def _require_room(contract: Contract, word: Word) -> None:
    text = word.instruction.text
    if not text.strip():
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "The text is empty.", "Say what the agent should change."
        )
    if not any(phase.role == "agent" for phase in contract.workflow.phases.values()):
        raise HarnessError(
            ErrorCode.CONFLICT, "This run's workflow has no agent.", "Edit it by hand: hctl takeover"
        )
    if len(text) + sum(len(earlier.text) for earlier in contract.instructions) > MAX_TASK_CHARS:
        raise HarnessError(
            ErrorCode.TOO_LARGE,
            f"A run's instructions may have {MAX_TASK_CHARS:,} characters in all.",
            "Say less, or merge this run and start another.",
        )
