"""The `agent` phase: give an agent one turn, to work in the worktree or to read a copy of it."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config.project import AgentDefinition
from harnessd.config.values import as_text
from harnessd.execution import outputs
from harnessd.execution.children import Unstartable
from harnessd.execution.runtimes import Runtime
from harnessd.execution.views import Access
from harnessd.projects import project_records
from harnessd.registry import uses
from harnessd.runs.phases import briefing, prompts
from harnessd.runs.phases.context import PhaseContext, PhaseKind, PhaseResult
from harnessd.runs.phases.output_specs import OutputSpec
from harnessd.runs.phases.turn_monitor import RunTurnMonitor
from harnessd.runs.state import records
from harnessd.runs.worktrees.saving import save_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.store.transaction import Transaction, as_json
from harnessd.workflow import fallback
from harnessd.workflow.definition import REVISE
from harnessd.workflow.states import Trigger
from harnessd.workspace import teardowns, workspace
from harnessd.workspace.agents import Failure, Turn, TurnResult
from harnessd.workspace.checks import Bench

_MAX_ANSWER_CHARS = 10_000
_HALTS = {
    "steps": "The agent was stopped at its `max_steps`.",
    "allowance": "The agent was stopped at the phase's `max_cost_usd` or `max_tokens`.",
}


@dataclass(frozen=True)
class _Answered:
    """The result has a valid output or none, and then `misfit` may say what is wrong."""

    result: TurnResult
    misfit: str | None = None
    artifacts: Mapping[str, Any] = field(default_factory=dict)


async def take_turn(context: PhaseContext) -> PhaseResult:
    worktree = context.services.worktree(context.snapshot.run, context.client_env.env)
    bench = context.site.bench(worktree.path, None)
    runtime = await context.services.runtime("agents", context.client_env.env)
    await _prepare(context, worktree, bench)
    return await _converse(context, bench, runtime, context.agent)


async def read(context: PhaseContext) -> PhaseResult:
    """In a checkout and a conversation of its own, so that it neither changes the work nor shares its author's mind."""
    runtime = await context.services.runtime("agents", context.client_env.env)
    async with context.site.read_only_checkout(context.snapshot.run.head, context.step.phase) as bench:
        return await _converse(context, bench, runtime, f"{context.agent}/{context.step.phase}")


async def _converse(context: PhaseContext, bench: Bench, runtime: Runtime, seat: str) -> PhaseResult:
    services, run, contract = context.services, context.snapshot.run, context.snapshot.contract
    definition, persona = contract.config.agents[context.agent], contract.personas.get(context.agent)
    if (casting := contract.casting(context.step.phase)).model and casting.agent == context.agent:
        definition = structs.replace(definition, model=casting.model)
    output_spec = await services.store.read(lambda db: briefing.load_output_spec(db, context))
    prompt, context_hash = await briefing.prompt_for(context, bench.checkout, output_spec)
    folders = [workspace.expanded(folder, workspace.home_of(bench.env)) for folder in definition.folders]
    name = f"{context.step.phase}-{context.step.attempt}"
    with bench.open_log(name) as log:
        monitor = RunTurnMonitor(context, bench.checkout, log)
        turn = Turn(
            name=name,
            definition=located(definition, bench.checkout, Path(run.root)),
            prompt=prompt,
            output_schema=output_spec.schema,
            session=monitor.session,
            max_cost_usd=monitor.cost_left_usd,
            cell=replace(
                bench.cell,
                runtime=runtime,
                access=bench.cell.access
                | Access(
                    True, definition.pass_env, list(map(Path, persona.folders if persona else ())), folders
                ),
            ),
            env=bench.env,
            folder=services.folders.agent(run.id, seat),
            log=log,
            monitor=monitor,
        )
        summary = f"The agent {context.agent} begins, in the {runtime.used.name} runtime"
        await context.tell("turn.started", summary, agent=context.agent, phase=context.step.phase)
        answered, started_at = _Answered(TurnResult()), context.stopwatch.elapsed_s()
        try:
            answered = _Answered(await _prompt(context, turn, monitor))
            answered = await _with_output(context, turn, monitor, output_spec, answered.result)
        finally:
            with anyio.CancelScope(shield=True):
                await _record_turn(
                    context, monitor, answered.result, context.stopwatch.elapsed_s() - started_at
                )
    judged = _judged(context, monitor, answered.result, answered.misfit)
    return replace(judged, artifacts=answered.artifacts, context_hash=context_hash)


async def _prompt(context: PhaseContext, turn: Turn, monitor: RunTurnMonitor) -> TurnResult:
    result = TurnResult()
    try:
        with monitor.watching():
            result = await context.services.agents[turn.definition.host].take_turn(turn)
    except Unstartable as error:
        where = "`agent_image`" if turn.cell.runtime.used.image else "your PATH"
        fix = f"Install it, see that {where} has it, or name another agent in harness.toml."
        return TurnResult(
            failure=Failure("outage", f"The agent `{context.agent}` cannot be started: {error}.", fix)
        )
    if monitor.halt == "silence":
        limit = context.snapshot.contract.config.max_silence
        return TurnResult(
            failure=Failure("timeout", f"The agent was stopped for its silence (max_silence = {limit}).")
        )
    return result


