"""The `hctl trust` command, which lets the user's own agent have a project's checks run."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import one_line
from harness_protocol.attached import TrustChecks
from harness_protocol.errors import ErrorCode, HarnessError


@click.command()
@click.option(
    "--hash",
    "digest",
    metavar="HASH",
    help="Trust the checks that you have read. Required without a terminal.",
)
@click.option("--revoke", is_flag=True, help="Trust none of this project's checks any longer.")
@pass_invocation
def trust(invocation: Invocation, digest: str | None, revoke: bool) -> int:
    """Let your own agent have this project's checks run.

    It shows the commands, and asks. If they change, they must be trusted again. Without a terminal,
    it only shows them, and exits with 3 unless they are trusted.

    \b
    Examples:
      hctl trust
    """
    request = TrustChecks(cwd=invocation.cwd, env=invocation.env, digest=digest, revoke=revoke)
    result = invocation.call(request)
    if not revoke:
        click.echo("\n".join(f"  {one_line(line)}" for line in result.terms), err=invocation.as_json)
    if not (result.is_trusted or revoke) and invocation.can_ask:
        if not click.confirm("May an agent have these run, on code that it wrote?"):
            raise HarnessError(ErrorCode.CANCELLED, "They are not trusted.", "Change them in harness.toml.")
        result = invocation.call(TrustChecks(cwd=invocation.cwd, env=invocation.env, digest=result.digest))
    if result.is_trusted:
        invocation.print(result, lambda: "These checks are trusted.")
        return 0
    if revoke:
        invocation.print(result, lambda: "No checks are trusted here.")
        return 0
    invocation.print(result, lambda: f"Not trusted. To trust them: hctl trust --hash {result.digest}")
    return 3
