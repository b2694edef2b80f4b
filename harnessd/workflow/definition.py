"""A workflow is data: named phases, what each needs, reads and produces, and what repairs a failed one."""

import graphlib
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from harnessd.config.project import Lens
from harnessd.config.values import Duration, Words
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import CRITERIA, INTENT, PULL_REQUEST

MAX_PHASES = 100
# The turn that takes up a person's instruction. A workflow may define its own.
REVISE = "revise"
_REVISE_PROMPT = (
    "A person has looked at your work on the task below, and asks for changes. Make any not yet made."
)
_PULL_REQUEST_REPAIRS = 3


class Phase(Struct, kw_only=True):
    """`retries` counts the repairs of a phase that has a `repair`, and otherwise the repeats of a failed turn."""

    kind: Literal["agent", "checks", "review", "audit", "pull-request", "qa", "production", "learn"]
    needs: Words = []
    prompt: str = ""
    read_only: bool = False
    inputs: Words = []
    outputs: Words = []
    schema: dict[str, Any] | None = None
    agent: str | None = None
    model: str | None = None
    lenses: dict[str, Lens] = {}
    gates: Annotated[list[Literal["approval", "audit"]], Meta(description='["approval"] or ["audit"]')] = []
    repair: str | None = None
    retries: Annotated[int, Meta(ge=0, le=10, description="a whole number from 0 to 10")] | None = None
    max_time: Duration | None = None
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e6, description="dollars, such as 5.0")] | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=10**12, description="a whole number")] | None = None

    @property
    def role(self) -> str:
        """The kind, except that an agent which only reads is set apart from one that works."""
        return "reading" if self.kind == "agent" and self.read_only else self.kind


class Workflow(Struct, kw_only=True, dict=True):
    """Its last `checks` phase is the proof. Only phases before that may change the work."""

    description: str = ""
    max_parallel: Annotated[int, Meta(ge=1, le=8, description="a whole number from 1 to 8")] = 3
    phases: dict[str, Phase]

    def phase(self, name: str) -> Phase:
        if name != REVISE or REVISE in self.phases:
            return self.phases[name]
        like = next((self.phases[name] for name in reversed(self.workers)), Phase(kind="agent"))
        outputs = [] if like.schema else like.outputs
        return Phase(kind="agent", prompt=_REVISE_PROMPT, inputs=like.inputs, outputs=outputs)

    @cached_property
    def repairs(self) -> set[str]:
        return {REVISE, *(phase.repair for phase in self.phases.values() if phase.repair)}

    @cached_property
    def steps(self) -> list[list[str]]:
        """No phase of a step needs another of it. Those that run only to repair or revise are left out."""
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
        return [name for step in self.steps for name in step]

    @cached_property
    def proof(self) -> str:
        return self.of_kind("checks")[-1]

    @cached_property
    def judges(self) -> list[str]:
        """The phases after the proof. What they say holds for one tree, under one contract."""
        return self.route[self.route.index(self.proof) + 1 :]

    @property
    def workers(self) -> list[str]:
        return [name for name in self.route if self.phases[name].role == "agent"]

    @property
    def auditor(self) -> str | None:
        phases = self.phases
        return next((n for n in self.route if phases[n].kind == "audit" or "audit" in phases[n].gates), None)

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name in self.route if self.phases[name].kind in kinds]

    def agent_phases(self) -> list[str]:
        """The first is the one that begins the work."""
        names = dict.fromkeys([*self.workers, *self.route, *self.phases, REVISE])
        return [name for name in names if self.phase(name).kind == "agent"]

    def producer(self, artifact: str) -> str | None:
        return next((name for name in self.route if artifact in self.phases[name].outputs), None)

    def kind_of(self, artifact: str) -> str:
        if artifact in artifact_kinds.KINDS:
            return artifact_kinds.KINDS[artifact]
        maker = next((phase for phase in self.phases.values() if artifact in phase.outputs), None)
        if maker and (maker.kind == "review" or is_lens(artifact)):
            return "findings"
        return "data" if maker and maker.schema else "document"

    def dependencies(self, name: str) -> list[str]:
        """The artifacts whose change voids a phase. What only accumulates never changes."""
        phase = self.phase(name)
        implied = [CRITERIA] * (name == self.proof or phase.kind == "audit") + [INTENT] * (
            phase.kind == PULL_REQUEST
        )
        return [
            each for each in dict.fromkeys(phase.inputs + implied) if each not in artifact_kinds.ACCUMULATING
        ]

    def with_pull_request(self) -> "Workflow":
        """For a run that was published by hand, so that its later work is proposed too."""
        if self.of_kind(PULL_REQUEST):
            return self
        added = Phase(
            kind="pull-request",
            needs=self.of_kind("agent", "checks", "review", "audit"),
            outputs=[PULL_REQUEST],
            repair=self.phases[self.proof].repair or REVISE,
            retries=_PULL_REQUEST_REPAIRS,
        )
        return structs.replace(self, phases={**self.phases, PULL_REQUEST: added})


def is_lens(name: str) -> bool:
    """A lens is a phase of its own, called REVIEW/LENS. No name in a file can have a slash."""
    return "/" in name
