"""Workflows as clients see them. It does blocking I/O."""

from harness_protocol.errors import HarnessError
from harness_protocol.specs import WorkflowInfo, WorkflowPhase, Workflows
from harnessd.config.project import FILE_NAME
from harnessd.config.values import seconds
from harnessd.registry import choosing
from harnessd.registry.catalog import Catalog
from harnessd.workflow import loader
from harnessd.workflow.definition import Phase
from harnessd.workflow.loader import WorkflowFile


def list_workflows(catalog: Catalog) -> Workflows:
    """Every workflow that a project can use. One that does not load is listed with its problem."""

    def described(found: WorkflowFile) -> WorkflowInfo:
        try:
            return _describe(catalog, found)
        except HarnessError as error:
            return WorkflowInfo(
                name=found.name, scope=found.scope, path=str(found.path), problem=error.message
            )

    known = loader.available(catalog)
    active = catalog.config().workflow
    if active.strip().lower() in known:
        active = active.strip().lower()
    else:
        known[active] = WorkflowFile(active, "file", catalog.root / active)
    return Workflows(workflows=list(map(described, known.values())), active=active)


def show(catalog: Catalog, name: str | None) -> WorkflowInfo:
    """The named workflow, or else the project's own."""
    named_in = "The command" if name else str(catalog.root / FILE_NAME)
    return _describe(catalog, loader.find(name or catalog.config().workflow, catalog, named_in))


def _describe(catalog: Catalog, found: WorkflowFile) -> WorkflowInfo:
    config = catalog.config()
    workflow = loader.load(found.path, config.review)
    steps = {name: number for number, step in enumerate(workflow.steps, 1) for name in step}
    for name, phase in workflow.phases.items():
        if phase.agent:
            choosing.find_agent(catalog, config, phase.agent, f"The phase {name}")
    return WorkflowInfo(
        name=found.name,
        scope=found.scope,
        path=str(found.path),
        description=workflow.description,
        max_parallel=workflow.max_parallel,
        phases=[
            _phase(name, workflow.phases[name], steps.get(name))
            for name in dict.fromkeys([*workflow.route, *workflow.phases])
        ],
    )


def _phase(name: str, phase: Phase, step: int | None) -> WorkflowPhase:
    budgets = {
        "max_time_s": phase.max_time and seconds(phase.max_time),
        "max_cost_usd": phase.max_cost_usd,
        "max_tokens": phase.max_tokens,
    }
    return WorkflowPhase(
        name=name,
        kind=phase.kind,
        step=step,
        read_only=phase.read_only,
        needs=phase.needs,
        inputs=phase.inputs,
        outputs=phase.outputs,
        agent=phase.agent,
        model=phase.model,
        gates=list(phase.gates),
        repair=phase.repair,
        retries=phase.retries,
        budgets={key: float(value) for key, value in budgets.items() if value},
    )
