"""The `hctl workflow` group of commands, which lists, shows and validates workflows."""

import os

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import (
    first_line,
    format_duration,
    format_table,
    join_nonempty,
    pluralize,
    safe,
    styled,
)
from harness_protocol.specs import ListWorkflows, ShowWorkflow, WorkflowInfo, WorkflowPhase


@click.group()
def workflow() -> None:
    """List, read and validate the routes that a run can take.

    \b
    Examples:
      hctl workflow ls
      hctl workflow show deliver
      hctl workflow validate my-flow.toml
    """


@workflow.command()
@pass_invocation
def ls(invocation: Invocation) -> None:
    """List the built-in workflows, yours and the project's. * marks the one in use."""
    found = invocation.call(ListWorkflows(cwd=invocation.cwd))
    rows = []
    for info in found.workflows:
        name = safe(info.name)
        if info.name == found.active:
            name += " *"
        description = first_line(info.description, 100)
        if info.problem:
            description = styled(first_line(info.problem, 200), "red")
        rows.append((name, info.scope, description))
    invocation.print(found, lambda: format_table(("NAME", "FROM", "DESCRIPTION"), rows))


@workflow.command()
@click.argument("name", required=False)
@pass_invocation
def show(invocation: Invocation, name: str | None) -> None:
    """Show a workflow's route. Read-only phases of one step run side by side."""
    found = _load_workflow(invocation, name)
    invocation.print(found, lambda: describe_workflow(found))


def describe_workflow(found: WorkflowInfo) -> str:
    """Format a workflow's phases as a table."""
    rows = [
        (str(phase.step or "-"), safe(phase.name), _describe_kind(phase), safe(_describe_details(phase)))
        for phase in found.phases
    ]
    heading = safe(f"{found.name}: {found.description}\n{found.path}")
    return f"{heading}\n\n{format_table(('STEP', 'PHASE', 'KIND', 'DETAILS'), rows)}"


@workflow.command()
@click.argument("name", required=False)
@pass_invocation
def validate(invocation: Invocation, name: str | None) -> None:
    """Check a workflow, by name or file; by default the project's. A fault exits with 2."""
    found = _load_workflow(invocation, name)
    invocation.print(
        found, lambda: safe(f"{found.path} is valid, with {pluralize(len(found.phases), 'phase')}.")
    )


def _load_workflow(invocation: Invocation, name: str | None) -> WorkflowInfo:
    """Load a workflow by its name or, if that names a file, by its path."""
    if name and ("." in name or "/" in name):
        path = os.path.join(invocation.cwd, name)
        if os.path.isfile(path):
            name = path
    return invocation.call(ShowWorkflow(cwd=invocation.cwd, name=name))


def _describe_kind(phase: WorkflowPhase) -> str:
    return "agent (reads)" if phase.read_only else phase.kind


def _describe_details(phase: WorkflowPhase) -> str:
    facts = []
    if phase.kind == "agent":
        facts.append(("reads", ", ".join(phase.inputs)))
    facts += [
        ("makes", ", ".join(phase.outputs)),
        ("by", join_nonempty(" ", [phase.agent, phase.model])),
        ("gate:", ", ".join(phase.gates)),
        ("repair:", phase.repair or ""),
    ]
    if phase.retries is not None:
        facts.append(("retries:", str(phase.retries)))
    if "max_time_s" in phase.budgets:
        facts.append(("time:", format_duration(phase.budgets["max_time_s"])))
    if "max_cost_usd" in phase.budgets:
        facts.append(("cost:", f"${phase.budgets['max_cost_usd']:g}"))
    if "max_tokens" in phase.budgets:
        facts.append(("tokens:", f"{phase.budgets['max_tokens']:,.0f}"))
    return "; ".join(f"{label} {value}" for label, value in facts if value)