async def _with_output(
    context: PhaseContext, turn: Turn, monitor: RunTurnMonitor, output_spec: OutputSpec, result: TurnResult
) -> _Answered:
    """An agent whose answer does not fit is reminded once."""
    misfit = None
    while not (result.failure or result.out_of_budget or monitor.halt):
        try:
            output, made = await anyio.to_thread.run_sync(output_spec.filled, result.output, result.answer)
            return _Answered(replace(result, output=output), artifacts=made)
        except outputs.InvalidOutput as error:
            was_reminded, misfit = misfit is not None, str(error)
        if was_reminded or monitor.exhausted():
            break
        # An agent with no conversation has forgotten what the answer is about.
        prompt = f"{'' if monitor.session else turn.prompt}\n{prompts.reminder(output_spec, misfit)}".lstrip()
        again = replace(turn, prompt=prompt, session=monitor.session, max_cost_usd=monitor.cost_left_usd)
        result = await _prompt(context, again, monitor)
    return _Answered(
        replace(result, output=None), misfit and f"The agent's answer does not fit its schema: {misfit}."
    )


async def _record_turn(
    context: PhaseContext, monitor: RunTurnMonitor, result: TurnResult, duration_s: float
) -> None:
    failure, answer = result.failure, redact(result.answer)[-_MAX_ANSWER_CHARS:]
    kind, resets_at = failure.kind if failure else None, None
    if failure and _is_waited_out(context, failure):
        now = context.services.clock.wall()
        resets_at = fallback.reset_time(failure.kind, failure.resets_at, context.snapshot.history, now)

    def record_turn(db: Transaction) -> None:
        monitor.record_progress(db)
        persona, run = context.snapshot.contract.personas.get(context.agent), context.snapshot.run
        for skill in persona.skills if persona else ():
            uses.record(
                db,
                skill.name,
                project_records.key_of_repository(db, run.project),
                f"run:{run.id}",
                skill.digest,
            )
        output = None if result.output is None else as_json(result.output)
        db.update(
            "phases",
            context.phase_id,
            failure=kind,
            resets_at=resets_at,
            answer=answer or None,
            output=output,
        )
        records.record_event(
            db,
            context.snapshot.run.id,
            "turn.finished",
            f"The turn of {context.agent} ended" + (f": {kind}" if kind else ""),
            agent=context.agent,
            phase=context.step.phase,
            failure=kind,
            duration_s=round(duration_s, 3),
            usage=structs.asdict(monitor.usage),
            has_output=output is not None,
        )

    await context.services.store.write(record_turn)


def _is_waited_out(context: PhaseContext, failure: Failure) -> bool:
    """A fallback that cannot work is passed over: naming one must not turn a wait into a block."""
    is_stand_in = context.agent != context.snapshot.contract.casting(context.step.phase).agent
    return failure.kind in fallback.LIMITS or (is_stand_in and failure.kind in ("auth", "outage"))


def _judged(
    context: PhaseContext, monitor: RunTurnMonitor, result: TurnResult, misfit: str | None
) -> PhaseResult:
    """A turn that went wrong is still an attempt, unless the cause lies outside the agent's work."""
    failure, halt = result.failure, monitor.halt
    if result.out_of_budget:
        halt = "allowance" if monitor.is_allowance_tighter else "cost"
    is_waited_out = bool(failure and _is_waited_out(context, failure))
    needs_person = failure and failure.kind in ("auth", "outage") and not is_waited_out
    problem = (
        f"{failure.message} {failure.fix * is_waited_out}".strip()
        if failure
        else _HALTS.get(halt or "", misfit)
    )
    return PhaseResult(
        problem=problem,
        usage=monitor.usage,
        blocked=HarnessError(ErrorCode.BLOCKED, failure.message, failure.fix)
        if failure and needs_person
        else None,
        exhausted="cost" if halt == "cost" else "tokens" if halt == "tokens" else None,
        is_cut_short=halt == "parked" or is_waited_out,
        is_flawed=bool(problem),
    )


async def _prepare(context: PhaseContext, worktree: Worktree, bench: Bench) -> None:
    config = context.snapshot.contract.config
    previous = context.snapshot.last_finished
    await anyio.to_thread.run_sync(worktree.ensure, config)
    if previous and previous.kind == "agent":
        await save_work(context.services, context.snapshot.run, worktree, f"Phase {previous.name}")
    await anyio.to_thread.run_sync(worktree.lend_to_children)
    is_torn_down = bool(config.teardown) and not teardowns.is_open(context.services, worktree.path)
    if is_torn_down:
        await anyio.to_thread.run_sync(partial(context.site.begin_tenancy, bench, is_temporary=False))
    if not config.setup:
        return
    # What setup made may depend on the slot, which can differ after a pause.
    command = f"HARNESS_SLOT={bench.env['HARNESS_SLOT']} {as_text(config.setup)}"
    if await anyio.to_thread.run_sync(partial(worktree.begin_setup, command, force=is_torn_down)):
        succeeded = None
        try:
            await bench.set_up(config.setup, config.setup_timeout)
            succeeded = command
        except HarnessError as error:
            # The person's instruction may be to mend it. The checks' own setup still decides.
            if context.step.phase != REVISE:
                raise
            await context.tell("setup.failed", error.message)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(worktree.end_setup, succeeded)


def located(agent: AgentDefinition, worktree: Path, root: Path) -> AgentDefinition:
    """A program such as ./my-agent is the worktree's or, if git does not track it, the user's checkout's."""
    command = agent.command or ""
    program = command[0] if isinstance(command, list) else re.split(r"[^\w./-]", command, maxsplit=1)[0]
    if os.sep not in program or (worktree / program).exists() or not (root / program).is_file():
        return agent
    if isinstance(command, list):
        return structs.replace(agent, command=[str(root / program), *command[1:]])
    return structs.replace(agent, command=shlex.quote(str(root / program)) + command.removeprefix(program))


AGENT = PhaseKind(Trigger.IMPLEMENT, take_turn)
READING = PhaseKind(None, read)
