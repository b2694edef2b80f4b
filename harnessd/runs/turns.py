"""The `agent` phase: prepare the worktree, and give the agent one turn in it."""

import os
from pathlib import Path

import anyio
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harness_protocol.redaction import redact
from harnessd.config.project import AgentDefinition
from harnessd.config.values import as_text
from harnessd.execution.agents import Turn
from harnessd.execution.checks import Bench
from harnessd.execution.children import Unstartable
from harnessd.policy.tools import Permissions, ToolUse
from harnessd.runs import evidence, prompts, records
from harnessd.runs.phases import Assignment, PhaseKind, PhaseResult
from harnessd.runs.records import Dossier
from harnessd.runs.saving import save_work
from harnessd.runs.states import Trigger
from harnessd.runs.worktree import Worktree
from harnessd.store.transaction import Snapshot, Transaction

_MAX_RECORDED_DENIALS = 50


async def take_turn(job: Assignment) -> PhaseResult:
    services, dossier = job.services, job.dossier
    run, contract = dossier.run, dossier.contract
    worktree = services.worktree(run, job.caller.env)
    bench = services.bench(run.id, job.caller, worktree.path, "", **job.variables)
    await _prepare(job, worktree, bench)

    permissions = Permissions(
        worktree.path, tuple(as_text(check.run) for check in contract.config.checks.values())
    )
    denied: list[ToolUse] = []

    def denial(use: ToolUse) -> str | None:
        if (reason := permissions.denial(use)) and len(denied) < _MAX_RECORDED_DENIALS:
            denied.append(use)
        return reason

    def record_denials(db: Transaction) -> None:
        for use in denied:
            subject = redact(use.subject)[:300]
            records.record_event(
                db,
                run.id,
                "tool.denied",
                f"Denied {use.action}: {subject}",
                action=use.action,
                subject=subject,
            )

    failures, notes = await services.store.read(lambda db: _story_so_far(db, dossier))
    with bench.open_log(f"{job.step.phase}-{job.step.attempt}") as log:
        turn = Turn(
            definition=_located(contract.agent, worktree.path, Path(run.root)),
            prompt=prompts.build(contract, job.step.phase, job.caller.task or contract.task, failures, notes),
            worktree=worktree.path,
            env=bench.env,
            log=log,
            denial=denial,
            session=next((record.session for record in reversed(dossier.history) if record.session), None),
            max_cost_usd=dossier.budgets.cost_left_usd(dossier.history),
        )
        try:
            result = await services.agents[contract.agent.host].take_turn(turn)
        except Unstartable as error:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"The agent `{contract.config.agent}` cannot be started: {error}.",
                "Install it or put it on your PATH, or name another agent in harness.toml.",
            ) from error
    if denied:
        await services.store.write(record_denials)
    return PhaseResult(
        problem=result.problem,
        usage=result.usage,
        session=result.session,
        blocked=result.blocked,
        out_of_budget=result.out_of_budget,
    )


async def _prepare(job: Assignment, worktree: Worktree, bench: Bench) -> None:
    config = job.dossier.contract.config
    previous = job.dossier.last_finished()
    await anyio.to_thread.run_sync(worktree.ensure, config.copy)
    if previous and previous.kind == "agent":
        await save_work(job.services, job.dossier.run, worktree, f"Phase {previous.name}")
    if not config.setup:
        return
    if await anyio.to_thread.run_sync(worktree.begin_setup, as_text(config.setup)):
        succeeded = None
        try:
            await bench.set_up(config.setup, config.setup_timeout)
            succeeded = as_text(config.setup)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(worktree.end_setup, succeeded)


def _story_so_far(db: Snapshot, dossier: Dossier) -> tuple[list[Evidence], list[str]]:
    """The failures to repair, and whatever else the agent should know."""
    notes = []
    if any(record.kind == "agent" and not record.is_finished for record in dossier.history[-1:]):
        notes.append("Your last turn was interrupted. Whatever it changed is still in the worktree.")
    if dossier.run.retry_of and not dossier.last_finished():
        notes.append("An earlier run at this task did not finish. Its work is in the worktree.")
        dossier = records.load(db, dossier.run.retry_of)
    verdict = dossier.last_finished("checks")
    if not verdict or verdict.status == "passed":
        return [], notes
    standing = evidence.standing(dossier, evidence.of_run(db, dossier.run.id), verdict.tree)
    failures = [result for result in standing if result.status == "failed"]
    if verdict.problem and (not failures or verdict.tree == dossier.run.base_tree):
        notes.append(verdict.problem)
    return failures, notes


def _located(agent: AgentDefinition, worktree: Path, root: Path) -> AgentDefinition:
    """A program such as ./my-agent is the worktree's or, if git does not track it, the user's checkout's."""
    if isinstance(agent.command, list):
        program, *arguments = agent.command
        if os.sep in program and not (worktree / program).exists() and (root / program).exists():
            return structs.replace(agent, command=[str(root / program), *arguments])
    return agent


AGENT = PhaseKind(Trigger.IMPLEMENT, take_turn)
