"""The `hctl update` command, which brings a run's target into its work."""

import click

from harness_client.cli.follow import follow_to_the_end, print_without_following, set_detached
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import detach_option, timeout_option
from harness_client.cli.run_argument import runs_argument
from harness_client.cli.several_runs import change_each, only
from harness_protocol.merging import UpdateRun
from harness_protocol.runs import Run, ShowRun


@click.command()
@runs_argument
@detach_option
@timeout_option
@pass_invocation
def update(invocation: Invocation, runs: tuple[str, ...], detach: bool, timeout: float | None) -> int:
    """Bring a run up to date with its target, and prove it again.

    The daemon merges the target into the run's branch. The agent resolves any conflict, and repairs
    whatever fails only in the combination. That spends none of the run's attempts.

    \b
    Examples:
      hctl update 3f2a
      hctl update 3f2a 9c41 --detach
    """

    def update_run(run: str | None) -> Run:
        updated = invocation.call(UpdateRun(cwd=invocation.cwd, env=invocation.env, run=run))
        set_detached(invocation, updated.id, detach=detach)
        return updated

    if len(runs) > 1:
        return change_each(
            invocation, runs, lambda run: update_run(run.id), follows=not detach, timeout_s=timeout
        )
    cursor = invocation.call(ShowRun(cwd=invocation.cwd, run=only(runs))).cursor
    updated = update_run(only(runs))
    if detach:
        return print_without_following(invocation, updated)
    return follow_to_the_end(invocation, updated, min(cursor, updated.cursor), timeout)
