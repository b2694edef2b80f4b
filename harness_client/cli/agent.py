"""The `hctl agent` group of commands, which lists, adds, chooses and syncs the definitions of agents."""

import click

from harness_client.cli import definitions
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe, styled
from harness_protocol.conversations import HOSTS, Host
from harness_protocol.registry import Render, Resolve


@click.group()
def agent() -> None:
    """Define an agent once, for runs and for every host.

    A definition is a Markdown file with frontmatter: yours, or a project's in .harness/agents.

    \b
    Examples:
      hctl agent add migrator --description "Writes database migrations"
      hctl agent resolve --task "debug the failing export"
      hctl agent sync
    """


@agent.command()
@pass_invocation
def ls(invocation: Invocation) -> None:
    """List the definitions that apply here."""
    definitions.ls(invocation, "agent")


@agent.command()
@click.argument("what", metavar="NAME|FILE")
@definitions.add_options
@pass_invocation
def add(invocation: Invocation, what: str, project: bool, description: str | None, replace: bool) -> None:
    """Create a definition, or copy one in from a file."""
    definitions.add(invocation, "agent", what, project=project, description=description, replace=replace)


@agent.command()
@pass_invocation
def validate(invocation: Invocation) -> int:
    """Check every definition. The exit status is 2 if one is invalid."""
    return definitions.validate(invocation, "agent")


@agent.command()
@click.argument("name", required=False)
@click.option("--task", metavar="TEXT", help="Find the definition that fits this best.")
@click.option(
    "--phase",
    metavar="NAME",
    help="Only agents for this phase. Alone, it shows who takes that phase in a run.",
)
@pass_invocation
def resolve(invocation: Invocation, name: str | None, task: str | None, phase: str | None) -> None:
    """Choose an agent, and explain the choice."""
    found = invocation.call(Resolve(cwd=invocation.cwd, name=name, task=task, phase=phase))
    invocation.print(found, lambda: definitions.describe(found))


@agent.command()
@click.argument("name")
@click.option(
    "--host", type=click.Choice(HOSTS, case_sensitive=False), required=True, help="Whose format to use."
)
@pass_invocation
def render(invocation: Invocation, name: str, host: Host) -> None:
    """Print a definition in a host's format, and warn of what that cannot express."""
    rendering = invocation.call(Render(cwd=invocation.cwd, env=invocation.env, name=name, host=host))
    invocation.print(rendering, lambda: safe(rendering.text).removesuffix("\n"))
    for warning in rendering.warnings:
        click.echo(styled(safe(warning), "yellow"), err=True)


@agent.command()
@definitions.sync_options
@pass_invocation
def sync(invocation: Invocation, hosts: tuple[Host, ...], dry_run: bool) -> None:
    """Put all agents and skills where the hosts load them. Your own and edited files are kept."""
    definitions.sync(invocation, hosts, dry_run=dry_run)
