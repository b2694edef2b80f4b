import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe, styled
from harness_client.cli.run_text import run_argument
from harness_protocol.runs import ReadLogs


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Go on printing for as long as the run works.")
@invoked
def logs(invocation: Invocation, run: str | None, follow: bool) -> None:
    """Print the output of a run's agent, setup and checks.

    \b
    Examples:
      hctl logs -f
      hctl logs 3f2a | less
    """
    current, line_end = None, ""
    for piece in invocation.client.stream(ReadLogs(cwd=invocation.cwd, run=run, follow=follow)):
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
        click.echo("This run has no output yet.", err=True)
