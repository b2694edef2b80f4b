"""`hctl spec`: where a run's phases stand, and its artifacts as they are read."""

from collections.abc import Sequence

from msgspec import structs

from harness_protocol.artifacts import Artifact
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run
from harness_protocol.specs import NextPhase, Shown, SpecStatus
from harnessd.runs.state import artifacts
from harnessd.workflow import artifact_files, artifact_kinds, artifact_schemas, states
from harnessd.workflow.definition import Workflow


def status(run: Run, workflow: Workflow | None) -> SpecStatus:
    """Where a run's phases stand, and which can be done next. An imported run has no `workflow`, and none can."""
    due = [
        phase.phase
        for phase in run.phases
        if phase.status in ("ready", "stale", "failed")
        and not phase.missing
        and run.state not in states.FINAL
    ]
    return SpecStatus(
        run=run.id,
        workflow=run.workflow,
        state=run.state,
        phases=run.phases,
        artifacts=run.artifacts,
        questions=run.questions,
        next=[_next(workflow, name) for name in due] if workflow else [],
        warnings=run.warnings,
        hint=run.hint,
    )


def _next(workflow: Workflow, name: str) -> NextPhase:
    phase = workflow.phase(name)
    outputs = phase.outputs if phase.traits.is_agent_turn else []
    return NextPhase(
        phase=name,
        instructions=phase.prompt,
        inputs=phase.inputs,
        outputs=outputs,
        formats={
            output: phase.schema or artifact_schemas.schema_of(workflow.kind_of(output))
            for output in outputs
            if workflow.kind_of(output) != "document"
        },
    )


def show(run: Run, history: Sequence[Artifact], name: str, revision: int | None = None) -> Shown:
    """An artifact as it is now, or one `revision` of it. `history` holds all its revisions."""
    heads = {head.name: head for head in run.artifacts}
    artifact = artifacts.join_revisions(history)
    if artifact is None or name not in heads:
        raise artifacts.not_found_error(run.id, name, list(heads))
    stale = heads[name].stale
    if revision:
        if revision > len(history):
            message = f"`{name}` has no revision {revision}."
            raise HarnessError(ErrorCode.NOT_FOUND, message, f"Its latest is {len(history)}.")
        artifact = history[revision - 1]
        if revision < len(history) and name not in artifact_kinds.ACCUMULATING:
            stale = f"revision {len(history)} has replaced it"
    artifact = structs.replace(artifact, stale=stale)
    return Shown(artifact=artifact, markdown=artifact_files.markdown(artifact), warnings=run.warnings)
