"""The `hctl capture` command, which turns the agents' hooks on or off for a project."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_fields, safe
from harness_protocol.conversations import Capture, GetCapture, SetCapture


@click.command()
@click.argument("switch", required=False, type=click.Choice(["on", "off"], case_sensitive=False))
@click.option(
    "--default", "by_default", is_flag=True, help="For every project that has no choice of its own."
)
@pass_invocation
def capture(invocation: Invocation, switch: str | None, by_default: bool) -> None:
    """Turn your agents' hooks on or off for this project.

    Where they are off, nothing is captured, imported or injected. What is stored already stays.

    \b
    Examples:
      hctl capture
      hctl capture off
      hctl capture off --default && hctl capture on
    """
    if switch:
        state = invocation.call(SetCapture(cwd=invocation.cwd, on=switch == "on", by_default=by_default))
    else:
        state = invocation.call(GetCapture(cwd=invocation.cwd))
    invocation.print(state, lambda: _describe(state))


def _describe(state: Capture) -> str:
    words = {True: "on", False: "off"}
    chosen = [
        (label, safe("\n".join(paths))) for label, paths in (("On in", state.on), ("Off in", state.off))
    ]
    return format_fields(
        [("This project", words[state.is_on]), ("By default", words[state.by_default]), *chosen]
    )
