import click

from harness_client.cli import run_text
from harness_client.cli.follow import follow_to_the_end
from harness_client.cli.invocation import Invocation, invoked
from harness_protocol.projects import Verification, VerifyProject
from harness_protocol.runs import ShowRun, VerifyRun


@click.command()
@run_text.run_argument
@click.option(
    "--check", "checks", metavar="CMD", multiple=True, help="Without RUN: use this check. Repeatable."
)
@invoked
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
    # The run waits for a person then, but what this command found is a failure.
    return 1 if status == 3 and invocation.call(ShowRun(run=before.id)).state == "PAUSED" else status


def _describe(result: Verification) -> str:
    heading = f"Checks on tree {result.tree[:12]} ({run_text.source_of_checks(result.checks_from)}):"
    lines = "\n".join(f"  {run_text.describe_evidence(evidence)}" for evidence in result.evidence)
    return "\n\n".join([f"{heading}\n{lines}", *run_text.excerpts(result.evidence)])
