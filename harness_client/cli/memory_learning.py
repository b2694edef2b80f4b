"""`hctl memory rules`, `conflicts` and `settle`: what has been learned, and what contradicts what."""

from collections.abc import Sequence

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line, safe, styled
from harness_protocol import learning as wire


@click.command()
@pass_invocation
def rules(invocation: Invocation) -> None:
    """List the rules that were learned from your words, each with its evidence.

    A standing instruction makes one, as does a repeated correction. `hctl memory forget ID` drops one.
    """
    found = invocation.call(wire.ListLearnedRules(cwd=invocation.cwd))
    empty = 'No rules have been learned yet. Tell an agent: "from now on, ..."'
    invocation.print(found, lambda: "\n\n".join(map(_describe_rule, found.rules)) or empty)


def _describe_rule(rule: wire.LearnedRule) -> str:
    lines = [f"{rule.id}  {styled(safe(rule.text), bold=True)}"]
    if rule.state == "faded":
        lines.append(styled(safe(f"  It has faded: you said otherwise in {rule.cause}."), "yellow"))
    elif rule.state == "overruled":
        lines.append(styled(f"  It is overruled by the protected memory {rule.cause}.", "yellow"))
    for found in rule.evidence:
        lines.append(f"  {found.at[:10]}  {first_line(found.text, 70)}  {safe(found.thread)}#{found.seq}")
    return "\n".join(lines)


@click.command()
@pass_invocation
def conflicts(invocation: Invocation) -> None:
    """List the memories that a later memory, or something that you said later, contradicts."""
    found = invocation.call(wire.ListConflicts(cwd=invocation.cwd))
    invocation.print(found, lambda: describe_conflicts(found.conflicts) or "No memory is contradicted.")


def describe_conflicts(found: Sequence[wire.Conflict]) -> str:
    parts = [
        "\n".join(
            f"{label} {side.at[:10]}  {safe(side.id)}  {first_line(side.text, 100)}"
            for label, side in (("Earlier", conflict.earlier), ("Later  ", conflict.later))
        )
        for conflict in found
    ]
    if parts:
        parts.append("Say which holds, or name both: hctl memory settle ID")
    return "\n\n".join(parts)


@click.command()
@click.argument("keep", metavar="ID...", nargs=-1, required=True)
@pass_invocation
def settle(invocation: Invocation, keep: tuple[str, ...]) -> None:
    """Settle conflicts, by naming the memories or messages that hold.

    A memory that conflicts with them expires, and `memory edit ID --expires never` brings it back.
    """
    result = invocation.call(wire.SettleConflicts(cwd=invocation.cwd, keep=list(keep)))
    text = "Settled."
    if result.expired:
        text += f" No longer used: {', '.join(result.expired)}."
    invocation.print(result, lambda: text)
