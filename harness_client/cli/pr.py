"""The `hctl pr` command, which shows the draft of a run's pull request, and publishes it once the user agrees."""

import shlex

import click
from msgspec import structs

from harness_client.cli.follow import follow_to_the_end
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import next_step
from harness_client.cli.workflow_text import describe_proposal
from harness_protocol.delivery import ProposePullRequest
from harness_protocol.errors import ErrorCode, HarnessError


@click.command()
@run_argument
@click.option("--branch", metavar="NAME", help="The branch on the remote. By default it is harness/RUN.")
@click.option(
    "--hash",
    "digest",
    metavar="HASH",
    help="Publish the draft that you have read. Required without a terminal.",
)
@pass_invocation
def pr(invocation: Invocation, run: str | None, branch: str | None, digest: str | None) -> int:
    """Publish a proved run as a pull request on GitHub.

    It audits the run and shows the draft, and nothing leaves this machine until you say so. The pull request is then
    followed: failed checks and review comments go to repair, and its merge is noticed. Without a terminal or --hash,
    it only shows the draft, and exits with 3.

    \b
    Examples:
      hctl pr
      hctl pr 3f2a --branch fix/pagination --hash 9c41d07be2a5
    """
    request = ProposePullRequest(
        cwd=invocation.cwd, env=invocation.env, run=run, branch=branch, digest=digest
    )
    proposal = invocation.call(request)
    if digest is None:
        if not proposal.is_authorized and not invocation.can_ask:
            words = ["hctl", "pr", proposal.run.id]
            if branch:
                words += ["--branch", branch]
            words += ["--hash", proposal.digest[:12]]
            hint = next_step(f"Nothing is published yet. To publish this: {shlex.join(words)}")
            invocation.print(proposal, lambda: f"{describe_proposal(proposal)}\n\n{hint}")
            return 3
        if not proposal.is_authorized and not click.confirm(f"{describe_proposal(proposal)}\n\nPublish it?"):
            fix = "To reword it, see `hctl spec save --help`: the artifact is `intent`."
            raise HarnessError(ErrorCode.CANCELLED, "Nothing was published.", fix)
        proposal = invocation.call(structs.replace(request, run=proposal.run.id, digest=proposal.digest))
    return follow_to_the_end(invocation, proposal.run, proposal.run.cursor)
