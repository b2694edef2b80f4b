"""Gathers what an agent should know at the start of a turn. `prompts` puts it into words."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.artifacts import Artifact, Criterion
from harness_protocol.events import digest
from harness_protocol.projects import Evidence
from harness_protocol.runs import Diff
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import is_tolerated
from harnessd.git.repository import listed
from harnessd.memory.building import ContextBuilder
from harnessd.policy.wall import Wall
from harnessd.runs.phases import base_checks, prompts, resolving, run_memory
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.phases.output_specs import OutputSpec
from harnessd.runs.phases.prompts import Briefing
from harnessd.runs.state import artifacts, authorizations, dependencies, evidence, records, typed_texts
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.worktrees.work_diff import diff_work
from harnessd.store.transaction import Reader
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import ANSWERS, CRITERIA, FEEDBACK, QUESTIONS
from harnessd.workflow.contract import Contract
from harnessd.workflow.definition import REVISE, is_lens
from harnessd.workflow.progress import PhaseRecord
from harnessd.workspace.instructions import ProjectFiles

_MAX_NAMED_TESTS = 30
_EXAMPLE_SUBJECTS = 5


def load_output_spec(db: Reader, context: PhaseContext) -> OutputSpec:
    """Read what the phase asks of its agent's answer."""
    snapshot = context.snapshot
    names = context.phase.outputs
    revisions = artifacts.revisions(db, snapshot.run.id, CRITERIA)
    by_the_user = [revision for revision in revisions if revision.phase is None]
    users_criteria = []
    if by_the_user:
        users_criteria = artifact_kinds.typed(CRITERIA, by_the_user[-1].data)
    given_criteria: list[Criterion] = []
    if context.phase.traits.changes_work and CRITERIA in context.phase.inputs and not context.phase.schema:
        given_criteria = artifacts.load_value(db, snapshot, CRITERIA) or []
    judges_others = is_lens(context.step.phase) or context.step.phase in snapshot.workflow.after_proof
    return OutputSpec(
        phase=context.phase,
        kinds={name: snapshot.workflow.kind_of(name) for name in names},
        earlier={name: artifacts.list_all_entries(db, snapshot.run.id, name) for name in names},
        checks=snapshot.contract.config.checks,
        users_criteria=users_criteria,
        given_criteria=given_criteria,
        questions_so_far=len(artifacts.list_all_entries(db, snapshot.run.id, QUESTIONS)),
        may_decline=not judges_others,
    )


async def build_prompt(
    context_builder: ContextBuilder,
    context: PhaseContext,
    checkout: Path,
    wall: Wall | None,
    output_spec: OutputSpec,
) -> tuple[str, str | None]:
    """Return the prompt for a turn in `checkout`, and the digest of the memories in it, if it has any."""
    snapshot = context.snapshot
    typed_texts.require_for_a_turn(snapshot.run.id, snapshot.contract, context.client_env)
    briefing = await context.store.read(lambda db: _read_briefing(db, context, output_spec))
    scopes = briefing.persona.memory if briefing.persona else ("project", "personal")
    briefing = replace(
        briefing,
        recalled=await run_memory.recall_for_prompt(
            context.store,
            context_builder,
            snapshot,
            str(checkout),
            scopes,
            snapshot.contract.config.agents[context.agent].host,
        ),
        conventions=await to_thread.run_sync(_instructions_to_name, context, checkout),
        change=await _change_to_show(context),
        subjects=await _subjects_to_imitate(context),
        other_side=await resolving.describe_other_side(context),
        wall=wall,
    )
    prompt = prompts.build(snapshot.contract, context.client_env, output_spec, briefing)
    if not briefing.recalled:
        return prompt, None
    return prompt, digest(briefing.recalled)


