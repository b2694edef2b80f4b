"""`--gate plan`: has a person approve the plan before any code is written. Pure."""

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.workflow.definition import Phase, Workflow

_PROMPT = (
    "Read the code that the task touches, and write a short plan for a person to approve: what will change and in "
    "which files, how it will be tested, and any choice that they might want made another way."
)


def with_plan_gate(workflow: Workflow) -> Workflow:
    """The workflow with a gate on its last phase of planning. One that does not plan gets a phase for that."""
    if not workflow.workers:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "No agent writes code in this workflow.", "Leave out --gate plan."
        )
    phases = dict(workflow.phases)
    before_the_code = workflow.route[: workflow.route.index(workflow.workers[0])]
    planning = [name for name in before_the_code if phases[name].read_only or phases[name].traits.has_lenses]
    if planning:
        last = phases[planning[-1]]
        if "approval" not in last.gates:
            phases[planning[-1]] = structs.replace(last, gates=[*last.gates, "approval"])
        return structs.replace(workflow, phases=phases)

    taken = {*phases, *(output for phase in phases.values() for output in phase.outputs)}
    plan = "plan"
    while plan in taken:
        plan += "-first"
    for name, phase in workflow.phases.items():
        if phase.traits.changes_work:
            needs = phase.needs if name in workflow.repairs else [*phase.needs, plan]
            phases[name] = structs.replace(phase, needs=needs, inputs=[*phase.inputs, plan])
    added = Phase(kind="agent", read_only=True, outputs=[plan], retries=1, gates=["approval"], prompt=_PROMPT)
    return structs.replace(workflow, phases={plan: added, **phases})
