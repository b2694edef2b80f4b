"""The `hctl verify` command, which checks a run again, or runs the checks in the user's own work tree."""

import click

from harness_client.cli import run_text
from harness_client.cli.follow import follow_to_the_end
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_protocol.projects import Verification, VerifyProject
from harness_protocol.runs import ShowRun, VerifyRun


@click.command()
@run_argument
@click.option(
    "--check", "checks", metavar="CMD", multiple=True, help="Without RUN: use this check. Repeatable."
)
@pass_invocation
def verify(invocation: Invocation, run: str | None, checks: tuple[str, ...]) -> int:
    """Check a run's present tree again, or else your own work tree.

    With RUN, edits in its worktree are committed and checked in a clean checkout. If they fail, the run
    pauses, and no agent is started. Without RUN, the checks run in place, on your files as they are;
    in a run's worktree, they are that run's checks.

    \b
    Examples:
      hctl verify 3f2a
      hctl verify --check "make lint"
    """
    if run is None:
        result = invocation.call(VerifyProject(cwd=invocation.cwd, env=invocation.env, checks=list(checks)))
        invocation.print(result, lambda: _describe(result))
        return 0 if result.passed else 1
    if checks:
        raise click.UsageError("--check cannot be used with RUN, whose checks are frozen.")
    before = invocation.call(ShowRun(run=run))
    started = invocation.call(VerifyRun(run=before.id, env=invocation.env))
    status = follow_to_the_end(invocation, started, before.cursor)
    # Failed checks pause the run, so it waits for a person. But this command's result is a failure.
    if (
        status == run_text.EXIT_STATUSES["waiting"]
        and invocation.call(ShowRun(run=before.id)).state == "PAUSED"
    ):
        return 1
    return status


def _describe(result: Verification) -> str:
    heading = f"Checks on tree {result.tree[:12]} ({run_text.describe_checks_source(result.checks_from)}):"
    lines = "\n".join(f"  {run_text.describe_evidence(evidence)}" for evidence in result.evidence)
    return "\n\n".join([f"{heading}\n{lines}", *run_text.quote_excerpts(result.evidence)])
