"""`hctl spec save`: saves an artifact that a person or an attached run's agent wrote, and has the run go on."""

from collections.abc import Sequence
from typing import Any

import msgspec

from harness_protocol.artifacts import MAX_ARTIFACT_CHARS, Artifact, Criterion
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.execution import outputs
from harnessd.execution.outputs import InvalidOutput
from harnessd.registry.frontmatter import MalformedText
from harnessd.runs.state import approvals, artifacts, criteria, questions, records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow import artifact_kinds, artifact_schemas, artifact_validation, states
from harnessd.workflow.artifact_files import ExportedArtifact, Submission
from harnessd.workflow.artifact_kinds import ACCUMULATING, CRITERIA, INTENT, QUESTIONS, Unfit
from harnessd.workflow.definition import REVISE, is_lens
from harnessd.workflow.states import Trigger

# Any run can have these, whatever its workflow.
_ALWAYS = (CRITERIA, INTENT)


def save(db: Transaction, run_id: str, name: str, submission: Submission, *, is_by_agent: bool) -> None:
    """Save the next revision of an artifact, unless it says just what the present one does."""
    snapshot = records.load(db, run_id)
    kind = snapshot.workflow.kind_of(name)
    history = artifacts.revisions(db, run_id, name)
    exported = submission.exported
    try:
        given = submission.value(kind)
        if exported:
            if exported.kind != kind:
                raise Unfit(f"it is of the kind {exported.kind}, and not {kind}")
            given = _new_in(exported, given, snapshot, history)
            if given is None:
                return
        _require_savable(snapshot, name)
        value = _accepted(db, snapshot, name, given, is_by_agent)
    except (Unfit, InvalidOutput, MalformedText) as error:
        raise unusable(name, error, kind) from None
    made = artifacts.make_content(kind, value)
    if made.is_too_large:
        message = f"An artifact may have {MAX_ARTIFACT_CHARS:,} characters."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Shorten it.")
    is_unchanged = history and made.digest == history[-1].digest
    if is_unchanged and not snapshot.progress.staleness(name, snapshot.passed_tree):
        return
    if name in ACCUMULATING and not value:
        return
    _require_prerequisites(snapshot, name)
    # A person's artifact has no phase, which keeps an agent from replacing it.
    phase = None
    if is_by_agent:
        phase = snapshot.workflow.producer(name) or REVISE
    artifacts.save(db, snapshot, name, value, phase)
    _go_on(db, snapshot)


def unusable(name: str, error: Exception, kind: str = "") -> HarnessError:
    """The error for a text that is not a valid artifact."""
    shape = "Fix that, and save it again."
    if kind in artifact_schemas.AUTHORED:
        shape = f"Its shape: {artifact_schemas.outline(kind)}"
    fix = error.fix if isinstance(error, MalformedText) else ""
    return HarnessError(
        ErrorCode.INVALID_PARAMS, f"This cannot be saved as `{name}`: {error}.", f"{fix} {shape}".strip()
    )


def _new_in(
    exported: ExportedArtifact, given: Any, snapshot: RunSnapshot, history: Sequence[Artifact]
) -> Any:
    """What an exported file adds to the artifact as it stands, or None."""
    kind = exported.kind
    name = exported.name
    present = artifacts.join_revisions(history)
    if kind == "document":
        made = artifacts.make_content(kind, given)
    else:
        artifact_validation.require_known_keys(given, artifact_kinds.typed(kind, given))
        made = artifacts.make_content(kind, artifact_kinds.typed(kind, given))
        as_exported = (artifacts.join_revisions(history[: exported.revision]), *history)
        texts = {made.text.strip(), *(revision.text.strip() for revision in as_exported if revision)}
        if exported.run == snapshot.run.id and exported.text.strip() not in texts:
            raise MalformedText(
                "its text was edited, but that is made from its data", "Make the change under `data`."
            )
    if present and made.digest == present.digest:
        is_renewed = name not in ACCUMULATING and name in _savable(snapshot) and not _is_closed(snapshot)
        return given if is_renewed and snapshot.progress.staleness(name, snapshot.passed_tree) else None
    if not present or exported.run != snapshot.run.id:
        return given
    fix = f"Export it again, and make your change there: hctl export {snapshot.run.id} --artifact {name}"
    if name in ACCUMULATING:
        if made.data[: len(present.data)] != present.data:
            raise HarnessError(ErrorCode.CONFLICT, f"`{name}` is only added to, and never overwritten.", fix)
        return made.data[len(present.data) :]
    if exported.revision != present.revision:
        message = (
            f"This is from revision {exported.revision} of `{name}`, which is now at {present.revision}."
        )
        raise HarnessError(ErrorCode.CONFLICT, message, fix)
    return given


