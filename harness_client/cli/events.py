"""The `hctl events` command, which prints the event log, or checks a run's hash chain."""

from functools import partial

import click

from harness_client.cli.follow import format_event
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_argument import run_argument
from harness_protocol.events import SubscribeEvents, first_broken_link
from harness_protocol.runs import ShowRun


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they happen.")
@click.option("--all", "-a", "everywhere", is_flag=True, help="Print the events of every project.")
@click.option(
    "--after", type=click.IntRange(0), default=0, metavar="ID", help="Start after the event with this id."
)
@click.option("--last", "-n", type=click.IntRange(0), metavar="N", help="Start N events from the end.")
@click.option("--verify", is_flag=True, help="Check the hash chain of RUN, and print only the verdict.")
@pass_invocation
def events(
    invocation: Invocation,
    run: str | None,
    follow: bool,
    everywhere: bool,
    after: int,
    last: int | None,
    verify: bool,
) -> int:
    """Print the event log of this project, or of one run.

    \b
    Examples:
      hctl events -f -n 10
      hctl events 3f2a --json
      hctl events 3f2a --verify
    """
    if verify:
        return _verify(invocation, invocation.call(ShowRun(cwd=invocation.cwd, run=run)).id)
    cwd = None if everywhere else invocation.cwd
    for event in invocation.client.stream(
        SubscribeEvents(cwd=cwd, run=run, after=after, last=last, follow=follow)
    ):
        invocation.print(
            event, partial(format_event, event, f"{event.id:>5} {event.run or '':<8} {event.type:<18} ")
        )
    return 0


def _verify(invocation: Invocation, run_id: str) -> int:
    chain = list(invocation.client.stream(SubscribeEvents(run=run_id, follow=False)))
    broken = first_broken_link(chain)
    result = {"run": run_id, "events": len(chain), "intact": True, "broken_at": None}
    if broken:
        result |= {"intact": False, "broken_at": broken.id}
        invocation.print(result, lambda: f"The chain of run {run_id} breaks at event {broken.id}.")
        return 1
    invocation.print(
        result,
        lambda: f"The {len(chain)} events of run {run_id} are intact. The last hash is {chain[-1].hash}.",
    )
    return 0
