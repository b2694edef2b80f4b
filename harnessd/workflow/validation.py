"""Finds what is wrong with a workflow: one that could not end, or could not prove anything. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from harnessd.config import toml_file
from harnessd.execution import outputs
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import ACCUMULATING
from harnessd.workflow.definition import MAX_PHASES, REVISE, Phase, Workflow
from harnessd.workflow.phase_kinds import CLOSING_KINDS


class WorkflowFault(NamedTuple):
    """A mistake in a workflow's file. The message reads "`key` problem"."""

    key: str
    problem: str
    fix: str


def faults_in_phases(workflow: Workflow) -> Iterator[WorkflowFault]:
    """The faults of a workflow as it is written, before its reviews are expanded."""
    phases = workflow.phases
    if len(phases) + sum(len(phase.lenses) for phase in phases.values()) > MAX_PHASES:
        yield WorkflowFault("phases", f"holds over {MAX_PHASES} phases and lenses", "Join some of them.")
    if REVISE in phases and not phases[REVISE].traits.changes_work:
        yield WorkflowFault(
            f"phases.{REVISE}.kind", "must be an agent that may write", "`hctl revise` runs this phase."
        )
    for name, phase in phases.items():
        for faults in (
            _faults_in_keys(phase),
            _faults_in_links(workflow, name),
            _faults_in_outputs(name, phase),
        ):
            for fault in faults:
                yield fault._replace(key=f"phases.{name}.{fault.key}")
    if not any(phases[name].traits.runs_checks for name in workflow.route):
        fix = 'Add a phase with kind = "checks" that needs the others: without it, nothing is proved.'
        yield WorkflowFault("phases", "must end with the checks", fix)


def _faults_in_keys(phase: Phase) -> Iterator[WorkflowFault]:
    allowed = ["needs", *phase.traits.keys]
    defaults = Phase(kind=phase.kind)
    for key in phase.__struct_fields__:
        if key not in allowed and getattr(phase, key) != getattr(defaults, key):
            fix = f"Leave it out. This kind takes: {', '.join(allowed)}."
            yield WorkflowFault(key, f"means nothing to a `{phase.kind}` phase", fix)


def _faults_in_links(workflow: Workflow, name: str) -> Iterator[WorkflowFault]:
    """Faults in the other phases that a phase names."""
    phases = workflow.phases
    phase = phases[name]
    for needed in phase.needs:
        if needed not in phases:
            yield WorkflowFault(
                "needs", f"cannot hold {needed!r}", toml_file.did_you_mean(needed, list(phases))
            )
        if {needed, name} & workflow.repairs:
            fix = "A repair or revise phase neither needs nor is needed."
            yield WorkflowFault("needs", f"cannot hold {needed!r}", fix)
    if phase.repair is not None and (
        phase.repair not in phases or not phases[phase.repair].traits.is_agent_turn
    ):
        yield WorkflowFault(
            "repair", f"cannot be {phase.repair!r}", "Name an `agent` phase of this workflow."
        )
    if not phase.traits.is_agent_turn and phase.retries is not None and not phase.repair:
        fix = "Name the phase that repairs this one."
        yield WorkflowFault("retries", "counts repairs, and there is no `repair`", fix)


def _faults_in_outputs(name: str, phase: Phase) -> Iterator[WorkflowFault]:
    if phase.traits.has_lenses and not phase.lenses:
        yield WorkflowFault("lenses", "is missing", f"Add [phases.{name}.lenses.NAME], with a `prompt`.")
    if phase.traits.has_lenses and name.lower() in artifact_kinds.KINDS:
        yield WorkflowFault(
            "kind", f"cannot be review, since `{name}` names another artifact", "Rename the phase."
        )
    if phase.read_only and not phase.outputs:
        fix = 'A read-only phase leaves nothing else: add outputs = ["notes"].'
        yield WorkflowFault("outputs", "is missing", fix)
    schema_problem = _problem_with_schema(phase)
    if schema_problem:
        fix = 'Give a JSON Schema, as in schema = { type = "object", required = ["summary"] }.'
        yield WorkflowFault("schema", schema_problem, fix)
    for output in phase.outputs:
        if not artifact_kinds.NAME.fullmatch(output) or output in artifact_kinds.DAEMONS_OWN:
            fix = f"Use up to 64 letters, digits, `-` and `_`, but none of: {', '.join(artifact_kinds.DAEMONS_OWN)}."
            yield WorkflowFault("outputs", f"cannot hold {output!r}", fix)
        if output == artifact_kinds.QUESTIONS and not phase.read_only:
            fix = "They come before any change: set read_only = true."
            yield WorkflowFault("outputs", "cannot hold 'questions'", fix)


