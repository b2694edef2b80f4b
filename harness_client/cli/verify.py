"""The `hctl verify` command, which checks a run again, or runs the checks in the user's own work tree."""

import click

from harness_client.cli import run_text
from harness_client.cli.follow import follow_to_the_end, print_without_following, set_detached
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import detach_option, timeout_option
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.several_runs import change_each
from harness_protocol.projects import Verification, VerifyProject
from harness_protocol.runs import Run, RunState, ShowRun, VerifyRun


@click.command()
@runs_argument
@click.option(
    "--check", "checks", metavar="CMD", multiple=True, help="Without RUN: use this check. Repeatable."
)
@detach_option
@timeout_option
@pass_invocation
def verify(
    invocation: Invocation,
    runs: tuple[str, ...],
    checks: tuple[str, ...],
    detach: bool,
    timeout: float | None,
) -> int:
    """Check a run's present tree again, or else your own work tree.

    With RUN, edits in its worktree are committed and checked in a clean checkout. If they fail, the run
    pauses, and no agent is started. Without RUN, the checks run in place, on your files as they are;
    in a run's worktree, they are that run's checks.

    \b
    Examples:
      hctl verify 3f2a
      hctl verify --check "make lint"
    """
    if not runs:
        if detach:
            raise click.UsageError(
                "--detach needs a RUN: the checks of your own work tree are always followed."
            )
        request = VerifyProject(
            cwd=invocation.cwd, env=invocation.env, checks=list(checks), timeout_s=timeout
        )
        result = invocation.call(request)
        invocation.print(result, lambda: _describe(result))
        return 0 if result.passed else 1
    if checks:
        raise click.UsageError("--check cannot be used with RUN, whose checks are frozen.")
    verified: list[str] = []

    def verify_run(run: Run) -> Run:
        started = invocation.call(VerifyRun(run=run.id, env=invocation.env))
        verified.append(run.id)
        if detach:
            set_detached(invocation, run.id, detach=True)
        return started

    if len(runs) > 1:
        status = change_each(invocation, runs, verify_run, follows=not detach, timeout_s=timeout)
    else:
        before = invocation.call(ShowRun(run=runs[0]))
        started = verify_run(before)
        if detach:
            return print_without_following(invocation, started)
        status = follow_to_the_end(invocation, started, before.cursor, timeout)
    # Failed checks pause a run, so it waits for a person. But this command's result is a failure.
    states = (invocation.call(ShowRun(run=run_id)).state for run_id in verified)
    if status == run_text.EXIT_STATUSES["waiting"] and RunState.PAUSED in states:
        return 1
    return status


def _describe(result: Verification) -> str:
    heading = f"Checks on tree {result.tree[:12]} ({run_text.describe_checks_source(result.checks_from)}):"
    lines = "\n".join(f"  {run_text.describe_evidence(evidence)}" for evidence in result.evidence)
    return "\n\n".join([f"{heading}\n{lines}", *run_text.quote_excerpts(result.evidence)])
