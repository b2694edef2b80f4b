"""Finds a workflow's file, loads it, and expands its reviews into phases. It does blocking I/O."""

import graphlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config import toml_file
from harnessd.config.project import Lens, Review
from harnessd.registry.catalog import Catalog
from harnessd.workflow import validation
from harnessd.workflow.definition import Phase, Workflow
from harnessd.workflow.validation import WorkflowFault

_BUILT_IN_FOLDER = Path(__file__).with_name("workflows")


class WorkflowFile(NamedTuple):
    """Where a workflow is defined. Its scope is project, user, built-in or file."""

    name: str
    scope: str
    path: Path


def available(catalog: Catalog) -> dict[str, WorkflowFile]:
    """Every workflow by name. The project's hide the user's, which hide the built-in ones."""
    folders = {scope: catalog.folder("workflow", scope) for scope in catalog.scopes}
    folders["built-in"] = _BUILT_IN_FOLDER
    return {
        path.stem.lower(): WorkflowFile(path.stem.lower(), scope, path)
        for scope, folder in folders.items()
        for path in sorted(folder.glob("[!.]*.[tT][oO][mM][lL]"))
    }


def shipped(name: str) -> Path:
    """The file of a built-in workflow."""
    return _BUILT_IN_FOLDER / f"{name}.toml"


def find(name: str, catalog: Catalog, named_in: str) -> WorkflowFile:
    """Find a workflow by its name, or by its path from the project's root. `named_in` is for the error."""
    known = available(catalog)
    found = known.get(name.strip().lower()) or WorkflowFile(name, "file", catalog.root / name)
    if not found.path.is_file():
        raise HarnessError(
            ErrorCode.INVALID_CONFIG,
            f"{named_in}: `workflow` is {name!r}, which is neither a known workflow nor a file.",
            toml_file.did_you_mean(name, list(known)),
        )
    return found


def load(path: Path, review: Review | None = None) -> Workflow:
    """Load a valid workflow, or raise INVALID_CONFIG. `review` has the project's settings for reviews."""
    written = toml_file.load(path, Workflow)
    for phase in written.phases.values():
        phase.inputs = [name.lower() for name in phase.inputs]
        phase.outputs = [name.lower() for name in phase.outputs]
    try:
        _refuse_first(path, validation.faults_in_phases(written))
        workflow = _expand(written, review or Review())
        _refuse_first(path, validation.faults_in_route(workflow))
    except graphlib.CycleError as error:
        raise toml_file.cycle(path, error) from None
    return workflow


def _refuse_first(path: Path, faults: Iterator[WorkflowFault]) -> None:
    fault = next(faults, None)
    if fault:
        raise toml_file.invalid(path, fault.key, fault.problem, fault.fix)


def _expand(written: Workflow, review: Review) -> Workflow:
    """Make each lens a phase, which its review then needs, and fill in the outputs that a kind always has."""
    phases: dict[str, Phase] = {}
    for name, phase in written.phases.items():
        if phase.traits.has_lenses:
            lenses = phase.lenses
            # The project's own lenses are for reviews of code. A second reader stays one turn.
            if name in written.after_proof and review.lenses and not phase.second_reader:
                lenses = review.lenses
            lens_phases = {
                f"{name}/{title}": _lens_phase(f"{name}/{title}", lens, phase, review)
                for title, lens in lenses.items()
            }
            reports = [lens_phase.outputs[0] for lens_phase in lens_phases.values()]
            phases |= lens_phases
            phase = structs.replace(
                phase, needs=list(lens_phases), inputs=reports, outputs=[name.lower()], lenses={}
            )
        elif phase.traits.output:
            phase = structs.replace(phase, outputs=[phase.traits.output])
        phases[name] = phase
    return structs.replace(written, phases=phases)


def _lens_phase(name: str, lens: Lens, phase: Phase, review: Review) -> Phase:
    # The most specific setting wins. A model is never taken from further out than the agent was.
    agent = model = None
    for settings in (lens, review, phase):
        model = model or settings.model
        agent = settings.agent
        if agent:
            break
    return Phase(
        kind="agent",
        read_only=True,
        needs=phase.needs,
        prompt=f"{phase.prompt}\n\n{lens.prompt}".strip(),
        inputs=phase.inputs,
        outputs=[name.lower()],
        agent=agent,
        model=model,
        second_reader=phase.second_reader,
        retries=0 if phase.second_reader else 1,
        max_time=phase.max_time,
        max_cost_usd=phase.max_cost_usd,
        max_tokens=phase.max_tokens,
    )
