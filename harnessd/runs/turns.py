"""The `agent` phase: prepare the worktree, and give the agent one turn in it."""

import os
import re
import shlex
from dataclasses import replace
from functools import partial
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
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import is_tolerated
from harnessd.policy.tools import Permissions, ToolUse
from harnessd.runs import baseline, evidence, prompts, recollection, records, tenancies
from harnessd.runs.contract import Contract
from harnessd.runs.git import listed
from harnessd.runs.phases import Assignment, PhaseKind, PhaseResult
from harnessd.runs.records import Dossier
from harnessd.runs.saving import save_work
from harnessd.runs.states import Trigger
from harnessd.runs.workflow import REVISE
from harnessd.runs.worktree import Worktree
from harnessd.store.transaction import Snapshot, Transaction

_MAX_RECORDED_DENIALS = 50
_MAX_NAMED_TESTS = 30


async def take_turn(job: Assignment) -> PhaseResult:
    services, dossier = job.services, job.dossier
    run, contract = dossier.run, dossier.contract
    worktree = services.worktree(run, job.caller.env)
    bench = job.site.bench(worktree.path, for_checks=False)
    await _prepare(job, worktree, bench)

    permissions = Permissions(
        worktree.path, tuple(check.shell_line for check in contract.config.checks.values())
    )
    denied: list[ToolUse] = []
    sessions: list[str] = []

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

    def record_session(db: Transaction) -> None:
        sql = "UPDATE phases SET session = ? WHERE id = (SELECT max(id) FROM phases WHERE run = ?)"
        db.execute(sql, sessions[-1], run.id)

    failures, notes = await services.store.read(lambda db: _story_so_far(db, dossier))
    recalled = await recollection.context_for(services.library, dossier, str(worktree.path))
    with bench.open_log(f"{job.step.phase}-{job.step.attempt}") as log:
        turn = Turn(
            definition=_located(contract.agent, worktree.path, Path(run.root)),
            prompt=prompts.build(contract, job.caller, job.step.phase, failures, notes, recalled),
            worktree=worktree.path,
            env=bench.env,
            log=log,
            denial=denial,
            session=dossier.session,
            on_session=sessions.append,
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
        finally:
            # So that whoever takes over or resumes an interrupted turn finds its conversation.
            if sessions:
                with anyio.CancelScope(shield=True):
                    await services.store.write(record_session)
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
    await anyio.to_thread.run_sync(worktree.ensure, config)
    if previous and previous.kind == "agent":
        await save_work(job.services, job.dossier.run, worktree, f"Phase {previous.name}")
    is_torn_down = bool(config.teardown) and not tenancies.is_open(job.services, worktree.path)
    if is_torn_down:
        await anyio.to_thread.run_sync(partial(job.site.begin_tenancy, bench, is_temporary=False))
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
            if job.step.phase != REVISE:
                raise
            await job.tell("setup.failed", error.message)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(worktree.end_setup, succeeded)


def _story_so_far(db: Snapshot, dossier: Dossier) -> tuple[list[Evidence], list[str]]:
    """The failures to repair, and whatever else the agent should know."""
    contract, notes = dossier.contract, []
    if any(record.kind == "agent" and not record.is_finished for record in dossier.history[-1:]):
        notes.append("Your last turn was interrupted. Whatever it changed is still in the worktree.")
    if dossier.run.retry_of and not dossier.last_finished():
        notes.append("An earlier run at this task did not finish. Its work is in the worktree.")
        dossier = records.load(db, dossier.run.retry_of)
    verdict = dossier.last_finished("checks")
    if not verdict:
        base = baseline.evidence_of(records.get(db, dossier.run.id))
        failing = [
            listed(result.failures, _MAX_NAMED_TESTS) or f"the check `{result.check}`"
            for result in base
            if result.status == "failed"
        ]
        notes += [f"These fail already, and must pass too: {', '.join(failing)}."] if failing else []
    elif verdict.is_recheck:
        notes.append("A person may have edited the worktree since your last turn. Keep their changes.")
    if not verdict or verdict.status == "passed":
        return [], notes
    # An instruction has made the evidence stale, but not useless.
    dossier = replace(dossier, run=structs.replace(dossier.run, contract_hash=verdict.contract_hash))
    standing = evidence.standing(dossier, evidence.of_run(db, dossier.run.id), verdict.tree)
    failures = [result for result in standing if result.status == "failed"]
    problem = verdict.problem or ""
    for failure in failures:
        problem = problem.replace(evidence.complaint(failure), "")
    return list(filter(None, (_still_owed(f, contract) for f in failures))), [*notes, problem.strip()]


def _still_owed(failure: Evidence, contract: Contract) -> Evidence | None:
    """A later contract may tolerate some of these tests, or have dropped their check."""
    if (check := contract.config.checks.get(failure.check)) is None:
        return None
    must_pass = contract.choices.must_pass
    owed = [
        name for name in failure.failures if not is_tolerated(TestResult(name, "failed"), check, must_pass)
    ]
    if owed == failure.failures:
        return failure
    excerpt = "\n".join(f"FAILED {name}" for name in owed[:_MAX_NAMED_TESTS])
    return (
        structs.replace(failure, reason=f"{len(owed)} of its tests failed", excerpt=excerpt) if owed else None
    )


def _located(agent: AgentDefinition, worktree: Path, root: Path) -> AgentDefinition:
    """A program such as ./my-agent is the worktree's or, if git does not track it, the user's checkout's."""
    command = agent.command or ""
    program = command[0] if isinstance(command, list) else re.split(r"[^\w./-]", command, maxsplit=1)[0]
    if os.sep not in program or (worktree / program).exists() or not (root / program).is_file():
        return agent
    if isinstance(command, list):
        return structs.replace(agent, command=[str(root / program), *command[1:]])
    return structs.replace(agent, command=shlex.quote(str(root / program)) + command.removeprefix(program))


AGENT = PhaseKind(Trigger.IMPLEMENT, take_turn)
