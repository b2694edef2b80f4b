import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import some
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
@invoked
def trust(invocation: Invocation, digest: str | None, revoke: bool) -> int:
    """Let your own agent have this project's checks run.

    It shows the commands, and asks. If they change, they must be trusted again. Without a terminal,
    it only shows them, and exits with 3 unless they are trusted.

    \b
    Examples:
      hctl trust
    """
    cwd, env = invocation.cwd, invocation.env
    now = invocation.call(TrustChecks(cwd=cwd, env=env, digest=digest, revoke=revoke))
    if not revoke:
        click.echo("\n".join(f"  {line}" for line in some(now.terms, len(now.terms))), err=invocation.as_json)
    if not (now.is_trusted or revoke) and invocation.can_ask:
        if not click.confirm("May an agent have these run, on code that it wrote?"):
            raise HarnessError(ErrorCode.CANCELLED, "They are not trusted.", "Change them in harness.toml.")
        now = invocation.call(TrustChecks(cwd=cwd, env=env, digest=now.digest))
    untrusted = (
        "No checks are trusted here."
        if revoke
        else f"Not trusted. To trust them: hctl trust --hash {now.digest}"
    )
    invocation.print(now, lambda: "These checks are trusted." if now.is_trusted else untrusted)
    return 0 if now.is_trusted or revoke else 3
