"""Finds a workflow's file, refuses one that could not end or prove anything, and spells out its reviews. It blocks."""

import graphlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config import toml_file
from harnessd.config.project import Review
from harnessd.execution import outputs
from harnessd.registry.catalog import Catalog
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import AUDIT, PULL_REQUEST
from harnessd.workflow.definition import MAX_PHASES, REVISE, Phase, Workflow

_SHIPPED = Path(__file__).with_name("workflows")
# A workflow ends with these, in this order, if it has them.
CLOSING = (PULL_REQUEST, "qa", "production", "learn")
_OF_A_TURN = ("prompt", "inputs", "agent", "model", "max_cost_usd", "max_tokens")
_REPAIRED = ("repair", "retries", "max_time")
_KEYS = {
    "agent": (*_OF_A_TURN, "read_only", "outputs", "schema", "gates", "retries", "max_time"),
    "checks": (*_REPAIRED, "gates"),
    "review": (*_OF_A_TURN, *_REPAIRED, "lenses", "gates"),
    "audit": (*_REPAIRED, "gates"),
    PULL_REQUEST: _REPAIRED,
    "qa": (),
    "production": (*_REPAIRED, "gates"),
    "learn": (),
}


class Found(NamedTuple):
    name: str
    scope: str
    path: Path


class _Fault(NamedTuple):
    key: str
    problem: str
    fix: str


def available(catalog: Catalog) -> dict[str, Found]:
    """The project's hide the user's, which hide the built-in ones."""
    folders = {scope: catalog.folder("workflow", scope) for scope in catalog.scopes} | {"built-in": _SHIPPED}
    return {
        path.stem.lower(): Found(path.stem.lower(), scope, path)
        for scope, folder in folders.items()
        for path in sorted(folder.glob("[!.]*.[tT][oO][mM][lL]"))
    }


def shipped(name: str) -> Path:
    return _SHIPPED / f"{name}.toml"


def find(name: str, catalog: Catalog, named_in: str) -> Found:
    """`name` may be a file too, from the project's root."""
    known = available(catalog)
    found = known.get(name.strip().lower()) or Found(name, "file", catalog.root / name)
    if not found.path.is_file():
        raise HarnessError(
            ErrorCode.INVALID_CONFIG,
            f"{named_in}: `workflow` is {name!r}, which is neither a known workflow nor a file.",
            toml_file.did_you_mean(name, list(known)),
        )
    return found


def load(path: Path, review: Review | None = None) -> Workflow:
    written = toml_file.load(path, Workflow)
    for phase in written.phases.values():
        phase.inputs, phase.outputs = (
            [each.lower() for each in names] for names in (phase.inputs, phase.outputs)
        )
    try:
        for key, problem, fix in _faults_in_parts(written):
            raise toml_file.invalid(path, key, problem, fix)
        workflow = _spelled_out(written, review or Review())
        for key, problem, fix in _faults_in_route(workflow):
            raise toml_file.invalid(path, key, problem, fix)
    except graphlib.CycleError as error:
        raise toml_file.cycle(path, error) from None
    return workflow


def _spelled_out(written: Workflow, review: Review) -> Workflow:
    """Each lens becomes a phase, which its review then needs."""
    phases: dict[str, Phase] = {}
    for name, phase in written.phases.items():
        if phase.kind == "review":
            lenses = (name in written.judges and review.lenses) or phase.lenses
            seen_by = {
                f"{name}/{title}": Phase(
                    kind="agent",
                    read_only=True,
                    needs=phase.needs,
                    prompt=f"{phase.prompt}\n\n{lens.prompt}".strip(),
                    inputs=phase.inputs,
                    outputs=[f"{name}/{title}".lower()],
                    agent=lens.agent or review.agent or phase.agent,
                    model=lens.model
                    or (None if lens.agent else review.model or (None if review.agent else phase.model)),
                    retries=1,
                    max_time=phase.max_time,
                    max_cost_usd=phase.max_cost_usd,
                    max_tokens=phase.max_tokens,
                )
                for title, lens in lenses.items()
            }
            phases |= seen_by
            reports = [lens.outputs[0] for lens in seen_by.values()]
            phase = structs.replace(
                phase, needs=list(seen_by), inputs=reports, outputs=[name.lower()], lenses={}
            )
        elif phase.kind in (AUDIT, PULL_REQUEST):
            phase = structs.replace(phase, outputs=[phase.kind])
        phases[name] = phase
    return structs.replace(written, phases=phases)


def _faults_in_parts(workflow: Workflow) -> Iterator[_Fault]:
    phases = workflow.phases
    if len(phases) + sum(len(phase.lenses) for phase in phases.values()) > MAX_PHASES:
        yield _Fault("phases", f"holds over {MAX_PHASES} phases and lenses", "Join some of them.")
    if REVISE in phases and phases[REVISE].role != "agent":
        yield _Fault(
            f"phases.{REVISE}.kind", "must be an agent that may write", "`hctl revise` runs this phase."
        )
    for name, phase in phases.items():
        for key, problem, fix in _faults_in_phase(workflow, name, phase):
            yield _Fault(f"phases.{name}.{key}", problem, fix)
    if not workflow.of_kind("checks"):
        fix = 'Add a phase with kind = "checks" that needs the others: without it, nothing is proved.'
        yield _Fault("phases", "must end with the checks", fix)


