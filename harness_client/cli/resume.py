"""The `hctl resume` command, which continues a paused or blocked run."""

import click

from harness_client.cli.follow import follow_from_here, print_without_following
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import follow_option
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.run_text import print_run
from harness_client.cli.several_runs import change_each, only
from harness_protocol.runs import ResumeRun, Run


@click.command()
@runs_argument
@click.option("--reload", is_flag=True, help="Take harness.toml as it is now. Earlier evidence goes stale.")
@follow_option
@pass_invocation
def resume(invocation: Invocation, runs: tuple[str, ...], reload: bool, follow: bool) -> int:
    """Continue a paused or blocked run, with your present environment.

    Your edits to its work are committed and checked first. Without --follow, it returns at once.

    \b
    Examples:
      hctl resume --follow
      hctl resume 3f2a --reload
    """

    def resume_run(run: str | None) -> Run:
        return invocation.call(ResumeRun(cwd=invocation.cwd, env=invocation.env, run=run, reload=reload))

    if len(runs) > 1:
        return change_each(invocation, runs, lambda run: resume_run(run.id), follows=follow)
    resumed = resume_run(only(runs))
    if follow:
        return follow_from_here(invocation, resumed)
    if resumed.outcome == "working":
        return print_without_following(invocation, resumed)
    print_run(invocation, resumed)
    return 0
