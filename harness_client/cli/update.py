"""The `hctl update` command, which brings a run's target into its work."""

import click

from harness_client.cli.follow import follow_to_the_end, print_without_following, set_detached
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_protocol.merging import UpdateRun
from harness_protocol.runs import ShowRun


@click.command()
@run_argument
@click.option(
    "--detach", is_flag=True, help="Return once the update is recorded, and notify when the run stops."
)
@pass_invocation
def update(invocation: Invocation, run: str | None, detach: bool) -> int:
    """Bring a run up to date with its target, and prove it again.

    The daemon merges the target into the run's branch. The agent resolves any conflict, and repairs
    whatever fails only in the combination. That spends none of the run's attempts.

    \b
    Examples:
      hctl update 3f2a
      hctl update 3f2a --detach
    """
    cursor = invocation.call(ShowRun(cwd=invocation.cwd, run=run)).cursor
    updated = invocation.call(UpdateRun(cwd=invocation.cwd, env=invocation.env, run=run))
    set_detached(invocation, updated.id, detach=detach)
    if detach:
        return print_without_following(invocation, updated)
    return follow_to_the_end(invocation, updated, min(cursor, updated.cursor))
