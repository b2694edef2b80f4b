"""The `hctl memory capsules` and `distill` commands."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line, format_fields, format_table, safe
from harness_protocol.capsules import Capsule, DistillCapsule, ListCapsules

_LABELS = {
    "objective": "Objective",
    "constraint": "Constraints",
    "decision": "Decisions",
    "open": "Open work",
    "progress": "Progress",
}


@click.command()
@click.argument("thread", required=False)
@click.option("--history", is_flag=True, help="With THREAD, show the earlier versions too.")
@click.option("--limit", "-n", type=click.IntRange(1, 100), default=10, help="Show at most this many.")
@pass_invocation
def capsules(invocation: Invocation, thread: str | None, history: bool, limit: int) -> None:
    """List what the latest conversations hand on, or show the capsule of one."""
    if thread and not history:
        limit = 1
    found = invocation.call(ListCapsules(cwd=invocation.cwd, thread=thread, limit=limit))
    if thread:
        invocation.print(found, lambda: "\n\n".join(map(_describe, found.capsules)))
        return
    heading = ("THREAD", "BRANCH", "VERSION", "OPEN", "OBJECTIVE")
    rows = list(map(_make_row, found.capsules))
    invocation.print(
        found, lambda: format_table(heading, rows) if rows else "No conversation has been captured here."
    )


@click.command()
@click.argument("thread", required=False)
@click.option("--agent", metavar="NAME", help="The agent to ask, in place of the project's.")
@click.option("--model", metavar="NAME", help="The model that it uses.")
@pass_invocation
def distill(invocation: Invocation, thread: str | None, agent: str | None, model: str | None) -> None:
    """Have your agent improve a conversation's capsule. That costs one turn.

    Without THREAD, it is the conversation that would be handed on here. The messages are not changed.
    """
    capsule = invocation.call(
        DistillCapsule(cwd=invocation.cwd, env=invocation.env, thread=thread, agent=agent, model=model)
    )
    invocation.print(capsule, lambda: _describe(capsule))


def _describe_version(capsule: Capsule) -> str:
    words = [str(capsule.version) if capsule.version else "not stored"]
    if capsule.distilled_by:
        words.append(f"distilled by {safe(capsule.distilled_by)}")
    if capsule.stale:
        words.append("stale")
    return ", ".join(words)


def _make_row(capsule: Capsule) -> list[str]:
    objective = next((item.text for item in capsule.items if item.kind == "objective"), "")
    open_items = sum(item.kind == "open" for item in capsule.items)
    return [
        safe(capsule.thread),
        safe(capsule.branch),
        _describe_version(capsule),
        str(open_items),
        first_line(objective, 60),
    ]


def _describe(capsule: Capsule) -> str:
    facts = [
        ("Capsule", safe(capsule.thread)),
        ("Branch", safe(capsule.branch)),
        ("Version", f"{_describe_version(capsule)}; covers messages 1 to {capsule.through_seq}"),
        ("Not distilled", safe(capsule.problem or "")),
    ]
    for kind, label in _LABELS.items():
        lines = [f"#{item.seq} {' '.join(item.text.split())}" for item in capsule.items if item.kind == kind]
        facts.append((label, safe("\n".join(lines))))
    return format_fields(facts)