def _read_briefing(db: Reader, context: PhaseContext, output_spec: OutputSpec) -> Briefing:
    """Read the part of a briefing that the database has: failures, notes and artifacts."""
    snapshot = context.snapshot
    is_worker = not context.phase.read_only
    failures: list[Evidence] = []
    notes: list[str] = []
    if is_worker:
        failures, notes = _story_so_far(db, snapshot, context.agent)
    names = [ANSWERS, *context.phase.inputs]

    by_the_user = list(snapshot.progress.settled_by_the_user(context.step.phase))
    if output_spec.users_criteria and CRITERIA in output_spec.kinds:
        by_the_user.append(CRITERIA)
    if by_the_user:
        names += by_the_user
        notes.append(
            f"The user wrote these, which stay: {', '.join(by_the_user)}. Make the rest agree with them."
        )

    failed_phase = _failed_phase_to_repair(context)
    if failed_phase:
        notes.append(failed_phase.problem or "")
        if failed_phase.traits.needs_acceptance:
            results = evidence.latest_from_production(db, snapshot.run.id)
            failures += [result for result in results if result.status == "failed"]
            notes.append(
                "If the cause lies outside the code, change nothing: production is then checked again."
            )
        elif failed_phase.traits.has_lenses:
            names.append(failed_phase.name.lower())
        elif failed_phase.traits.publishes:
            names.append(FEEDBACK)

    if context.step.repairs and context.step.repairs.sends_back:
        notes += [prompts.SENT_BACK, context.step.repairs.problem or ""]

    if is_worker:
        notes += authorizations.list_answers(db, snapshot)
    present = [artifacts.load_current(db, snapshot.run.id, name) for name in dict.fromkeys(names)]
    is_handoff = is_worker and _is_handoff(snapshot, context.agent)
    last_answer = ""
    # An agent that takes over gets the facts, and none of the other's words.
    if is_worker and not is_handoff:
        last_answer = _last_answer(db, snapshot)
    return Briefing(
        persona=snapshot.contract.personas.get(context.agent),
        failures=failures,
        notes=notes,
        last_answer=last_answer,
        is_handoff=is_handoff,
        parents=[records.load(db, parent) for parent in dependencies.parents(db, snapshot.run.id)],
        given=[_without_refuted(artifact) for artifact in present if artifact],
    )


async def _change_to_show(context: PhaseContext) -> Diff | None:
    """Return the proved change for a reviewer, and the work so far for an agent that goes on with it."""
    snapshot = context.snapshot
    if context.step.phase in snapshot.workflow.after_proof:
        tree = snapshot.passed_tree
    elif not context.phase.read_only and _has_earlier_work(snapshot):
        tree = None
    else:
        return None
    # Read again, since an earlier phase's work has been saved since the snapshot.
    run = await context.store.read(lambda db: records.get(db, snapshot.run.id))
    return await to_thread.run_sync(diff_work, context.worktrees, run, tree)


def _has_earlier_work(snapshot: RunSnapshot) -> bool:
    has_worked = any(record.traits.changes_work or record.traits.runs_checks for record in snapshot.history)
    return has_worked or bool(snapshot.run.retry_of or snapshot.last_update)


def _last_answer(db: Reader, snapshot: RunSnapshot) -> str:
    """What the agent said of the work, here or in the run that this retries. A question comes with its answer."""
    said = snapshot.last_answer
    if said is None and snapshot.run.retry_of:
        said = records.load(db, snapshot.run.retry_of).last_answer
    if said is None or said.outcome == "question":
        return ""
    return said.text


async def _subjects_to_imitate(context: PhaseContext) -> list[str]:
    """The latest subjects of the project's commits, as examples for a title. A trial's could give its answer away."""
    run = context.snapshot.run
    if context.phase.read_only or run.is_trial:
        return []
    project_git = context.workspaces.project_git(context.spec)
    return await to_thread.run_sync(project_git.subjects, run.base_parent or run.base, _EXAMPLE_SUBJECTS)


def _without_refuted(artifact: Artifact) -> Artifact:
    """Leave out of a review's findings those that were refuted, which must not be acted on."""
    if artifact.kind != "findings":
        return artifact
    kept = [finding for finding in artifact.data if finding["status"] != "refuted"]
    return structs.replace(artifact, text=artifacts.make_content(artifact.kind, kept).text)


def _failed_phase_to_repair(context: PhaseContext) -> PhaseRecord | None:
    """Return the failure that this turn is to fix, unless it is that of the checks or of an agent."""
    last = context.step.repairs
    if context.step.phase == REVISE:
        last = context.snapshot.last_finished
    if last and last.status == "failed" and not (last.traits.runs_checks or last.traits.is_agent_turn):
        return last
    return None


def _is_handoff(snapshot: RunSnapshot, agent: str) -> bool:
    """Return whether another agent has worked since this one last had a conversation, or finished a turn."""
    turns = [record for record in snapshot.history if record.traits.changes_work]
    others = [turn.id for turn in turns if turn.agent not in (None, agent)]
    own = [turn.id for turn in turns if turn.agent == agent and (turn.input_tokens or turn.is_finished)]
    return max(others, default=0) > max(own, default=0)


