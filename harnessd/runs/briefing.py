"""Gathers what an agent should know at the start of a turn."""

from dataclasses import replace

from anyio import to_thread
from msgspec import structs

from harness_protocol.projects import Evidence
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import is_tolerated
from harnessd.runs import authorizations, baseline, evidence, prompts, recollection, records, views
from harnessd.runs.contract import Contract
from harnessd.runs.git import listed
from harnessd.runs.phases import Assignment
from harnessd.runs.prompts import Briefing
from harnessd.runs.records import Dossier
from harnessd.runs.worktree import Worktree
from harnessd.store.transaction import Snapshot

_MAX_NAMED_TESTS = 30
# The adapters keep a host from reading the repository's settings, and then it may not load these itself.
_CONVENTIONS = ("AGENTS.md", "CLAUDE.md")


async def prompt_for(job: Assignment, worktree: Worktree) -> str:
    services, dossier = job.services, job.dossier
    failures, notes = await services.store.read(lambda db: _story_so_far(db, dossier, job.agent))
    notes += await services.store.read(lambda db: authorizations.decisions(db, dossier))
    persona = dossier.contract.personas.get(job.agent)
    scopes = persona.memory if persona else ("project", "personal")
    briefing = Briefing(
        persona=persona,
        failures=failures,
        notes=notes,
        recalled=await recollection.context_for(services.library, dossier, str(worktree.path), scopes),
        conventions=await to_thread.run_sync(
            lambda: [n for n in _CONVENTIONS if (worktree.path / n).is_file()]
        ),
        handoff=await views.diff(services, dossier.run.id) if _is_handoff(dossier, job.agent) else None,
    )
    return prompts.build(dossier.contract, job.caller, job.step.phase, briefing)


def _is_handoff(dossier: Dossier, agent: str) -> bool:
    """Until the new agent has had a conversation of its own, or finished a turn."""
    others = [record.id for record in dossier.history if record.agent not in (None, agent)]
    own = [r.id for r in dossier.history if r.agent == agent and (r.input_tokens or r.is_finished)]
    return max(others, default=0) > max(own, default=0)


def _story_so_far(db: Snapshot, dossier: Dossier, agent: str) -> tuple[list[Evidence], list[str]]:
    """The failures to repair, and whatever else the agent should know."""
    contract, notes = dossier.contract, []
    if any(record.agent == agent and not record.is_finished for record in dossier.history[-1:]):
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
