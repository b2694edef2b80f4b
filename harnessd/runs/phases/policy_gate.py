"""Puts an agent's operations to the policy and, where that asks, to a person.

A question and the run's change of state are one transaction. The answer is a row that the next identical operation
finds. So it works the same whether the agent's process is still waiting, or its conversation is resumed later.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol import policy as wire
from harness_protocol.events import digest
from harness_protocol.runs import RunState
from harnessd.config.settings import SettingsFile
from harnessd.execution.environment import home_of
from harnessd.policy.acts import AgentFolders, Operation
from harnessd.policy.decision import Policy, decide, decide_for_reader, deny_instead_of_asking
from harnessd.policy.wall import Wall
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.state import authorizations, records, rules
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Transaction
from harnessd.work.waiting import Signal
from harnessd.workflow import states
from harnessd.workspace.agents import Agent, ToolUse

# After this, the agent's process is ended. Its conversation is resumed once a person has answered.
HOLD_S = 30 * 60
_MAX_EVENT_CHARS = 1000


class Parked(Exception):
    """The turn must end here, and be taken up again when the run goes on."""


@dataclass(frozen=True)
class Judgement:
    """What the rules say of an operation, before any answer of a person's is applied."""

    ruling: wire.Ruling
    is_askable: bool  # whether a person's answer can change the ruling
    digest: str  # stands for all that the operation would do; an answer is bound to it
    hosts: Sequence[str]  # those beyond the wall that it names, which allowing it opens


@dataclass(frozen=True)
class PolicyGates:
    """What every `PolicyGate` needs of the daemon, besides its phase's context."""

    agents: Mapping[str, Agent]
    settings_file: SettingsFile
    run_changed: Signal  # fires when any run changes state, and when a slot is wanted


class PolicyGate:
    """Rules on the operations of one agent in one folder, behind a `wall` or none.

    `with_ruling` is written in each ruling's transaction.
    """

    def __init__(
        self,
        gates: PolicyGates,
        context: PhaseContext,
        agent: str,
        folder: Path,
        wall: Wall | None,
        with_ruling: Callable[[Transaction], None] = lambda db: None,
    ) -> None:
        self._gates = gates
        self._context = context
        self._agent = agent
        self._wall = wall
        self._with_ruling = with_ruling
        # The hosts that allowed operations have opened in the wall, for as long as this gate lasts.
        self.opened_hosts: set[str] = set()
        # A run has one question at a time.
        self._permitting = anyio.Lock()
        self._run_id = context.snapshot.run.id
        self._folders = AgentFolders(str(folder), str(home_of(context.client_env.env)))

    async def judge(self, operation: Operation) -> Judgement:
        """Judge by the rules as they are now, so that a person who sees a run go astray can add a deny at once."""
        stored = await self._context.store.read(
            lambda db: authorizations.rules_for(db, self._context.snapshot)
        )
        return await to_thread.run_sync(self._decide, operation, stored)

    async def permit(self, call: ToolUse) -> str | None:
        """Return the reason to refuse a call, or None to allow it. Raises Parked."""
        # It is judged again after each wait, in which a rule or a link may have changed.
        async with self._permitting:
            while True:
                judgement = await self.judge(call.operation)
                ruling, contract_hash = await self._record(call, judgement)
                if ruling.effect == "allow":
                    self.opened_hosts.update(judgement.hosts)
                    return None
                if ruling.effect != "ask":
                    return _explain_denial(ruling)
                await self._await_answer(contract_hash)

    def _decide(self, operation: Operation, stored: list[wire.Rule]) -> Judgement:
        context = self._context
        contract = context.snapshot.contract
        adapter = self._gates.agents[contract.config.agents[self._agent].host]
        own = adapter.own_rules(context.client_env.env, Path(self._folders.root), context.agent_folder)
        other_rules = stored + rules.allow_agents_own(own)
        in_force = rules.in_force(
            self._gates.settings_file.current().policy, contract, other_rules, self._agent, self._folders.home
        )
        # The person may have detached, or attached again, since the turn began.
        client_env = context.workspaces.env_store.load(self._run_id) or context.client_env
        acts = rules.make_analyzer(contract.config, self._folders).list_acts(operation)
        policy = Policy(in_force, contract.config.mode == "yolo", client_env.detach, self._wall)
        if context.phase.read_only:
            decision = decide_for_reader(operation, acts, policy)
        else:
            decision = decide(acts, policy)
        if context.snapshot.run.is_trial:
            decision = deny_instead_of_asking(decision, "nobody is asked during an eval")
        ruling = rules.make_ruling(operation, decision, self._folders)
        # Not every act: a command's harmless ones change with the files that happen to exist.
        serious_acts = [(act.action, act.subject) for act in acts if act.risk.is_serious]
        subject = operation.subjects if operation.action == "shell" else ruling.subject
        whole = repr([operation.action, subject, ruling.folder, serious_acts])
        hosts = [act.subject for act in acts if self._wall and self._wall.is_beyond(act)]
        return Judgement(ruling, decision.is_askable, digest(whole), hosts)

    async def _record(self, call: ToolUse, judgement: Judgement) -> tuple[wire.Ruling, str]:
        """Apply a person's answer, if there is one, and record the ruling or ask. Gives the contract's hash too."""
        run_id = self._run_id

        def rule_on_operation(db: Transaction) -> tuple[wire.Ruling, str]:
            run = records.get(db, run_id)
            if run.state not in states.WORKING:
                raise Parked
            self._with_ruling(db)
            if judgement.is_askable:
                _apply_answer(db, run_id, judgement)
            if judgement.ruling.effect == "ask":
                authorizations.ask(db, run_id, judgement.digest, judgement.ruling)
            else:
                _record_ruling(db, run_id, call, judgement.ruling)
            return judgement.ruling, run.contract_hash

        return await self._context.store.write(rule_on_operation)

    async def _await_answer(self, contract_hash: str) -> None:
        """Wait until the run works again. Raises Parked after `HOLD_S`, or as soon as another run wants the slot."""
        context = self._context
        with context.stopwatch.stopped(), context.workspaces.clock.limit(HOLD_S):
            while True:
                changed = self._gates.run_changed.upcoming()
                run = await context.store.read(lambda db: records.get(db, self._run_id))
                # A new instruction reaches the agent only with a new prompt.
                if run.state in states.WORKING and run.contract_hash == contract_hash:
                    return
                if (
                    run.state != RunState.AWAITING_AUTHORIZATION
                    or context.workspaces.slots.occupancy().waiting
                ):
                    break
                await changed.wait()
        raise Parked


