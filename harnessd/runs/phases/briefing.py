"""Gathers what an agent should know at the start of a turn."""

from dataclasses import replace
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.artifacts import Artifact
from harness_protocol.events import digest
from harness_protocol.projects import Evidence
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import is_tolerated
from harnessd.git.repository import listed
from harnessd.proof import baseline
from harnessd.runs.phases import prompts, run_memory
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.phases.output_specs import OutputSpec
from harnessd.runs.phases.prompts import Briefing
from harnessd.runs.state import artifacts, authorizations, evidence, records, typed_texts
from harnessd.runs.state.records import RunSnapshot
from harnessd.runs.views import run_view
from harnessd.store.transaction import Reader
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import ANSWERS, CRITERIA, FEEDBACK, PULL_REQUEST
from harnessd.workflow.contract import Contract
from harnessd.workflow.definition import REVISE
from harnessd.workflow.progress import PhaseRecord

_MAX_NAMED_TESTS = 30
# The adapters keep a host from reading the repository's settings, and then it may not load these itself.
_CONVENTIONS = ("AGENTS.md", "CLAUDE.md")


def load_output_spec(db: Reader, context: PhaseContext) -> OutputSpec:
    snapshot, names = context.snapshot, context.phase.outputs
    kinds = {name: snapshot.workflow.kind_of(name) for name in names}
    earlier = {name: artifacts.every_entry(db, snapshot.run.id, name) for name in names}
    by_the_user = [each for each in artifacts.revisions(db, snapshot.run.id, CRITERIA) if each.phase is None]
    theirs = artifact_kinds.typed(CRITERIA, by_the_user[-1].data) if by_the_user else []
    return OutputSpec(context.phase, kinds, earlier, snapshot.contract.config.checks, theirs)


async def prompt_for(context: PhaseContext, folder: Path, output_spec: OutputSpec) -> tuple[str, str | None]:
    """The prompt, and the digest of the memories in it."""
    services, snapshot = context.services, context.snapshot
    typed_texts.require_for_a_turn(snapshot.run.id, snapshot.contract, context.client_env)
    persona, is_worker = snapshot.contract.personas.get(context.agent), not context.phase.read_only
    scopes = persona.memory if persona else ("project", "personal")

    def gather(db: Reader) -> Briefing:
        failures, notes = _story_so_far(db, snapshot, context.agent) if is_worker else ([], [])
        names = [ANSWERS, *context.phase.inputs]
        settled = snapshot.progress.settled_by_the_user(context.step.phase)
        if written := [
            *settled,
            *[CRITERIA] * bool(output_spec.users_criteria and CRITERIA in output_spec.kinds),
        ]:
            names += written
            notes.append(
                f"The user wrote these, which stay: {', '.join(written)}. Make the rest agree with them."
            )
        if setback := _setback(context):
            notes.append(setback.problem or "")
            failed = [
                each for each in evidence.from_production(db, snapshot.run.id) if each.status == "failed"
            ]
            if setback.kind == "production":
                failures += failed
                notes.append(
                    "If the cause lies outside the code, change nothing: production is then checked again."
                )
            names += {"review": [setback.name.lower()], PULL_REQUEST: [FEEDBACK]}.get(setback.kind, [])
        given = (artifacts.present(db, snapshot.run.id, name) for name in dict.fromkeys(names))
        notes += authorizations.decisions(db, snapshot) if is_worker else []
        return Briefing(
            persona=persona, failures=failures, notes=notes, given=[_upheld(each) for each in given if each]
        )

    is_handoff = is_worker and _is_handoff(snapshot, context.agent)
    is_judge = context.step.phase in snapshot.workflow.after_proof
    briefing = replace(
        await services.store.read(gather),
        recalled=await run_memory.context_for(
            services.store, services.context_builder, snapshot, str(folder), scopes
        ),
        conventions=await to_thread.run_sync(_conventions, folder, snapshot.contract.choices.subfolder),
        change=await run_view.diff(services, snapshot.run.id, snapshot.passed_tree if is_judge else None)
        if is_handoff or is_judge
        else None,
    )
    prompt = prompts.build(snapshot.contract, context.client_env, output_spec, briefing)
    return prompt, digest(briefing.recalled) if briefing.recalled else None


def _upheld(artifact: Artifact) -> Artifact:
    """A finding that was refuted must not be acted on."""
    if artifact.kind != "findings":
        return artifact
    kept = [finding for finding in artifact.data if finding["status"] != "refuted"]
    return structs.replace(artifact, text=artifacts.content(artifact.kind, kept).text)


def _setback(context: PhaseContext) -> PhaseRecord | None:
    """The failure that this turn is to mend, unless it is the checks'."""
    last = context.snapshot.last_finished if context.step.phase == REVISE else context.step.mends
    return (
        last if last and last.status == "failed" and last.kind not in ("checks", "agent", "reading") else None
    )


def _is_handoff(snapshot: RunSnapshot, agent: str) -> bool:
    """Until the new agent has had a conversation of its own, or finished a turn."""
    turns = [record for record in snapshot.history if record.kind == "agent"]
    others = [record.id for record in turns if record.agent not in (None, agent)]
    own = [r.id for r in turns if r.agent == agent and (r.input_tokens or r.is_finished)]
    return max(others, default=0) > max(own, default=0)


def _story_so_far(db: Reader, snapshot: RunSnapshot, agent: str) -> tuple[list[Evidence], list[str]]:
    """The failures to repair, and whatever else the agent should know."""
    contract, notes = snapshot.contract, []
    if any(
        (record.kind, record.agent) == ("agent", agent) and not record.is_finished
        for record in snapshot.history[-1:]
    ):
        notes.append("Your last turn was interrupted. Whatever it changed is still in the worktree.")
    if snapshot.run.retry_of and not (snapshot.last_turn or snapshot.last_verdict):
        notes.append("An earlier run at this task did not finish. Its work is in the worktree.")
        snapshot = records.load(db, snapshot.run.retry_of)
    verdict = snapshot.last_verdict
    if not verdict:
        base = baseline.evidence_of(records.get(db, snapshot.run.id))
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
    snapshot = replace(snapshot, run=structs.replace(snapshot.run, contract_hash=verdict.contract_hash))
    standing = evidence.standing(snapshot, evidence.of_run(db, snapshot.run.id), verdict.tree)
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


def _conventions(checkout: Path, subfolder: str) -> list[str]:
    """The repository's files of conventions, and then the project's own. Does blocking I/O."""
    paths = dict.fromkeys(Path(folder, name) for folder in (".", subfolder) for name in _CONVENTIONS)
    return [str(path) for path in paths if (checkout / path).is_file()]
