"""The commands of `hctl skill` that draft, list, approve, reject and roll back proposed changes."""

from typing import Literal

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import coloured_diff, first_line, format_fields, format_table, safe
from harness_client.cli.recall_text import confirm, yes_option
from harness_protocol import proposals as wire

_id_argument = click.argument("proposal_id", metavar="ID")


@click.command()
@click.argument("name", required=False)
@click.option("--workflow", metavar="NAME", help="Change this workflow, in place of a skill.")
@click.option("--agent", metavar="NAME", help="Who drafts it. By default, the project's agent.")
@click.option("--model", metavar="NAME", help="In place of that agent's own.")
@pass_invocation
def propose(
    invocation: Invocation, name: str | None, workflow: str | None, agent: str | None, model: str | None
) -> None:
    """Have an agent draft a change, from what went wrong in several runs.

    With no NAME, it is for the skill that those runs used most, or else their workflow. Nothing changes until it has
    passed an eval and you approve it.
    """
    proposal = invocation.call(
        wire.Propose(
            cwd=invocation.cwd, env=invocation.env, skill=name, workflow=workflow, agent=agent, model=model
        )
    )
    invocation.print(proposal, lambda: _describe(proposal))


@click.command()
@click.argument("proposal_id", metavar="[ID]", required=False)
@pass_invocation
def proposals(invocation: Invocation, proposal_id: str | None) -> None:
    """List the proposals, or show one with its diff and the runs behind it."""
    found = invocation.call(wire.ListProposals(cwd=invocation.cwd, id=proposal_id))
    if proposal_id:
        invocation.print(found.proposals[0], lambda: _describe(found.proposals[0]))
        return
    rows = [
        [
            proposal.id,
            proposal.state.replace("_", " "),
            proposal.verdict or "-",
            safe(f"{proposal.kind} {proposal.name}"),
            first_line(proposal.rationale, 60),
        ]
        for proposal in found.proposals
    ]
    header = ["ID", "STATE", "EVAL", "CHANGES", "WHY"]
    if_empty = "There are no proposals yet. Draft one: hctl skill propose"
    invocation.print(found, lambda: format_table(header, rows, if_empty=if_empty))


@click.command()
@_id_argument
@yes_option
@pass_invocation
def approve(invocation: Invocation, proposal_id: str, yes: bool) -> None:
    """Make a proposal active, once it has passed its eval."""
    [found] = invocation.call(wire.ListProposals(cwd=invocation.cwd, id=proposal_id)).proposals
    if invocation.can_ask and not yes and found.verdict == "passed" and found.state != "active":
        click.echo(f"{_describe(found)}\n")
        confirm(invocation, "Make it active?", yes=yes)
    _decide(invocation, found.id, "approve")


@click.command()
@_id_argument
@pass_invocation
def reject(invocation: Invocation, proposal_id: str) -> None:
    """Turn a proposal down."""
    _decide(invocation, proposal_id, "reject")


@click.command()
@_id_argument
@pass_invocation
def rollback(invocation: Invocation, proposal_id: str) -> None:
    """Restore what an approved proposal replaced."""
    _decide(invocation, proposal_id, "rollback")


def _decide(
    invocation: Invocation, proposal_id: str, action: Literal["approve", "reject", "rollback"]
) -> None:
    found = invocation.call(wire.DecideProposal(cwd=invocation.cwd, id=proposal_id, action=action))
    text = {
        "approve": f"Wrote {found.path}. New runs use it; `hctl skill rollback {found.id}` undoes that.",
        "reject": f"Proposal {found.id} is rejected.",
        "rollback": f"The {found.kind} {found.name} is as it was before proposal {found.id}.",
    }[action]
    if found.kind == "skill" and action != "reject":
        text += " `hctl skill sync` passes it on to your hosts."
    invocation.print(found, lambda: safe(text))


def _describe(found: wire.Proposal) -> str:
    lessons = (
        f"{first_line(lesson.summary, 100)}: runs {', '.join(lesson.runs)}" for lesson in found.lessons
    )
    steps = {
        None: f"Try it against the active version: hctl eval --proposal {found.id}",
        "running": f"Follow its eval: hctl eval wait {found.eval}",
        "passed": f"Make it active: hctl skill approve {found.id}",
        "failed": f"See why in `hctl eval show {found.eval}`, or: hctl skill reject {found.id}",
    }
    facts = [
        ("Proposal", f"{found.id}, {found.state.replace('_', ' ')}"),
        ("Changes", safe(f"the {found.kind} {found.name}, at {found.path}")),
        ("From", "\n".join(lessons)),
        ("Why", safe(f"{found.rationale}\n(drafted by the agent {found.agent})")),
        ("Eval", found.eval and f"{found.eval}, {found.verdict}"),
        ("Next", steps.get(found.verdict) if found.state == "proposed" else None),
    ]
    return f"{format_fields(facts)}\n\n{coloured_diff(found.diff.rstrip())}"


COMMANDS = (propose, proposals, approve, reject, rollback)
