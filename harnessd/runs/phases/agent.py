"""The `agent` phase: give an agent one turn, to work in the worktree or to read a copy of it.

An agent's word never passes the work. A turn that goes wrong is still an attempt, and the checks then judge whatever
it left. Only a cause outside the agent's work, such as a lost login or a rate limit, spends none.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config.project import AgentDefinition
from harnessd.config.values import as_text
from harnessd.execution.children import Unstartable
from harnessd.execution.outputs import InvalidOutput
from harnessd.memory.building import ContextBuilder
from harnessd.projects import project_records
from harnessd.registry import uses
from harnessd.runs.phases import agent_programs, briefing, prompts
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.phases.output_specs import OutputSpec
from harnessd.runs.phases.policy_gate import PolicyGates
from harnessd.runs.phases.turn_monitor import RunTurnMonitor
from harnessd.runs.state import records
from harnessd.runs.worktrees.saving import save_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.store.transaction import Transaction, as_json
from harnessd.workflow import fallback
from harnessd.workflow.definition import REVISE
from harnessd.workspace import preparation
from harnessd.workspace.agents import Agent, TurnFailure, TurnRequest, TurnResult
from harnessd.workspace.workspace import ChildReport, Workspace

_MAX_ANSWER_CHARS = 10_000


@dataclass(frozen=True)
class _Answer:
    """An agent's answer, once it has been validated. `result` has a valid output or none."""

    result: TurnResult
    problem: str | None = None  # why the output cannot be used
    artifacts: Mapping[str, Any] = field(default_factory=dict)
    is_asking: bool = False


@dataclass(frozen=True)
class AgentPhase:
    """Performs the two sorts of agent phase: `work`, and `read` for a phase that is `read_only`."""

    agents: Mapping[str, Agent]
    gates: PolicyGates
    context_builder: ContextBuilder

    async def work(self, context: PhaseContext) -> PhaseResult:
        """Let the agent work in the run's worktree."""
        worktree = await context.open_worktree()
        workspace = await context.workspaces.in_folder(context.spec, worktree.path)
        runtime = await context.workspaces.open_runtime("agents", context.client_env.env)
        await _prepare_worktree(context, worktree, workspace)
        return await self._take_turn(context, replace(workspace, runtime=runtime))

    async def read(self, context: PhaseContext) -> PhaseResult:
        """Let the agent read the work, in a checkout and a conversation of its own.

        So it can neither change the work nor be swayed by what its author was thinking.
        """
        name = context.step.phase
        runtime = await context.workspaces.open_runtime("agents", context.client_env.env)
        async with context.workspaces.read_only_checkout(
            context.spec, context.snapshot.run.head, name
        ) as workspace:
            return await self._take_turn(context, replace(workspace, runtime=runtime))

    async def _take_turn(self, context: PhaseContext, workspace: Workspace) -> PhaseResult:
        """Prompt the agent, and record the turn however it ends."""
        run = context.snapshot.run
        definition = await to_thread.run_sync(
            agent_programs.with_program_located, _definition_for(context), workspace.path, Path(run.root)
        )
        persona = context.snapshot.contract.personas.get(context.agent)
        access = await to_thread.run_sync(agent_programs.access_for, definition, persona, workspace.env)
        output_spec = await context.store.read(lambda db: briefing.load_output_spec(db, context))
        workspace = workspace.with_access(access)
        wall = await workspace.wall()
        prompt, context_hash = await briefing.build_prompt(
            self.context_builder, context, workspace.path, wall, output_spec
        )
        async with workspace.open_log(context.label) as log:
            monitor = RunTurnMonitor(self.gates, context, workspace.path, wall, log)
            turn = TurnRequest(
                name=context.label,
                definition=definition,
                prompt=prompt,
                output_schema=output_spec.schema,
                session=monitor.session,
                max_cost_usd=monitor.cost_left_usd,
                workspace=replace(workspace, judge_host=monitor.judge_host),
                folder=context.agent_folder,
                log=log,
                monitor=monitor,
                project=_project_to_consult(context),
                project_files=briefing.project_files(context, workspace.path),
            )
            summary = f"The agent {context.agent} begins, in the {workspace.runtime.used.name} runtime"
            await context.tell("turn.started", summary, agent=context.agent, phase=context.step.phase)
            answer = _Answer(TurnResult())
            started_at = context.stopwatch.elapsed_s()
            try:
                answer = _Answer(await self._prompt(context, turn, monitor))
                answer = await self._validate(context, turn, monitor, output_spec, answer.result)
            finally:
                with anyio.CancelScope(shield=True):
                    await _record_turn(
                        context, monitor, answer.result, context.stopwatch.elapsed_s() - started_at
                    )
        return replace(_judge_turn(context, monitor, answer), context_hash=context_hash)

    async def _prompt(self, context: PhaseContext, turn: TurnRequest, monitor: RunTurnMonitor) -> TurnResult:
        """Send one prompt, under the monitor's watch."""
        result = TurnResult()
        reports: list[ChildReport] = []
        turn = replace(turn, workspace=turn.workspace.reporting_to(reports))
        await turn.workspace.log_prompt(turn.name, turn.prompt)
        try:
            with monitor.watching():
                result = await self.agents[turn.definition.host].take_turn(turn)
        except Unstartable as error:
            where = "`agent_image`" if turn.workspace.runtime.used.image else "your PATH"
            fix = f"Install it, see that {where} has it, or name another agent in harness.toml."
            message = f"The agent `{context.agent}` cannot be started: {error}."
            result = TurnResult(failure=TurnFailure("outage", message, fix))
        if monitor.stop_reason == "silence":
            limit = context.snapshot.contract.config.max_silence
            message = f"The agent was stopped for its silence (max_silence = {limit})."
            return TurnResult(failure=TurnFailure("timeout", message))
        return await to_thread.run_sync(agent_programs.blame_sandbox, result, reports)

    async def _validate(
        self,
        context: PhaseContext,
        turn: TurnRequest,
        monitor: RunTurnMonitor,
        output_spec: OutputSpec,
        result: TurnResult,
    ) -> _Answer:
        """Make the phase's outputs of an answer. An agent whose answer does not fit is reminded once."""
        complaint = None
        while not (result.failure or result.out_of_budget or monitor.stop_reason):
            was_reminded = complaint is not None
            try:
                parsed = await to_thread.run_sync(output_spec.parse, result.output, result.answer)
                return _Answer(
                    replace(result, output=parsed.output), None, parsed.artifacts, parsed.is_asking
                )
            except InvalidOutput as error:
                complaint = str(error)
            if was_reminded or monitor.exhausted_budget():
                break
            prompt = prompts.reminder(output_spec, complaint)
            # An agent with no conversation has forgotten what the answer is about.
            if not monitor.session:
                prompt = f"{turn.prompt}\n{prompt}".lstrip()
            again = replace(turn, prompt=prompt, session=monitor.session, max_cost_usd=monitor.cost_left_usd)
            result = await self._prompt(context, again, monitor)
        result = replace(result, output=None)
        if complaint:
            return _Answer(result, f"The agent's answer does not fit its schema: {complaint}.")
        return _Answer(result)


