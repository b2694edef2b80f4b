"""The `hctl logs` command, which prints the output of a run's agent, setup and checks."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe, styled
from harness_client.cli.run_argument import run_argument
from harness_protocol.runs import ReadLogs


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Go on printing for as long as the run works.")
@click.option("--prompts", is_flag=True, help="Print what the agent was sent in each turn, instead.")
@click.option(
    "--hidden", is_flag=True, help="Add the output of hidden checks. It is for people, and not for agents."
)
@pass_invocation
def logs(invocation: Invocation, run: str | None, follow: bool, prompts: bool, hidden: bool) -> None:
    """Print the output of a run's agent, setup and checks.

    \b
    Examples:
      hctl logs -f
      hctl logs 3f2a --prompts | less
    """
    current = None
    # What is needed to end the last line printed, before a heading or the shell's prompt.
    line_end = ""
    for piece in invocation.client.stream(
        ReadLogs(cwd=invocation.cwd, run=run, follow=follow, prompts=prompts, hidden=hidden)
    ):
        if invocation.as_json:
            invocation.print(piece, str)
            continue
        if piece.log != current:
            current = piece.log
            click.echo(line_end + styled(f"==> {current} <==", bold=True))
        click.echo(safe(piece.text), nl=False)
        line_end = "" if piece.text.endswith("\n") else "\n"
    if line_end:
        click.echo()
    if current is None and not invocation.as_json:
        click.echo(f"This run has no {'prompts' if prompts else 'output'} yet.", err=True)
