import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe, styled
from harness_protocol.projects import InitProject


@click.command()
@click.option("--agent-command", metavar="CMD", help="Use this shell command as the agent, not Claude Code.")
@click.option(
    "--check",
    "checks",
    metavar="CMD",
    multiple=True,
    help="Use this check, not what is detected. Repeatable.",
)
@click.option("--force", is_flag=True, help="Replace an existing harness.toml, and keep it as a backup.")
@invoked
def init(invocation: Invocation, agent_command: str | None, checks: tuple[str, ...], force: bool) -> None:
    """Detect this project's checks, and write harness.toml.

    It knows Python, Node, Go, Rust and Makefile projects.

    \b
    Examples:
      hctl init
      hctl init --check "./run-tests.sh"
    """
    result = invocation.call(
        InitProject(
            cwd=invocation.cwd,
            env=invocation.env,
            agent_command=agent_command,
            checks=list(checks),
            force=force,
        )
    )

    def as_text() -> str:
        settings = [line for line in safe(result.text).splitlines() if line and not line.startswith("#")]
        closing = f'{styled("Next:", "cyan")} hctl run "TASK"'
        return "\n".join([f"Wrote {safe(result.path)}:", *(f"  {line}" for line in settings), "", closing])

    invocation.print(result, as_text)
