"""A workflow as data: named phases, what each needs, reads and makes, and what repairs one that fails."""

import graphlib
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from harnessd.config.project import Lens
from harnessd.config.values import Duration, Words
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import CRITERIA, PULL_REQUEST
from harnessd.workflow.phase_kinds import READING, TRAITS, KindName, PhaseTraits

MAX_PHASES = 100
# The phase that takes up a person's instruction. A workflow may define its own.
REVISE = "revise"
_REVISE_PROMPT = "A person has looked at your work on the task, and asks for changes. Make any not yet made."
_RESOLVE_PROMPT = (
    "Other work has been merged into your work on the task, and the two do not yet fit together. Make them fit, so "
    "that the result does all that each was meant to do."
)
_PULL_REQUEST_REPAIRS = 3


class Phase(Struct, kw_only=True):
    """One phase of a workflow, with the keys that it has in the workflow's file."""

    kind: KindName
    needs: Words = []
    prompt: str = ""
    read_only: bool = False
    inputs: Words = []
    outputs: Words = []
    schema: dict[str, Any] | None = None
    agent: str | None = None
    model: str | None = None
    lenses: dict[str, Lens] = {}
    # For a review of the code: it runs only where `judge` is on, and one that gives no verdict holds nothing up.
    second_reader: bool = False
    gates: Annotated[list[Literal["approval", "audit"]], Meta(description='["approval"] or ["audit"]')] = []
    repair: str | None = None
    # The most repairs of a phase that has a `repair`, and otherwise the most repeats of a failed turn.
    retries: Annotated[int, Meta(ge=0, le=10, description="a whole number from 0 to 10")] | None = None
    max_time: Duration | None = None
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e6, description="dollars, such as 5.0")] | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=10**12, description="a whole number")] | None = None

    @property
    def role(self) -> str:
        """The name of its traits: its kind, or `reading` for an agent that only reads."""
        if self.kind == "agent" and self.read_only:
            return READING
        return self.kind

    @property
    def traits(self) -> PhaseTraits:
        return TRAITS[self.role]