def _faults_in_phase(workflow: Workflow, name: str, phase: Phase) -> Iterator[_Fault]:
    phases, bare = workflow.phases, Phase(kind=phase.kind)
    for key in phase.__struct_fields__:
        if key not in ("needs", *_KEYS[phase.kind]) and getattr(phase, key) != getattr(bare, key):
            takes = ", ".join(["needs", *_KEYS[phase.kind]])
            yield _Fault(
                key, f"means nothing to a `{phase.kind}` phase", f"Leave it out. This kind takes: {takes}."
            )
    for needed in phase.needs:
        if needed not in phases:
            yield _Fault("needs", f"cannot hold {needed!r}", toml_file.did_you_mean(needed, list(phases)))
        if {needed, name} & workflow.repairs:
            yield _Fault(
                "needs", f"cannot hold {needed!r}", "A repair or revise phase neither needs nor is needed."
            )
    if phase.repair is not None and (phase.repair not in phases or phases[phase.repair].kind != "agent"):
        yield _Fault("repair", f"cannot be {phase.repair!r}", "Name an `agent` phase of this workflow.")
    if phase.kind != "agent" and phase.retries is not None and not phase.repair:
        yield _Fault(
            "retries", "counts repairs, and there is no `repair`", "Name the phase that repairs this one."
        )
    if phase.kind == "review" and not phase.lenses:
        yield _Fault("lenses", "is missing", f"Add [phases.{name}.lenses.NAME], with a `prompt`.")
    if phase.kind == "review" and name.lower() in artifact_kinds.KINDS:
        yield _Fault("kind", f"cannot be review, since `{name}` names another artifact", "Rename the phase.")
    if phase.read_only and not phase.outputs:
        yield _Fault(
            "outputs", "is missing", 'A read-only phase leaves nothing else: add outputs = ["notes"].'
        )
    if phase.schema is not None and (fault := _fault_in_schema(phase)):
        yield _Fault(
            "schema", fault, 'Give a JSON Schema, as in schema = { type = "object", required = ["summary"] }.'
        )
    for output in phase.outputs:
        if not artifact_kinds.NAME.fullmatch(output) or output in artifact_kinds.DAEMONS_OWN:
            fix = f"Use up to 64 letters, digits, `-` and `_`, but none of: {', '.join(artifact_kinds.DAEMONS_OWN)}."
            yield _Fault("outputs", f"cannot hold {output!r}", fix)
        if output == artifact_kinds.QUESTIONS and not phase.read_only:
            yield _Fault(
                "outputs", "cannot hold 'questions'", "They come before any change: set read_only = true."
            )


def _fault_in_schema(phase: Phase) -> str | None:
    if len(phase.outputs) > 1 or set(phase.outputs) & set(artifact_kinds.KINDS):
        return "can describe only one output, which must have a name of your own"
    if not phase.schema or phase.schema.get("type") != "object":
        return "must describe an object"
    return outputs.fault_in_schema(phase.schema)


def _faults_in_route(workflow: Workflow) -> Iterator[_Fault]:
    phases, judges = workflow.phases, workflow.judges
    closing = [name for kind in CLOSING for name in workflow.of_kind(kind)]
    kinds = [phases[name].kind for name in closing]
    if closing and (workflow.route[-len(closing) :] != closing or len(set(kinds)) < len(kinds)):
        fix = f"Have each need the one before, in the order {', '.join(CLOSING)}, with at most one of a kind."
        yield _Fault(f"phases.{closing[0]}.needs", "does not put the closing phases last", fix)
    made: dict[str, set[str]] = {}
    for name in workflow.route:
        phase, key = phases[name], f"phases.{name.partition('/')[0]}"
        made[name] = {each for needed in phase.needs for each in (*made[needed], *phases[needed].outputs)}
        if name in judges and phase.role == "agent":
            fix = "Have a `checks` phase need it, or set read_only = true."
            yield _Fault(
                "phases", f"must end with the checks, but `{name}` could change the work after them", fix
            )
        if phase.kind == "audit" and name not in judges:
            yield _Fault(f"{key}.needs", "must lead to the checks", f'Add needs = ["{workflow.proof}"].')
        if "audit" in phase.gates and name != workflow.proof:
            yield _Fault(f"{key}.gates", "cannot hold 'audit'", "Only the last `checks` phase can have it.")
        for wanted in set(phase.inputs) - made[name] - artifact_kinds.ACCUMULATING:
            fix = "Name an output of a phase that this one needs, directly or through others."
            yield _Fault(f"{key}.inputs", f"cannot hold {wanted!r}", fix)
        for output in set(phase.outputs) - artifact_kinds.ACCUMULATING:
            if (first := workflow.producer(output)) != name:
                yield _Fault(
                    f"{key}.outputs", f"holds {output!r}, as `{first}` does", "Rename one of the two."
                )
            if output == artifact_kinds.CRITERIA and name in judges:
                yield _Fault(
                    f"{key}.outputs", "holds 'criteria' after the checks", "State them before the work."
                )
        if phase.repair and phases[phase.repair].read_only and (phase.kind != "review" or name in judges):
            yield _Fault(f"{key}.repair", "is read-only", "Name a phase that may change the work.")
    known = {output for phase in phases.values() for output in phase.outputs} | artifact_kinds.ACCUMULATING
    for name in sorted(workflow.repairs & set(phases)):
        for wanted in set(phases[name].inputs) - known:
            yield _Fault(
                f"phases.{name}.inputs",
                f"cannot hold {wanted!r}",
                toml_file.did_you_mean(wanted, sorted(known)),
            )
