"""What `hctl revise` and `hctl reject` share: a person's instruction, which becomes part of the contract."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harness_protocol.runs import MAX_TASK_CHARS, Instruction, RunState
from harnessd.runs.state import records
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import states
from harnessd.workflow.contract import Contract

_MAX_SUMMARY_CHARS = 200


@dataclass(frozen=True)
class Feedback:
    """A person's instruction as they typed it, and the client that brought it."""

    instruction: Instruction
    env: Mapping[str, str]
    say: Callable[[str], None]
    # None leaves the run attached or detached as it was.
    detach: bool | None = None
    # Earlier texts of the run whose record masks a secret.
    as_typed: Sequence[str] = ()
    # Whether it is too urgent to wait for the end of the turn.
    interrupts: bool = False

    @property
    def recorded(self) -> Instruction:
        """The instruction with its secrets masked."""
        return structs.replace(self.instruction, text=redact(self.instruction.text))


def require_usable(contract: Contract, feedback: Feedback) -> None:
    """Refuse an instruction that is empty, too long, or that no agent would read."""
    text = feedback.instruction.text
    if not text.strip():
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "The text is empty.", "Say what the agent should change."
        )
    if not any(phase.traits.changes_work for phase in contract.workflow.phases.values()):
        raise HarnessError(
            ErrorCode.CONFLICT, "This run's workflow has no agent.", "Edit it by hand: hctl takeover"
        )
    if len(text) + sum(len(earlier.text) for earlier in contract.instructions) > MAX_TASK_CHARS:
        raise HarnessError(
            ErrorCode.TOO_LARGE,
            f"A run's instructions may have {MAX_TASK_CHARS:,} characters in all.",
            "Say less, or merge this run and start another.",
        )


def add_to_contract(db: Transaction, snapshot: RunSnapshot, feedback: Feedback) -> None:
    """Make the next revision of the contract, which gives the run fresh budgets."""
    run = snapshot.run
    old = snapshot.contract
    new = structs.replace(
        old,
        revision=old.revision + 1,
        instructions=[*old.instructions, feedback.recorded],
        instructed_after=max((record.id for record in snapshot.history), default=0),
    )
    summary = feedback.recorded.text.strip().partition("\n")[0][:_MAX_SUMMARY_CHARS]
    if run.state == RunState.IMPLEMENTING and feedback.interrupts:
        summary += " (it interrupts the turn)"
    elif run.state == RunState.IMPLEMENTING:
        summary += " (for the agent's next turn)"
    records.revise_contract(db, run.id, new, summary)
    if run.state not in states.WORKING:
        records.update(db, run.id, recheck=None)


async def commit_feedback(
    run_envs: RunEnvs, commit: Commit, run: RunRecord, feedback: Feedback, write: Callable[[Transaction], str]
) -> str:
    """Commit `write`, and keep the instruction as it was typed, for the agent."""
    client_env = await run_envs.renewed(run, feedback.env)
    client_env.instructions = client_env.instructions | {feedback.recorded.text: feedback.instruction.text}
    if feedback.detach is not None:
        client_env.detach = feedback.detach
    async with run_envs.saving(run.id, client_env):
        return await commit(write)
