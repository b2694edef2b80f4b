"""Watches over one turn: its budgets, its silences and its tool calls."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Literal, NoReturn

import anyio
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Usage
from harnessd.clock import Clock
from harnessd.config import values
from harnessd.execution.logs import Log
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.phases.policy_gate import Gate, Parked
from harnessd.runs.state import authorizations, records
from harnessd.store.transaction import Transaction, Verbatim
from harnessd.workflow.budgets import Budgets
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.usage import total
from harnessd.workspace.agents import ToolCall

Halt = Literal["parked", "silence", "cost", "tokens", "steps", "allowance"]


class RunTurnMonitor:
    """It sets `halt`, and cancels `watching`, if the turn has to end early."""

    def __init__(self, context: PhaseContext, folder: Path, log: Log) -> None:
        agent, phase = context.agent, context.phase
        self.halt: Halt | None = None
        self.session = None if phase.read_only else context.snapshot.session(agent)
        self._job = context
        self._folder = folder
        self._allowance = Budgets(1, math.inf, phase.max_cost_usd, tokens=phase.max_tokens)
        self._host = context.snapshot.contract.config.agents[agent].host
        self._gate = Gate(context, agent, folder, self.record_progress)
        self._log = log
        persona = context.snapshot.contract.personas.get(agent)
        self._steps, self._max_steps = count(1), (persona and persona.max_steps) or math.inf
        self._scope = anyio.CancelScope()
        self._prompts: list[Usage] = []
        self._has_begun = False
        self._stirred_at = context.stopwatch.elapsed_s()
        self._permitted_at: dict[str, float] = {}

    @property
    def usage(self) -> Usage:
        return total([usage for usage in self._prompts if usage != Usage()])

    @property
    def cost_left_usd(self) -> float | None:
        lefts = (
            self._job.snapshot.budgets.cost_left_usd(self._history),
            self._allowance.cost_left_usd([self._this]),
        )
        return min((left for left in lefts if left is not None), default=None)

    @property
    def is_allowance_tighter(self) -> bool:
        """Whether the phase's own cost limit comes before the run's."""
        return self.cost_left_usd != self._job.snapshot.budgets.cost_left_usd(self._history)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around each prompt of the turn."""
        limit_s = values.seconds(self._job.snapshot.contract.config.max_silence)
        self._prompts.append(Usage())
        self.heartbeat()
        # This clock stands still while a person is asked, and starts again at each sign of life.
        silence = Clock(awake=lambda: self._job.stopwatch.elapsed_s() - self._stirred_at)
        with anyio.CancelScope() as self._scope, silence.limit(limit_s) as watchdog:
            yield
        if watchdog.cancelled_caught:
            self.halt = self.halt or "silence"

    def heartbeat(self) -> None:
        self._stirred_at = self._job.stopwatch.elapsed_s()

    async def began(self, session: str) -> None:
        self.session, self._has_begun = session, True
        await self._job.services.store.write(self.record_progress)

    def spent(self, usage: Usage, session: str | None = None, *, is_final: bool = False) -> None:
        # The reply that crosses a budget may be the last, and then the checks should see its work.
        if not is_final and usage != self._prompts[-1] and (budget := self.exhausted()):
            self._stop(budget)
        self._prompts[-1], self.session = usage, session or self.session
        self._job.spending[self._job.phase_id] = self._this

    async def permit(self, call: ToolCall) -> str | None:
        if budget := self.exhausted():
            await self._end(budget)
        if next(self._steps) > self._max_steps:
            await self._end("steps")
        subject = call.operation.subject.replace(f"{self._folder}/", "")
        self._log.line(f"> {call.tool} {subject}")
        try:
            denial = await self._gate.permit(call)
        except Parked:
            await self._end("parked")
        self.heartbeat()
        if denial:
            self._log.line(f"[{denial}]")
        else:
            self._permitted_at[call.id] = self._job.stopwatch.elapsed_s()
        return denial

    async def finished(self, call: ToolCall, *, is_error: bool) -> None:
        permitted_at = self._permitted_at.pop(call.id, None)
        if permitted_at is None and is_error:
            return
        ruling = None if permitted_at is not None else (await self._gate.judge(call.operation)).ruling
        duration_s = (
            None if permitted_at is None else round(self._job.stopwatch.elapsed_s() - permitted_at, 3)
        )

        def record_tool_call(db: Transaction) -> None:
            summary = f"{call.tool} {'failed' if is_error else 'finished'}"
            if ruling:
                summary = f"Without asking, the agent chose to {authorizations.described(ruling)}"
            facts = {"call": call.id, "is_error": is_error, "duration_s": duration_s, "was_asked": not ruling}
            records.record_event(db, self._run_id, "tool.finished", summary, tool=call.tool, **facts)
            self.record_progress(db)

        await self._job.services.store.write(record_tool_call)
        is_plain = call.operation.subjects and call.operation.action != "tool"
        if ruling and ruling.effect != "allow" and is_plain:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"The agent did not ask before it chose to {authorizations.described(ruling)} ({ruling.rule}).",
                "See what that did. Set the agent up to ask about everything, or allow it under [policy].",
            )

    def record_progress(self, db: Transaction) -> None:
        """So that a crash loses neither the conversation nor what was spent."""
        is_kept = self._has_begun and not self._job.phase.read_only
        session = Verbatim(f"{self._host}:{self.session}") if is_kept else None
        db.update("phases", self._job.phase_id, session=session, **structs.asdict(self.usage))

    def exhausted(self) -> Halt | None:
        of_run = self._job.snapshot.budgets.exhausted(self._history)
        return of_run or ("allowance" if self._allowance.exhausted([self._this]) else None)

    @property
    def _history(self) -> list[PhaseRecord]:
        """With this turn in it, and those beside it."""
        context = self._job
        return [*context.snapshot.history, *(context.spending | {context.phase_id: self._this}).values()]

    @property
    def _this(self) -> PhaseRecord:
        context = self._job
        return PhaseRecord(
            id=context.phase_id,
            name=context.step.phase,
            kind=context.phase.role,
            attempt=context.step.attempt,
            contract_hash=context.snapshot.run.contract_hash,
            status="running",
            **structs.asdict(self.usage),
        )

    @property
    def _run_id(self) -> str:
        return self._job.snapshot.run.id

    def _stop(self, halt: Halt) -> None:
        self.halt = self.halt or halt
        self._scope.cancel()

    async def _end(self, halt: Halt) -> NoReturn:
        self._stop(halt)
        await anyio.sleep_forever()
        raise AssertionError("the scope has been cancelled")
