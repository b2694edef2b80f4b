import os

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import counted, duration, first_line, safe, styled, table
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
@invoked
def ls(invocation: Invocation) -> None:
    """List the built-in workflows, yours and the project's. * marks the one in use."""
    found = invocation.call(ListWorkflows(cwd=invocation.cwd))
    rows = [
        (
            safe(each.name) + " *" * (each.name == found.active),
            each.scope,
            styled(first_line(each.problem, 200), "red")
            if each.problem
            else first_line(each.description, 100),
        )
        for each in found.workflows
    ]
    invocation.print(found, lambda: table(("NAME", "FROM", "DESCRIPTION"), rows))


@workflow.command()
@click.argument("name", required=False)
@invoked
def show(invocation: Invocation, name: str | None) -> None:
    """Show a workflow's route. Read-only phases of one step run side by side."""
    found = _load(invocation, name)
    invocation.print(found, lambda: describe_workflow(found))


def describe_workflow(found: WorkflowInfo) -> str:
    rows = [
        (str(each.step or "-"), safe(each.name), _kind(each), safe(_details(each))) for each in found.phases
    ]
    heading = safe(f"{found.name}: {found.description}\n{found.path}")
    return f"{heading}\n\n{table(('STEP', 'PHASE', 'KIND', 'DETAILS'), rows)}"


@workflow.command()
@click.argument("name", required=False)
@invoked
def validate(invocation: Invocation, name: str | None) -> None:
    """Check a workflow, by name or file; by default the project's. A fault exits with 2."""
    found = _load(invocation, name)
    invocation.print(
        found, lambda: safe(f"{found.path} is valid, with {counted(len(found.phases), 'phase')}.")
    )


def _load(invocation: Invocation, name: str | None) -> WorkflowInfo:
    path = os.path.join(invocation.cwd, name or "")
    is_a_file = name and ("." in name or "/" in name) and os.path.isfile(path)
    return invocation.call(ShowWorkflow(cwd=invocation.cwd, name=path if is_a_file else name))


def _kind(phase: WorkflowPhase) -> str:
    return "agent (reads)" if phase.read_only else phase.kind


def _details(phase: WorkflowPhase) -> str:
    budgets = phase.budgets
    facts = [
        ("reads", ", ".join(phase.inputs) if phase.kind == "agent" else ""),
        ("makes", ", ".join(phase.outputs)),
        ("by", " ".join(filter(None, [phase.agent, phase.model]))),
        ("gate:", ", ".join(phase.gates)),
        ("repair:", phase.repair or ""),
        ("retries:", "" if phase.retries is None else str(phase.retries)),
        ("time:", duration(budgets["max_time_s"]) if "max_time_s" in budgets else ""),
        ("cost:", f"${budgets['max_cost_usd']:g}" if "max_cost_usd" in budgets else ""),
        ("tokens:", f"{budgets['max_tokens']:,.0f}" if "max_tokens" in budgets else ""),
    ]
    return "; ".join(f"{label} {value}" for label, value in facts if value)