def _apply_answer(db: Transaction, run_id: str, judgement: Judgement) -> None:
    """Change the ruling to a person's answer, if they have given one for this operation."""
    answer = authorizations.take_answer(db, run_id, judgement.digest)
    if answer is None:
        return
    ruling = judgement.ruling
    ruling.allowed_by = []
    ruling.effect = "allow" if answer.status == "approved" else "deny"
    ruling.rule = f"{answer.status} by {answer.decided_by}"
    if answer.reason:
        ruling.rule += f": {answer.reason}"


def _record_ruling(db: Transaction, run_id: str, call: ToolUse, ruling: wire.Ruling) -> None:
    event_type: EventType = "tool.denied"
    verdict = "Denied"
    if ruling.effect == "allow":
        event_type = "tool.allowed"
        verdict = "Allowed"
    allowed_by = ruling.allowed_by
    if len("".join(allowed_by)) > _MAX_EVENT_CHARS:
        allowed_by = []
    records.record_event(
        db,
        run_id,
        event_type,
        f"{verdict}: {authorizations.describe_operation(ruling)} ({ruling.rule})",
        call=call.id,
        tool=call.tool,
        action=ruling.action,
        subject=ruling.subject[:_MAX_EVENT_CHARS],
        folder=ruling.folder,
        effect=ruling.effect,
        rule=ruling.rule,
        allowed_by=allowed_by,
    )


def _explain_denial(ruling: wire.Ruling) -> str:
    """Word a denial for the agent."""
    text = (
        f"You may not {authorizations.describe_operation(ruling)} ({ruling.rule}). "
        "Do not reach the same end by a trick. Go on without it, and say so at the end if it was needed."
    )
    if ruling.action == "shell":
        text += " The checks may be run as your task gives them."
    return text