def _problem_with_schema(phase: Phase) -> str | None:
    if phase.schema is None:
        return None
    if len(phase.outputs) > 1 or set(phase.outputs) & set(artifact_kinds.KINDS):
        return "can describe only one output, which must have a name of your own"
    if phase.schema.get("type") != "object":
        return "must describe an object"
    return outputs.fault_in_schema(phase.schema)


def faults_in_route(workflow: Workflow) -> Iterator[WorkflowFault]:
    """The faults in the order of a workflow's phases, once its reviews are expanded."""
    yield from _faults_in_closing(workflow)
    # The artifacts that are there when each phase starts.
    available: dict[str, set[str]] = {}
    for name in workflow.route:
        available[name] = set()
        for needed in workflow.phases[name].needs:
            available[name] |= {*available[needed], *workflow.phases[needed].outputs}
        yield from _faults_in_position(workflow, name, available[name])
    yield from _faults_in_repairs(workflow)


def _faults_in_closing(workflow: Workflow) -> Iterator[WorkflowFault]:
    closing = [
        name for kind in CLOSING_KINDS for name in workflow.route if workflow.phases[name].kind == kind
    ]
    kinds = {workflow.phases[name].kind for name in closing}
    if closing and (workflow.route[-len(closing) :] != closing or len(kinds) < len(closing)):
        fix = f"Have each need the one before, in the order {', '.join(CLOSING_KINDS)}, with at most one of a kind."
        yield WorkflowFault(f"phases.{closing[0]}.needs", "does not put the closing phases last", fix)


def _faults_in_position(workflow: Workflow, name: str, available: set[str]) -> Iterator[WorkflowFault]:
    phase = workflow.phases[name]
    # A lens is written inside its review.
    key = f"phases.{name.partition('/')[0]}"
    is_after_proof = name in workflow.after_proof
    if is_after_proof and phase.traits.changes_work:
        fix = "Have a `checks` phase need it, or set read_only = true."
        yield WorkflowFault(
            "phases", f"must end with the checks, but `{name}` could change the work after them", fix
        )
    if phase.traits.audits_criteria and not is_after_proof:
        yield WorkflowFault(f"{key}.needs", "must lead to the checks", f'Add needs = ["{workflow.proof}"].')
    if phase.second_reader and not is_after_proof:
        fix = f'It reads the proved change: add needs = ["{workflow.proof}"].'
        yield WorkflowFault(f"{key}.second_reader", "cannot come before the checks", fix)
    if "audit" in phase.gates and name != workflow.proof:
        yield WorkflowFault(
            f"{key}.gates", "cannot hold 'audit'", "Only the last `checks` phase can have it."
        )
    for missing in set(phase.inputs) - available - ACCUMULATING:
        fix = "Name an output of a phase that this one needs, directly or through others."
        yield WorkflowFault(f"{key}.inputs", f"cannot hold {missing!r}", fix)
    for output in set(phase.outputs) - ACCUMULATING:
        producer = workflow.producer(output)
        if producer != name:
            yield WorkflowFault(
                f"{key}.outputs", f"holds {output!r}, as `{producer}` does", "Rename one of the two."
            )
        if output == artifact_kinds.CRITERIA and is_after_proof:
            yield WorkflowFault(
                f"{key}.outputs", "holds 'criteria' after the checks", "State them before the work."
            )
    is_review_of_a_plan = phase.traits.has_lenses and not is_after_proof
    if phase.repair and workflow.phases[phase.repair].read_only and not is_review_of_a_plan:
        yield WorkflowFault(f"{key}.repair", "is read-only", "Name a phase that may change the work.")


def _faults_in_repairs(workflow: Workflow) -> Iterator[WorkflowFault]:
    known = {output for phase in workflow.phases.values() for output in phase.outputs} | ACCUMULATING
    for name in sorted(workflow.repairs & set(workflow.phases)):
        for unknown in set(workflow.phases[name].inputs) - known:
            fix = toml_file.did_you_mean(unknown, sorted(known))
            yield WorkflowFault(f"phases.{name}.inputs", f"cannot hold {unknown!r}", fix)