def _savable(snapshot: RunSnapshot) -> list[str]:
    """The names of the artifacts that may be saved to a run from outside."""
    written = (
        output
        for name, phase in snapshot.workflow.phases.items()
        if phase.traits.is_agent_turn and not is_lens(name)
        for output in phase.outputs
    )
    names = dict.fromkeys([*written, *_ALWAYS, QUESTIONS])
    # Any other run asks through its own phases.
    return [name for name in names if name != QUESTIONS or snapshot.run.is_attached]


def _is_closed(snapshot: RunSnapshot) -> bool:
    return bool(snapshot.run.state in states.FINAL or snapshot.run.merged_commit or snapshot.run.landing)


def _require_savable(snapshot: RunSnapshot, name: str) -> None:
    run = snapshot.run
    if _is_closed(snapshot):
        where = run.state if run.state in states.FINAL else "merged"
        message = f"Run {run.id} is {where}, so its artifacts stay as they are."
        fix = run.hint or "Start a new run with `hctl run`."
        if run.state in (RunState.FAILED, RunState.CANCELLED):
            fix = f"A retry takes them over. Start one with `hctl retry {run.id} --detach`, and save this there."
        raise HarnessError(ErrorCode.CONFLICT, message, fix)
    savable = _savable(snapshot)
    if name in savable:
        return
    fix = f"These can be saved: {', '.join(savable)}."
    if name in snapshot.artifacts or name in artifact_kinds.DAEMONS_OWN:
        raise HarnessError(ErrorCode.FORBIDDEN, f"Only the run itself writes `{name}`.", fix)
    raise HarnessError(ErrorCode.INVALID_PARAMS, f"No phase of run {run.id} makes `{name}`.", fix)


def _accepted(db: Transaction, snapshot: RunSnapshot, name: str, given: Any, is_by_agent: bool) -> Any:
    kind = snapshot.workflow.kind_of(name)
    if kind == "document":
        if not given.strip():
            raise Unfit("it is empty")
        return given
    if kind == "data":
        schema = next(phase.schema for phase in snapshot.workflow.phases.values() if name in phase.outputs)
        return outputs.validated(schema or {}, msgspec.to_builtins(given, str_keys=True), "")
    earlier = artifacts.list_all_entries(db, snapshot.run.id, name)
    value = artifact_validation.accepted(kind, given, earlier, snapshot.contract.config.checks)
    if name == QUESTIONS:
        waiting = {question.question for question in questions.unanswered(db, snapshot)}
        asked = [question for question in value if question.question not in waiting]
        return artifact_validation.accepted(kind, msgspec.to_builtins(asked), earlier, {})
    if name == CRITERIA and is_by_agent and snapshot.last_verdict:
        _require_no_weaker(criteria.load_criteria(db, snapshot), value)
    return value


def _require_no_weaker(old: Sequence[Criterion], new: Sequence[Criterion]) -> None:
    """Refuse criteria that drop one of the old, or one of its checks or tests."""
    ties = {criterion.id: {*criterion.checks, *criterion.tests} for criterion in new}
    for criterion in old:
        if criterion.id not in ties or not ties[criterion.id] >= {*criterion.checks, *criterion.tests}:
            raise HarnessError(
                ErrorCode.FORBIDDEN,
                f"The checks have run, so only a person can drop {criterion.id}, or a check or test of it.",
                "Meet it, or ask the user to change it with `hctl spec save criteria FILE`.",
            )


def _require_prerequisites(snapshot: RunSnapshot, name: str) -> None:
    producer = snapshot.workflow.producer(name)
    missing = next(
        (status.missing for status in snapshot.progress.statuses() if status.phase == producer), []
    )
    if missing and name not in (*_ALWAYS, QUESTIONS):
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"`{name}` cannot be saved yet. These phases come first: {', '.join(missing)}.",
            f"See what is ready with `hctl spec next {snapshot.run.id}`.",
        )


def _go_on(db: Transaction, before: RunSnapshot) -> None:
    """Move a stopped run whose next step the new artifact has changed. One that is working notices by itself."""
    run = before.run
    now = records.load(db, run.id)
    if now.has_questions and run.state == RunState.CLARIFYING:
        records.update(db, run.id, reason=questions.describe_waiting(len(questions.unanswered(db, now))))
    elif now.has_questions:
        questions.ask(db, now)
    elif run.state in (RunState.AWAITING_HUMAN_APPROVAL, RunState.AWAITING_AUTHORIZATION):
        kind = approvals.find_kind(db, run, None)
        if kind is None or (kind != approvals.AUTHORIZATION and now.next_step() != before.next_step()):
            transitions.move(db, run.id, Trigger.DECIDE)
    elif now.next_step() != before.next_step():
        if run.state == RunState.READY_FOR_QA:
            transitions.move(db, run.id, Trigger.VERIFY)
        elif run.resume_state == RunState.READY_FOR_QA:
            records.update(db, run.id, resume_state=RunState.VERIFYING)