def _definition_for(context: PhaseContext) -> AgentDefinition:
    """Return the agent's definition, with the model that the phase names. A fallback agent keeps its own."""
    contract = context.snapshot.contract
    definition = contract.config.agents[context.agent]
    choice = contract.agent_for(context.step.phase)
    if choice.model and choice.agent == context.agent:
        return structs.replace(definition, model=choice.model)
    return definition


def _project_to_consult(context: PhaseContext) -> Path | None:
    """Return the project that the agent may look things up in.

    A trial could find the solution there, and a persona would get past its limit on memory.
    """
    run = context.snapshot.run
    persona = context.snapshot.contract.personas.get(context.agent)
    if run.is_trial or (persona and not {"project", "personal"} <= set(persona.memory)):
        return None
    return Path(run.root)


async def _prepare_worktree(context: PhaseContext, worktree: Worktree, workspace: Workspace) -> None:
    """Make the worktree if need be, save an earlier agent phase's work, and install and run `setup` if due."""
    config = context.snapshot.contract.config
    is_new = not await to_thread.run_sync(lambda: worktree.exists)
    await to_thread.run_sync(worktree.ensure, config)
    previous = context.snapshot.last_finished
    if previous and previous.traits.changes_work:
        await save_work(context.store, context.snapshot.run, worktree, f"Phase {previous.name}")
    await to_thread.run_sync(worktree.lend_to_children)
    was_torn_down = await context.workspaces.teardowns.ensure(context.spec, workspace)
    if not config.setup and not config.install:
        return
    installer = context.workspaces.installer
    git = await to_thread.run_sync(lambda: worktree.git)
    if is_new or not config.install:
        tree = await to_thread.run_sync(git.tree_of, "HEAD")
    else:
        tree = await to_thread.run_sync(worktree.present_tree)
    must_install = await installer.is_due(context.spec, git, tree)
    # What setup made may depend on the slot, which can differ after a pause.
    command = f"HARNESS_SLOT={workspace.env['HARNESS_SLOT']} {as_text(config.setup or '')}"
    is_due = await to_thread.run_sync(
        partial(worktree.begin_setup, command, force=was_torn_down or must_install)
    )
    if not is_due:
        return
    succeeded = None
    try:
        if must_install:
            await installer.in_worktree(context.spec, workspace, git, tree)
        await preparation.set_up(context.workspaces, context.workspaces.teardowns, context.spec, workspace)
        succeeded = command
    except HarnessError as error:
        # The person's instruction may be to fix it. The checks' own setup still decides.
        if context.step.phase != REVISE:
            raise
        await context.tell("setup.failed", error.message)
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(worktree.end_setup, succeeded)


