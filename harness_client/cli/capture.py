import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import fields, safe
from harness_protocol.conversations import Capture, GetCapture, SetCapture


@click.command()
@click.argument("switch", required=False, type=click.Choice(["on", "off"], case_sensitive=False))
@click.option(
    "--default", "by_default", is_flag=True, help="For every project that has no choice of its own."
)
@invoked
def capture(invocation: Invocation, switch: str | None, by_default: bool) -> None:
    """Turn your agents' hooks on or off for this project.

    Where they are off, nothing is captured, imported or injected. What is stored already stays.

    \b
    Examples:
      hctl capture
      hctl capture off
      hctl capture off --default && hctl capture on
    """
    cwd = invocation.cwd
    now = invocation.call(
        SetCapture(cwd=cwd, on=switch == "on", by_default=by_default) if switch else GetCapture(cwd=cwd)
    )
    invocation.print(now, lambda: _describe(now))


def _describe(now: Capture) -> str:
    words = {True: "on", False: "off"}
    chosen = [(label, safe("\n".join(paths))) for label, paths in (("On in", now.on), ("Off in", now.off))]
    return fields([("This project", words[now.is_on]), ("By default", words[now.by_default]), *chosen])
