"""Puts an agent's operations to the policy and, where that asks, to a person."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from harness_protocol import policy as wire
from harness_protocol.events import digest
from harness_protocol.runs import RunState
from harnessd.policy.acts import AgentFolders, Operation
from harnessd.policy.decision import Policy, decide, for_a_reader, unasked
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.state import authorizations, records, rules
from harnessd.store.transaction import Transaction
from harnessd.workflow import states
from harnessd.workspace.agents import ToolCall
from harnessd.workspace.workspace import home_of

# After this, the agent's process is ended. Its conversation is resumed once a person has answered.
HOLD_S = 30 * 60
_MAX_EVENT_CHARS = 1000


class Parked(Exception):
    """The turn must end here, and be taken up again when the run goes on."""


@dataclass(frozen=True)
class Judgement:
    """`digest` stands for all that the operation would do, and is what a person's answer is bound to."""

    ruling: wire.Ruling
    is_askable: bool
    digest: str


class Gate:
    """`along` is written together with each ruling."""

    def __init__(
        self,
        context: PhaseContext,
        agent: str,
        folder: Path,
        along: Callable[[Transaction], None] = lambda db: None,
    ) -> None:
        self._along = along
        self._job = context
        self._agent = agent
        self._run_id = context.snapshot.run.id
        self._workspace = AgentFolders(str(folder), str(home_of(context.client_env.env)))

    async def judge(self, operation: Operation) -> Judgement:
        """By the rules as they are now: a person who sees a run go astray can add a deny at once."""
        services, snapshot, workspace = self._job.services, self._job.snapshot, self._workspace
        config = snapshot.contract.config
        others = await services.store.read(lambda db: authorizations.rules_for(db, snapshot))
        overflow = services.agents[config.agents[self._agent].host].overflow(
            self._job.client_env.env, Path(workspace.root)
        )
        others += rules.reading(overflow, "the agent's own saved output")

        def consult() -> Judgement:
            client_env = services.folders.client_env(self._run_id) or self._job.client_env
            in_force = rules.in_force(
                services.settings().policy, snapshot.contract, others, self._agent, workspace.home
            )
            acts = rules.analyst(config, workspace).acts_of(operation)
            decision = decide(acts, Policy(in_force, config.mode == "yolo", client_env.detach))
            if self._job.phase.read_only:
                decision = for_a_reader(acts, decision)
            elif snapshot.run.is_trial:
                decision = unasked(decision, "nobody is asked during an eval")
            ruling = rules.ruling(operation, decision, workspace)
            # Not every act: a command's harmless ones change with the files that happen to exist.
            grave = [(act.action, act.subject) for act in acts if act.risk.is_serious]
            subject = operation.subjects if operation.action == "shell" else ruling.subject
            whole = repr([operation.action, subject, ruling.folder, grave])
            return Judgement(ruling, decision.is_askable, digest(whole))

        return await to_thread.run_sync(consult)

    async def permit(self, call: ToolCall) -> str | None:
        """The reason to refuse, or None. Raises Parked."""
        # Judged again after each wait, in which a rule or a link may have changed.
        while True:
            judgement = await self.judge(call.operation)
            ruling, contract_hash = await self._settle(call, judgement)
            if ruling.effect != "ask":
                return None if ruling.effect == "allow" else _reason(ruling)
            await self._await_answer(contract_hash)

    async def _settle(self, call: ToolCall, judgement: Judgement) -> tuple[wire.Ruling, str]:
        run_id = self._run_id

        def rule_on_operation(db: Transaction) -> tuple[wire.Ruling, str]:
            ruling, run = judgement.ruling, records.get(db, run_id)
            if run.state not in states.WORKING:
                raise Parked
            self._along(db)
            if judgement.is_askable and (answer := authorizations.take_answer(db, run_id, judgement.digest)):
                ruling.allowed_by = []
                ruling.effect = "allow" if answer.status == "approved" else "deny"
                ruling.rule = f"{answer.status} by {answer.decided_by}" + f": {answer.reason}" * bool(
                    answer.reason
                )
            if ruling.effect == "ask":
                authorizations.ask(db, run_id, judgement.digest, ruling)
            else:
                _record_ruling(db, run_id, call, ruling)
            return ruling, run.contract_hash

        return await self._job.services.store.write(rule_on_operation)

    async def _await_answer(self, contract_hash: str) -> None:
        services = self._job.services
        with self._job.stopwatch.stopped(), services.clock.limit(HOLD_S):
            while True:
                changed = services.changed.upcoming()
                run = await services.store.read(lambda db: records.get(db, self._run_id))
                # A new instruction reaches the agent only with a new prompt.
                if run.state in states.WORKING and run.contract_hash == contract_hash:
                    return
                if run.state != RunState.AWAITING_AUTHORIZATION or services.slots.occupancy().waiting:
                    break
                await changed.wait()
        raise Parked


def _record_ruling(db: Transaction, run_id: str, call: ToolCall, ruling: wire.Ruling) -> None:
    is_allowed = ruling.effect == "allow"
    records.record_event(
        db,
        run_id,
        "tool.allowed" if is_allowed else "tool.denied",
        f"{'Allowed' if is_allowed else 'Denied'}: {authorizations.described(ruling)} ({ruling.rule})",
        call=call.id,
        tool=call.tool,
        action=ruling.action,
        subject=ruling.subject[:_MAX_EVENT_CHARS],
        folder=ruling.folder,
        effect=ruling.effect,
        rule=ruling.rule,
        allowed_by=ruling.allowed_by if len("".join(ruling.allowed_by)) <= _MAX_EVENT_CHARS else [],
    )


def _reason(ruling: wire.Ruling) -> str:
    return (
        f"You may not {authorizations.described(ruling)} ({ruling.rule}). "
        "Do not reach the same end by a trick. Go on without it, and say so at the end if it was needed."
        + " The checks may be run as your task gives them."
        * (ruling.action == "shell")
    )