async def _record_turn(
    context: PhaseContext, monitor: RunTurnMonitor, result: TurnResult, duration_s: float
) -> None:
    snapshot = context.snapshot
    answer = redact(result.answer)[-_MAX_ANSWER_CHARS:]
    summary = f"The turn of {context.agent} ended"
    failure_kind = None
    resets_at = None
    if result.failure:
        failure_kind = result.failure.kind
        summary += f": {failure_kind}"
        if _is_waited_out(context, result.failure):
            now = context.workspaces.clock.wall()
            resets_at = fallback.reset_time(failure_kind, result.failure.resets_at, snapshot.history, now)

    def record_turn(db: Transaction) -> None:
        monitor.record_progress(db)
        _record_uses_of_skills(db, context)
        output = None if result.output is None else as_json(result.output)
        records.update_phase(
            db,
            context.phase_id,
            failure=failure_kind,
            resets_at=resets_at,
            answer=answer or None,
            output=output,
        )
        records.record_event(
            db,
            snapshot.run.id,
            "turn.finished",
            summary,
            agent=context.agent,
            phase=context.step.phase,
            failure=failure_kind,
            duration_s=round(duration_s, 3),
            usage=structs.asdict(monitor.usage),
            has_output=output is not None,
        )

    await context.store.write(record_turn)


def _record_uses_of_skills(db: Transaction, context: PhaseContext) -> None:
    run = context.snapshot.run
    persona = context.snapshot.contract.personas.get(context.agent)
    if persona is None:
        return
    for skill in persona.skills:
        project_key = project_records.key_of_repository(db, run.git_dir)
        uses.record(db, skill.name, project_key, f"run:{run.id}", skill.digest)


def _is_waited_out(context: PhaseContext, failure: TurnFailure) -> bool:
    """Return whether the run waits for a failure to pass, or turns to another agent, and is not blocked by it.

    A fallback agent that cannot work is passed over: naming one must not turn a wait into a block.
    """
    is_fallback = context.agent != context.snapshot.contract.agent_for(context.step.phase).agent
    return failure.kind in fallback.LIMITS or (is_fallback and failure.needs_person)


def _judge_turn(context: PhaseContext, monitor: RunTurnMonitor, answer: _Answer) -> PhaseResult:
    """Say what a turn means for its run."""
    stop_reason = monitor.stop_reason
    if answer.result.out_of_budget:
        stop_reason = "phase_budget" if monitor.is_phase_budget_tighter else "cost"
    exhausted: Literal["cost", "tokens"] | None = None
    if stop_reason == "cost" or stop_reason == "tokens":
        exhausted = stop_reason

    failure = answer.result.failure
    problem = answer.problem
    blocked = None
    is_cut_short = stop_reason == "parked" or answer.is_asking
    if failure and _is_waited_out(context, failure):
        problem = f"{failure.message} {failure.fix}".strip()
        is_cut_short = True
    elif failure:
        problem = failure.message.strip()
        if failure.needs_person:
            blocked = HarnessError(ErrorCode.BLOCKED, failure.message, failure.fix)
    elif stop_reason == "steps":
        problem = "The agent was stopped at its `max_steps`."
    elif stop_reason == "phase_budget":
        problem = "The agent was stopped at the phase's `max_cost_usd` or `max_tokens`."
    return PhaseResult(
        problem=problem,
        usage=monitor.usage,
        blocked=blocked,
        exhausted=exhausted,
        is_cut_short=is_cut_short,
        is_flawed=bool(problem),
        artifacts=answer.artifacts,
    )