class Workflow(Struct, kw_only=True, dict=True):
    """The phases that a run goes through.

    Its last `checks` phase is the proof. Only phases before that may change the work.
    """

    description: str = ""
    max_parallel: Annotated[int, Meta(ge=1, le=8, description="a whole number from 1 to 8")] = 3
    phases: dict[str, Phase]

    def phase(self, name: str) -> Phase:
        """The phase of that name. If the workflow defines no `revise`, one is modelled on its last worker."""
        if name == self.resolver:
            return Phase(kind="agent", prompt=_RESOLVE_PROMPT)
        if name != REVISE or REVISE in self.phases:
            return self.phases[name]
        if not self.workers:
            return Phase(kind="agent", prompt=_REVISE_PROMPT)
        last_worker = self.phases[self.workers[-1]]
        outputs = [] if last_worker.schema else last_worker.outputs
        return Phase(kind="agent", prompt=_REVISE_PROMPT, inputs=last_worker.inputs, outputs=outputs)

    @cached_property
    def resolver(self) -> str:
        """The name of the turn that resolves conflicts after an update. No workflow's file defines it."""
        name = "resolve"
        while name in self.phases:
            name += "-conflicts"
        return name

    @cached_property
    def repairs(self) -> set[str]:
        """The phases that run only to repair, to revise or to resolve."""
        return {REVISE, self.resolver, *(phase.repair for phase in self.phases.values() if phase.repair)}

    @cached_property
    def steps(self) -> list[list[str]]:
        """The phases in order, less the repairs, in groups whose members do not need one another."""
        sorter = graphlib.TopologicalSorter(
            {name: phase.needs for name, phase in self.phases.items() if name not in self.repairs}
        )
        sorter.prepare()
        steps = []
        while ready := sorted(sorter.get_ready()):
            steps.append(ready)
            sorter.done(*ready)
        return steps

    @cached_property
    def route(self) -> list[str]:
        """The phases that a run goes through if nothing fails, in order."""
        return [name for step in self.steps for name in step]

    @cached_property
    def proof(self) -> str:
        """The last phase that runs the checks."""
        return [name for name in self.route if self.phases[name].traits.runs_checks][-1]

    @cached_property
    def after_proof(self) -> list[str]:
        """The phases after the proof. What they say holds for one tree, under one contract."""
        return self.route[self.route.index(self.proof) + 1 :]

    @property
    def workers(self) -> list[str]:
        """The phases of the route that change the work."""
        return [name for name in self.route if self.phases[name].traits.changes_work]

    @property
    def review_phases(self) -> list[str]:
        """The phases of the route that weigh the findings of lenses."""
        return [name for name in self.route if self.phases[name].traits.has_lenses]

    @property
    def publishing_phases(self) -> list[str]:
        """The phases of the route that publish a pull request."""
        return [name for name in self.route if self.phases[name].traits.publishes]

    @property
    def qa_phases(self) -> list[str]:
        """The phases of the route that wait for a person's verdict on QA."""
        return [name for name in self.route if self.phases[name].traits.is_qa]

    @property
    def production_phases(self) -> list[str]:
        """The phases of the route that validate the work once it is merged."""
        return [name for name in self.route if self.phases[name].traits.needs_acceptance]

    @property
    def learning_phases(self) -> list[str]:
        """The phases of the route that keep the run's decisions as memories."""
        return [name for name in self.route if self.phases[name].traits.keeps_decisions]

    @property
    def auditor(self) -> str | None:
        """The first phase that judges the run by its criteria."""
        for name in self.route:
            if self.phases[name].traits.audits_criteria or "audit" in self.phases[name].gates:
                return name
        return None

    def agent_phases(self) -> list[str]:
        """Every phase in which an agent takes a turn. The first is the one that begins the work."""
        names = dict.fromkeys([*self.workers, *self.route, *self.phases, REVISE])
        return [name for name in names if self.phase(name).traits.is_agent_turn]

    def producer(self, artifact: str) -> str | None:
        """The phase of the route that makes an artifact."""
        return next((name for name in self.route if artifact in self.phases[name].outputs), None)

    def kind_of(self, artifact: str) -> str:
        """The kind of an artifact, which decides the shape of its data."""
        if artifact in artifact_kinds.KINDS:
            return artifact_kinds.KINDS[artifact]
        maker = next((phase for phase in self.phases.values() if artifact in phase.outputs), None)
        if maker and (maker.traits.has_lenses or is_lens(artifact)):
            return "findings"
        if maker and maker.schema:
            return "data"
        return "document"

    def dependencies(self, name: str) -> list[str]:
        """The artifacts whose change voids a phase. One that only accumulates entries never does."""
        phase = self.phase(name)
        inputs = [*phase.inputs, *phase.traits.implied_inputs]
        if name == self.proof:
            inputs.append(CRITERIA)
        return [artifact for artifact in dict.fromkeys(inputs) if artifact not in artifact_kinds.ACCUMULATING]

    def without_second_reader(self) -> "Workflow":
        """The same without its second reader. What needed that needs the proof instead."""
        dropped = {name for name, phase in self.phases.items() if phase.second_reader}
        phases = {}
        for name, phase in self.phases.items():
            if name not in dropped:
                needs = [self.proof if needed in dropped else needed for needed in phase.needs]
                phases[name] = structs.replace(phase, needs=list(dict.fromkeys(needs)))
        return structs.replace(self, phases=phases)

    def with_pull_request(self) -> "Workflow":
        """The same with a `pull-request` phase, so that a run that was published by hand proposes its later work."""
        if self.publishing_phases:
            return self
        added = Phase(
            kind="pull-request",
            needs=[name for name in self.route if not self.phases[name].traits.is_closing],
            outputs=[PULL_REQUEST],
            repair=self.phases[self.proof].repair or REVISE,
            retries=_PULL_REQUEST_REPAIRS,
        )
        return structs.replace(self, phases={**self.phases, PULL_REQUEST: added})


def is_lens(name: str) -> bool:
    """Whether a phase is one lens of a review, called REVIEW/LENS. No name in a file can have a slash."""
    return "/" in name
