"""Follows all the candidates of a group at once, until one is chosen, and then that one."""

import time
from contextlib import closing

import click

from harness_client.cli.follow import (
    DETACHED,
    choose_prompt,
    follow_to_the_end,
    format_event,
    is_remarkable,
    lasting_events,
    set_detached,
)
from harness_client.cli.invocation import Invocation
from harness_client.cli.output import styled
from harness_client.cli.run_text import describe_plan, print_run
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import Event, SubscribeEvents
from harness_protocol.runs import Plan, Run, ShowRun

_ASKING = ("CLARIFYING", "AWAITING_AUTHORIZATION")
_UNDER_WAY = ("PLANNED", "IMPLEMENTING", "VERIFYING")


def announce_candidates(
    invocation: Invocation, plan: Plan, first: Run, *, detach: bool, timeout_s: float | None
) -> int:
    """Print the plan of a new group, and follow the group unless it is detached. Return the exit status."""
    names = ", ".join(styled(candidate.id, bold=True) for candidate in first.candidates)
    click.echo(
        f"Started the candidates {names}\n{describe_plan(plan, with_route=False)}\n", err=invocation.as_json
    )
    if detach:
        invocation.print(
            first, lambda: f"`hctl wait {first.id}` follows them all, and prints the one that is chosen."
        )
        return 0
    return follow_candidates(invocation, first, timeout_s)


def follow_candidates(invocation: Invocation, run: Run, timeout_s: float | None = None) -> int:
    """Print the progress of a run's group, and then its chosen run. Return the exit status, 1 if none is proved."""
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    try:
        if run.candidacy != "competing" and deadline is None:
            _ask_if_needed(invocation, _chosen_id(run))
            run = invocation.call(ShowRun(run=run.id))
        if run.candidacy == "competing":
            run = _follow_until_ranked(invocation, run, deadline)
            invocation.say("")
    except (KeyboardInterrupt, click.Abort):
        return _detach(invocation, run)
    run = invocation.call(ShowRun(run=_chosen_id(run)))
    if run.candidacy == "leading":
        print_run(invocation, run)
        return 1
    if deadline is not None:
        timeout_s = max(0.0, deadline - time.monotonic())
    return follow_to_the_end(invocation, run, run.cursor, timeout_s)


def _chosen_id(run: Run) -> str:
    return next(candidate.id for candidate in run.candidates if candidate.is_chosen)


def _follow_until_ranked(invocation: Invocation, run: Run, deadline: float | None) -> Run:
    request = SubscribeEvents(run=run.id, after=0, with_candidates=True)
    try:
        with closing(lasting_events(invocation, request, deadline)) as events:
            for event in events:
                _show(invocation, event)
                if deadline is None and event.run and _new_state(event) in _ASKING:
                    _ask_if_needed(invocation, event.run)
                if event.type == "candidate.chosen" and event.run == run.id:
                    run = invocation.call(ShowRun(run=run.id))
                    # An answer may have set the group going again.
                    if run.candidacy != "competing":
                        break
    except HarnessError as error:
        if error.code != ErrorCode.DEADLINE:
            raise
        hint = f"They go on. Wait again: hctl wait {run.id}"
        raise HarnessError(error.code, "The candidates have not been ranked yet.", hint) from None
    return run


def _new_state(event: Event) -> str | None:
    if event.type != "run.state_changed" or not event.payload:
        return None
    return str(event.payload["state"])


def _show(invocation: Invocation, event: Event) -> None:
    has_stopped = _new_state(event) not in (None, *_UNDER_WAY)
    if has_stopped or (is_remarkable(event) and event.type != "candidate.chosen"):
        click.echo(format_event(event, styled(f"{event.run} ", bold=True)), err=invocation.as_json)


def _ask_if_needed(invocation: Invocation, run_id: str) -> None:
    """On a terminal, put to the person what a candidate asks, unless the choice is made. The others go on meanwhile."""
    if not invocation.can_ask:
        return
    asking = invocation.call(ShowRun(run=run_id))
    ask = choose_prompt(asking)
    is_decided = any(candidate.proof == "proved" for candidate in asking.candidates)
    if ask and not is_decided:
        ask(invocation, asking)


def _detach(invocation: Invocation, run: Run) -> int:
    invocation.disconnect()
    for candidate in run.candidates:
        set_detached(invocation, candidate.id, detach=True)
    invocation.say(f"\nDetached; the candidates go on. Follow them with `hctl wait {run.id}`.")
    if invocation.as_json:
        print_run(invocation, invocation.call(ShowRun(run=run.id)))
    return DETACHED
