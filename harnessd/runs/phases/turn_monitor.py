"""Watches over one turn of a run's agent: its budgets, its silences and its tool calls.

An adapter turns its agent's protocol into calls on the monitor. To end a turn early, the monitor notes why and cancels
it. The adapter then has a moment to interrupt its agent, so that the conversation and its cost are saved.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NoReturn

import anyio
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Usage
from harnessd.clock import Clock
from harnessd.config import values
from harnessd.config.hosts import Address
from harnessd.execution.logs import Log
from harnessd.policy.acts import Operation
from harnessd.policy.wall import Wall
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.phases.policy_gate import Parked, PolicyGate, PolicyGates
from harnessd.runs.state import authorizations, batches, records
from harnessd.store.transaction import Transaction, Verbatim
from harnessd.workflow.budgets import Budgets
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.usage import total
from harnessd.workspace.agents import ToolUse

# Why a turn was ended early. "cost" and "tokens" are the run's budgets, and "phase_budget" is the phase's own.
StopReason = Literal["parked", "silence", "cost", "tokens", "steps", "phase_budget"]

_MAX_REFUSED_HOSTS = 50


class RunTurnMonitor:
    """The `TurnMonitor` of a turn in a run. A turn has a second prompt if its first answer cannot be used."""

    def __init__(
        self, gates: PolicyGates, context: PhaseContext, folder: Path, wall: Wall | None, log: Log
    ) -> None:
        phase = context.phase
        contract = context.snapshot.contract
        self.stop_reason: StopReason | None = None
        # A reader starts a new conversation each time.
        self.session = None if phase.read_only else context.snapshot.session(context.agent)
        self._context = context
        self._folder = folder
        self._log = log
        self._gate = PolicyGate(gates, context, context.agent, folder, wall, self.record_progress)
        self._host = contract.config.agents[context.agent].host
        self._phase_budget = Budgets(1, math.inf, phase.max_cost_usd, tokens=phase.max_tokens)
        persona = contract.personas.get(context.agent)
        self._max_steps = persona.max_steps if persona else None
        self._steps = 0
        self._scope = anyio.CancelScope()
        self._usage_by_prompt: list[Usage] = []
        self._has_begun = False
        self._last_heartbeat_at = context.stopwatch.elapsed_s()
        self._permitted_at: dict[str, float] = {}  # by the id of a tool call
        self._sees_every_call = gates.agents[self._host].abilities.asks == "every call"
        self._refused_hosts: set[str] = set()
        # One at a time, or ten connections to a new host would be ten questions.
        self._judging_host = anyio.Lock()

    @property
    def usage(self) -> Usage:
        return total([usage for usage in self._usage_by_prompt if usage != Usage()])

    @property
    def cost_left_usd(self) -> float | None:
        """What the turn may still spend, under the run's limit and the phase's."""
        limits = (self._run_cost_left_usd(), self._phase_budget.cost_left_usd([self._as_record()]))
        return min((left for left in limits if left is not None), default=None)

    @property
    def is_phase_budget_tighter(self) -> bool:
        """Whether the phase's own cost limit comes before the run's."""
        return self.cost_left_usd != self._run_cost_left_usd()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch one prompt. If the turn has to end early, the block is cancelled and `stop_reason` is set."""
        limit_s = values.seconds(self._context.snapshot.contract.config.max_silence)
        self._usage_by_prompt.append(Usage())
        self.heartbeat()
        # This clock stands still while a person is asked, and starts again at each sign of life.
        silence = Clock(awake=lambda: self._context.stopwatch.elapsed_s() - self._last_heartbeat_at)
        with anyio.CancelScope() as self._scope, silence.limit(limit_s) as watchdog:
            yield
        if watchdog.cancelled_caught:
            self.stop_reason = self.stop_reason or "silence"

    def heartbeat(self) -> None:
        self._last_heartbeat_at = self._context.stopwatch.elapsed_s()

    async def began(self, session: str) -> None:
        self.session = session
        self._has_begun = True
        await self._context.store.write(self.record_progress)

    def spent(self, usage: Usage, session: str | None = None, *, is_final: bool = False) -> None:
        # The budget is checked before this reply counts: the reply that crosses it may be the last, and then the
        # checks should see its work.
        if not is_final and usage != self._usage_by_prompt[-1]:
            budget = self.exhausted_budget()
            if budget:
                self._stop(budget)
        self._usage_by_prompt[-1] = usage
        self.session = session or self.session
        self._context.spending[self._context.phase_id] = self._as_record()

    async def permit(self, call: ToolUse) -> str | None:
        budget = self.exhausted_budget()
        if budget:
            await self._stop_here(budget)
        if await self._is_batch_spent():
            # The driver then finds the same, and blocks the run.
            await self._stop_here("parked")
        self._steps += 1
        if self._max_steps and self._steps > self._max_steps:
            await self._stop_here("steps")
        subject = call.operation.subject.replace(f"{self._folder}/", "")
        self._log.line(f"> {call.tool} {subject}")
        try:
            denial = await self._gate.permit(call)
        except Parked:
            await self._stop_here("parked")
        self.heartbeat()
        if denial:
            self._log.line(f"[{denial}]")
        else:
            self._permitted_at[call.id] = self._context.stopwatch.elapsed_s()
        return denial

    async def judge_host(self, address: Address, is_allowed: bool) -> bool:
        """Decide on a connection from the sandbox: see `HostJudge`. It may wait long for a person."""
        # No answer opens a port of this machine, since the policy knows hosts and not ports.
        if is_allowed or address.is_local:
            return is_allowed
        async with self._judging_host:
            if address.host in self._gate.opened_hosts:
                return True
            # Between tool calls it is the agent's program itself, with its telemetry or its updates.
            is_between_calls = self._sees_every_call and not self._permitted_at
            if is_between_calls or address.host in self._refused_hosts:
                return False
            if len(self._refused_hosts) >= _MAX_REFUSED_HOSTS:
                return False
            return await self._permit_connection(address)

    async def _permit_connection(self, address: Address) -> bool:
        call = ToolUse(f"connect {address.entry}", "connection", Operation("network", (address.entry,)))
        try:
            denial = await self._gate.permit(call)
        except Parked:
            self._stop("parked")
            return False
        except anyio.get_cancelled_exc_class():
            # The agent's program has ended with the question open. The turn is taken up again once it is answered.
            self.stop_reason = self.stop_reason or "parked"
            raise
        self.heartbeat()
        if denial:
            self._log.line(f"[{denial}]")
            self._refused_hosts.add(address.host)
        return denial is None

    async def finished(self, call: ToolUse, *, is_error: bool) -> None:
        permitted_at = self._permitted_at.pop(call.id, None)
        if permitted_at is not None:
            summary = f"{call.tool} {'failed' if is_error else 'finished'}"
            duration_s = round(self._context.stopwatch.elapsed_s() - permitted_at, 3)
            await self._record_call(call, summary, is_error=is_error, duration_s=duration_s, was_asked=True)
        elif not is_error:
            await self._judge_unasked(call)

    def record_progress(self, db: Transaction) -> None:
        """Record the conversation and what has been spent, so that a crash loses neither."""
        session = None
        if self._has_begun and not self._context.phase.read_only:
            session = Verbatim(f"{self._host}:{self.session}")
        records.update_phase(db, self._context.phase_id, session=session, **structs.asdict(self.usage))

    def exhausted_budget(self) -> StopReason | None:
        of_run = self._context.snapshot.budgets.exhausted(self._history())
        if of_run:
            return of_run
        if self._phase_budget.exhausted([self._as_record()]):
            return "phase_budget"
        return None

    async def _is_batch_spent(self) -> bool:
        batch = self._context.snapshot.run.batch
        if batch is None:
            return False
        wait = await self._context.store.read(lambda db: batches.over_budget(db, batch))
        return wait is not None

    async def _judge_unasked(self, call: ToolUse) -> None:
        """Record a call that the agent made without asking. Raises BLOCKED if it would not have been allowed."""
        ruling = (await self._gate.judge(call.operation)).ruling
        deed = authorizations.describe_operation(ruling)
        summary = f"Without asking, the agent chose to {deed}"
        await self._record_call(call, summary, is_error=False, duration_s=None, was_asked=False)
        is_understood = call.operation.subjects and call.operation.action != "tool"
        if ruling.effect != "allow" and is_understood:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"The agent did not ask before it chose to {deed} ({ruling.rule}).",
                "See what that did. Set the agent up to ask about everything, or allow it under [policy].",
            )

    async def _record_call(self, call: ToolUse, summary: str, **facts: object) -> None:
        def record_tool_call(db: Transaction) -> None:
            run_id = self._context.snapshot.run.id
            records.record_event(db, run_id, "tool.finished", summary, tool=call.tool, call=call.id, **facts)
            self.record_progress(db)

        await self._context.store.write(record_tool_call)

    def _run_cost_left_usd(self) -> float | None:
        return self._context.snapshot.budgets.cost_left_usd(self._history())

    def _history(self) -> list[PhaseRecord]:
        """Return the run's history, with this turn and those beside it as they stand."""
        running = self._context.spending | {self._context.phase_id: self._as_record()}
        return [*self._context.snapshot.history, *running.values()]

    def _as_record(self) -> PhaseRecord:
        context = self._context
        return PhaseRecord(
            id=context.phase_id,
            name=context.step.phase,
            kind=context.phase.role,
            attempt=context.step.attempt,
            contract_hash=context.snapshot.run.contract_hash,
            status="running",
            **structs.asdict(self.usage),
        )

    def _stop(self, reason: StopReason) -> None:
        self.stop_reason = self.stop_reason or reason
        self._scope.cancel()

    async def _stop_here(self, reason: StopReason) -> NoReturn:
        self._stop(reason)
        await anyio.sleep_forever()
        raise AssertionError("the scope has been cancelled")
