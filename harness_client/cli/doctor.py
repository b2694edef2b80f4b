"""The `hctl doctor` command, which prints the findings of `harness_client.diagnosis`."""

import click

from harness_client import diagnosis
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe, styled

_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@click.command()
@pass_invocation
def doctor(invocation: Invocation) -> int:
    """Check the daemon, the agents, their hooks and MCP.

    It changes nothing, and does not start the daemon. The exit status is 1 if it finds a fault.

    \b
    Examples:
      hctl doctor
    """
    findings = []
    for finding in diagnosis.examine(invocation.env, invocation.cwd):
        findings.append(finding)
        if not invocation.as_json:
            status = styled(f"{finding.status:<6}", _COLOURS[finding.status])
            click.echo(f"{status}{finding.check:<18}{safe(finding.detail)}")
            if finding.fix:
                click.echo(f"{'':<24}{styled(safe(finding.fix), 'cyan')}")
    faults = sum(finding.status == "fault" for finding in findings)
    invocation.print({"ok": not faults, "checks": findings}, lambda: f"\nFaults: {faults or 'none'}.")
    return int(bool(faults))