def _story_so_far(db: Reader, snapshot: RunSnapshot, agent: str) -> tuple[list[Evidence], list[str]]:
    """Return the failures to repair, and notes on whatever else the agent should know."""
    contract = snapshot.contract
    notes = []
    if snapshot.history:
        last = snapshot.history[-1]
        if last.traits.changes_work and last.agent == agent and not last.is_finished:
            how = "ended with a question" if last.conclusion.outcome == "question" else "was interrupted"
            notes.append(f"Your last turn {how}. Whatever it changed is still in the worktree.")
    if snapshot.run.retry_of and not (snapshot.last_turn or snapshot.last_verdict):
        notes.append("An earlier run at this task did not finish. Its work is in the worktree.")
        snapshot = records.load(db, snapshot.run.retry_of)

    verdict = snapshot.last_verdict
    if not verdict:
        return [], notes + _notes_on_base(db, snapshot.run.id)
    if verdict.is_recheck:
        notes.append("A person may have edited the worktree since your last turn. Keep their changes.")
    if verdict.status == "passed":
        return [], notes

    # An instruction has made the evidence stale, but not useless.
    snapshot = replace(snapshot, run=structs.replace(snapshot.run, contract_hash=verdict.contract_hash))
    results = evidence.latest_for_tree(snapshot, evidence.list_recorded(db, snapshot.run.id), verdict.tree)
    failures = [result for result in results if result.status == "failed"]
    # Each failure gets a section of its own, so the note holds only the rest of the problem.
    problem = verdict.problem or ""
    for failure in failures:
        problem = problem.replace(evidence.describe_failure(failure), "")
    notes.append(problem.strip())
    remaining = [_under_present_contract(failure, contract) for failure in failures]
    failures = [failure for failure in remaining if failure]
    return failures, notes + _compare_with_base(base_checks.recorded_evidence(snapshot.run), failures)


def _compare_with_base(on_base: Sequence[Evidence], failures: Sequence[Evidence]) -> list[str]:
    """Say which failures were there before the work, and which the work has caused."""
    by_check = {result.check: result for result in on_base}
    old: list[str] = []
    new: list[str] = []
    for failure in failures:
        base = by_check.get(failure.check)
        if base is None or base.status not in ("passed", "failed"):
            continue
        if failure.failures and (base.failures or base.status == "passed"):
            old += [test for test in failure.failures if test in base.failures]
            new += [test for test in failure.failures if test not in base.failures]
        elif base.status == "failed":
            old.append(f"the check `{failure.check}`")
        else:
            new.append(f"the check `{failure.check}`")
    notes = []
    if old:
        notes.append(
            f"These failed on the base too. Fix them all the same, related or not: {listed(old, _MAX_NAMED_TESTS)}."
        )
    if new:
        notes.append(f"These did not fail on the base: {listed(new, _MAX_NAMED_TESTS)}.")
    return notes


def _notes_on_base(db: Reader, run_id: str) -> list[str]:
    failing = [
        listed(result.failures, _MAX_NAMED_TESTS) or f"the check `{result.check}`"
        for result in base_checks.recorded_evidence(records.get(db, run_id))
        if result.status == "failed"
    ]
    if not failing:
        return []
    return [f"These fail already, and must pass too: {', '.join(failing)}."]


def _under_present_contract(failure: Evidence, contract: Contract) -> Evidence | None:
    """Return what is left of a failure under a later contract, which may tolerate its tests or drop its check."""
    check = contract.all_checks.get(failure.check)
    if check is None:
        return None
    must_pass = contract.choices.must_pass
    still_failing = [
        name for name in failure.failures if not is_tolerated(TestResult(name, "failed"), check, must_pass)
    ]
    if still_failing == failure.failures:
        return failure
    if not still_failing:
        return None
    excerpt = "\n".join(f"FAILED {name}" for name in still_failing[:_MAX_NAMED_TESTS])
    return structs.replace(
        failure, reason=f"{len(still_failing)} of its tests failed", excerpt=excerpt, failures=still_failing
    )


def project_files(context: PhaseContext, checkout: Path) -> ProjectFiles:
    """Return where an agent's instructions, skills and subagents are. A trial gets only those of its own commit."""
    run = context.snapshot.run
    if run.is_trial:
        return ProjectFiles([checkout])
    return ProjectFiles([checkout, Path(run.root)])


def _instructions_to_name(context: PhaseContext, checkout: Path) -> list[str]:
    """List the project's instructions, for an agent whose adapter cannot hand them over. Does blocking I/O."""
    if context.snapshot.contract.config.agents[context.agent].host not in ("command", "acp"):
        return []
    return ProjectFiles([checkout]).list_instructions(context.snapshot.contract.choices.subfolder)
