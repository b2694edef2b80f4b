"""The `hctl policy` group of commands, which lists, tests, imports and removes the rules on what agents may do."""

from pathlib import Path
from typing import Literal

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_few, format_fields, format_table, one_line, styled, visible
from harness_client.hosts import permissions
from harness_protocol.policy import CheckOperation, ImportRules, ListRules, RemoveRules, Rule, Ruling

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


@click.group()
def policy() -> None:
    """See and change what agents may do without asking.

    Rules are written under [policy] in config.toml and harness.toml, made by `hctl approve --always`, or imported.

    \b
    Examples:
      hctl policy check "npm install && npm test"
      hctl policy import claude
    """


@policy.command()
@pass_invocation
def ls(invocation: Invocation) -> None:
    """List the rules that hold in this project."""
    found = invocation.call(ListRules(cwd=invocation.cwd))
    invocation.print(found, lambda: _describe_rules(found.rules) or "There are no rules; the mode decides.")


@policy.command()
@click.argument("subject")
@click.option(
    "--action",
    type=click.Choice(["shell", "read", "edit", "network", "tool"], case_sensitive=False),
    default="shell",
    help="What SUBJECT is: a command (the default), a path, a URL or a tool's name.",
)
@click.option("--agent", metavar="NAME", help="Use this agent's rules too, in place of the usual agent's.")
@click.option(
    "--mode", type=click.Choice(["safe", "yolo"], case_sensitive=False), help="In place of harness.toml's."
)
@click.option("--detach", is_flag=True, help="As for a run that nobody follows.")
@pass_invocation
def check(
    invocation: Invocation,
    subject: str,
    action: Literal["shell", "read", "edit", "network", "tool"],
    agent: str | None,
    mode: Literal["safe", "yolo"] | None,
    detach: bool,
) -> None:
    """Say whether a run would allow, ask about or deny something. Nothing is run."""
    ruling = invocation.call(
        CheckOperation(
            cwd=invocation.cwd,
            env=invocation.env,
            subject=subject,
            action=action,
            agent=agent,
            mode=mode,
            detach=detach,
        )
    )
    invocation.print(ruling, lambda: _describe_ruling(ruling))


@policy.command("import")
@click.argument("agent", type=click.Choice(list(permissions.READERS), case_sensitive=False))
@click.option("--dry-run", is_flag=True, help="Only show what would be imported.")
@pass_invocation
def import_rules(invocation: Invocation, agent: str, dry_run: bool) -> None:
    """Import the rules that you have given an agent, its denials included.

    They hold for every agent. Its own files are only read.
    """
    found = permissions.READERS[agent](invocation.env, Path(invocation.cwd))
    for line in found.skipped:
        click.echo(f"Skipped {one_line(line)}", err=True)
    added = invocation.call(ImportRules(cwd=invocation.cwd, rules=found.rules, dry_run=dry_run))
    if not added.rules:
        text = f"There are no new rules in {visible(', '.join(map(str, found.places)))}."
    elif dry_run:
        text = f"This would import:\n{_describe_rules(added.rules)}"
    else:
        text = f"Imported:\n{_describe_rules(added.rules)}"
    invocation.print(added, lambda: text)


@policy.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True, type=click.IntRange(1, 2**53))
@pass_invocation
def rm(invocation: Invocation, ids: tuple[int, ...]) -> None:
    """Remove rules that an approval or an import made."""
    removed = invocation.call(RemoveRules(ids=list(ids)))
    invocation.print(removed, lambda: f"Removed:\n{_describe_rules(removed.rules)}")


def _describe_rules(rules: list[Rule]) -> str:
    rows = []
    for rule in rules:
        applies_to = "all projects" if rule.everywhere else "this project"
        if rule.agent:
            applies_to += f", {one_line(rule.agent)}"
        effect = styled(rule.effect, _COLOURS.get(rule.effect))
        rows.append((str(rule.id or ""), effect, rule.source, applies_to, one_line(rule.rule)))
    return format_table(("ID", "EFFECT", "FROM", "FOR", "RULE"), rows, if_empty="")


def _describe_ruling(ruling: Ruling) -> str:
    return format_fields(
        [
            ("Effect", styled(ruling.effect, _COLOURS.get(ruling.effect), bold=True)),
            ("Decided by", visible(ruling.rule)),
            ("Rule to allow it", "\n".join(first_few(ruling.allowed_by))),
        ]
    )
