"""A workflow is data: named phases, what each needs, and what repairs a failed one."""

import graphlib
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config import toml_file
from harnessd.config.values import Words
from harnessd.execution import outputs

_SHIPPED = Path(__file__).with_name("workflows")


class Phase(Struct, kw_only=True):
    kind: Literal["agent", "checks"]
    needs: Words = []
    prompt: str = ""
    repair: str | None = None
    output: dict[str, Any] | None = None


# The turn that takes up a person's instruction. A workflow may define its own.
REVISE = "revise"
_REVISE_PHASE = Phase(
    kind="agent",
    prompt="A person has looked at your work on the task below, and asks for changes. Make any not yet made.",
)


class Workflow(Struct, kw_only=True):
    phases: dict[str, Phase]

    def phase(self, name: str) -> Phase:
        return self.phases.get(name, _REVISE_PHASE) if name == REVISE else self.phases[name]

    def agent_phases(self) -> list[str]:
        """The first is the one that begins the work."""
        names = dict.fromkeys([*self.route(), *self.phases, REVISE])
        return [name for name in names if self.phase(name).kind == "agent"]

    def route(self) -> list[str]:
        """The phases in the order that they run, less those that run only to repair or revise."""
        repairs = {REVISE, *(phase.repair for phase in self.phases.values())}
        needs = {name: phase.needs for name, phase in self.phases.items() if name not in repairs}
        sorter = graphlib.TopologicalSorter(needs)
        sorter.prepare()
        ordered: list[str] = []
        while ready := sorted(sorter.get_ready()):
            ordered += ready
            sorter.done(*ready)
        return ordered


def load_workflow(name: str, root: Path, named_in: str) -> Workflow:
    """`name` is a shipped workflow, or a file from the project's root."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.toml")}
    path = shipped.get(name.lower(), root / name)
    if not path.is_file():
        raise HarnessError(
            ErrorCode.INVALID_CONFIG,
            f"{named_in}: `workflow` is {name!r}, which is neither a shipped workflow nor a file.",
            toml_file.did_you_mean(name, list(shipped)),
        )
    workflow = toml_file.load(path, Workflow)
    _validate(workflow, path)
    return workflow


def _validate(workflow: Workflow, path: Path) -> None:
    phases = workflow.phases
    repairs = {REVISE, *(phase.repair for phase in phases.values())}
    if workflow.phase(REVISE).kind != "agent":
        raise toml_file.invalid(
            path, f"phases.{REVISE}.kind", "must be agent", "`hctl revise` runs this phase."
        )
    for name, phase in phases.items():
        for needed in phase.needs:
            if needed not in phases or needed in repairs or name in repairs:
                fix = "Name phases of this workflow. A repair or revise phase neither needs nor is needed by another."
                raise toml_file.invalid(path, f"phases.{name}.needs", f"cannot hold {needed!r}", fix)
        if phase.output is not None and (fault := _fault_in_output(phase)):
            fix = 'Give an `agent` phase a JSON Schema, as in output = { type = "object", required = ["summary"] }.'
            raise toml_file.invalid(path, f"phases.{name}.output", fault, fix)
        repair = phases.get(phase.repair or "")
        if phase.repair is not None and not (phase.kind == "checks" and repair and repair.kind == "agent"):
            fix = "Only a `checks` phase has a repair, which is the name of an `agent` phase."
            raise toml_file.invalid(path, f"phases.{name}.repair", f"cannot be {phase.repair!r}", fix)
    try:
        route = workflow.route()
    except graphlib.CycleError as error:
        raise toml_file.cycle(path, error) from None
    if not route or phases[route[-1]].kind != "checks":
        fix = 'Add a phase with kind = "checks" that needs the others: without it, nothing is proved.'
        raise toml_file.invalid(path, "phases", "must end with the checks", fix)


def _fault_in_output(phase: Phase) -> str | None:
    if phase.kind != "agent" or not phase.output or phase.output.get("type") != "object":
        return "must describe an object, in an `agent` phase"
    return outputs.fault_in_schema(phase.output)
