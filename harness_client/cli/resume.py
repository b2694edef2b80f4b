"""The `hctl resume` command, which continues a paused or blocked run."""

import click

from harness_client.cli.follow import print_without_following
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import print_run
from harness_protocol.runs import ResumeRun


@click.command()
@run_argument
@click.option("--reload", is_flag=True, help="Take harness.toml as it is now. Earlier evidence goes stale.")
@pass_invocation
def resume(invocation: Invocation, run: str | None, reload: bool) -> None:
    """Continue a paused or blocked run, with your present environment.

    Your edits to its work are committed and checked first. It returns at once; `hctl wait` follows the run.

    \b
    Examples:
      hctl resume && hctl wait
      hctl resume 3f2a --reload
    """
    resumed = invocation.call(ResumeRun(cwd=invocation.cwd, env=invocation.env, run=run, reload=reload))
    if resumed.outcome == "working":
        print_without_following(invocation, resumed)
    else:
        print_run(invocation, resumed)
