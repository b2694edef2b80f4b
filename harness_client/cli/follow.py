"""Follows a run until it needs a person, is ready or ends, and prints its remarkable events."""

import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime

import click

from harness_client.cli.invocation import MAX_RECONNECTS, Invocation
from harness_client.cli.output import safe, styled
from harness_client.cli.prompts import ask_questions, ask_to_authorize
from harness_client.cli.run_text import EXIT_STATUSES, describe_plan, print_run
from harness_protocol.decisions import DetachRun
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import Event, SubscribeEvents
from harness_protocol.runs import Run, ShowRun, Started

DETACHED = 130
MAY_STOP_A_RUN = (
    "run.state_changed",
    "run.held",
    "run.released",
    "candidate.chosen",
    "pull.changed",
    "merge.landed",
    "merge.stopped",
    "merge.waiting",
    "merge.withdrawn",
)
# These tell nothing that their neighbours, or the closing summary, do not.
_UNREMARKABLE = {
    *("run.created", "work.saved", "worktree.removed", "approval.requested", "artifact.saved"),
    *("turn.started", "turn.finished", "tool.allowed", "tool.finished", "child.finished", "memory.used"),
    *("run.held", "run.released", "merge.intended", "merge.landed", "merge.stopped", "merge.waiting"),
}


def announce_and_follow(
    invocation: Invocation, started: Started, *, detach: bool, timeout_s: float | None = None
) -> int:
    """Print a new run's plan, and follow the run unless it is detached. Return the exit status."""
    plan = started.plan
    run = started.run
    if run is None:
        heading = "Dry run: nothing was changed. This is what would happen."
        invocation.print(plan, lambda: f"{heading}\n{describe_plan(plan, with_route=True)}")
        return 0
    click.echo(
        f"Started run {styled(run.id, bold=True)}\n{describe_plan(plan, with_route=False)}\n",
        err=invocation.as_json,
    )
    if detach:
        return print_without_following(invocation, run)
    status = follow_to_the_end(invocation, run, 0, timeout_s)
    if status == 0 and run.lands_by_itself and invocation.call(ShowRun(run=run.id)).landing:
        # It is proved, but was to land, and that takes a person.
        return EXIT_STATUSES["waiting"]
    return status


def print_without_following(invocation: Invocation, run: Run) -> int:
    """Print a run's state and how to follow it, without following it. Return the exit status."""
    text = f"Run {run.id} is {run.state}. Follow it with `hctl wait {run.id}`."
    if run.hold:
        text = safe(f"{text}\n{run.reason} {run.hint or ''}".rstrip())
    invocation.print(run, lambda: text)
    return 0


def follow_to_the_end(invocation: Invocation, run: Run, after: int, timeout_s: float | None = None) -> int:
    """Print the run's progress from the cursor `after`, then the run. Return the exit status."""
    try:
        run = follow(invocation, run, after, timeout_s)
        while invocation.can_ask and timeout_s is None and (ask := choose_prompt(run)):
            run = follow(invocation, ask(invocation, run), run.cursor)
    except (KeyboardInterrupt, click.Abort):
        invocation.disconnect()
        set_detached(invocation, run.id, detach=True)
        invocation.say(
            f"\nDetached; the run goes on. Follow it with `hctl wait {run.id}`, or end it with `hctl cancel {run.id}`."
        )
        if invocation.as_json:
            print_run(invocation, invocation.call(ShowRun(run=run.id)))
        return DETACHED
    print_run(invocation, run)
    return EXIT_STATUSES.get(run.outcome, 1)


def follow_from_here(invocation: Invocation, run: Run) -> int:
    """Follow a run that a command has just let go on, as `hctl wait` would. Return the exit status."""
    if invocation.can_ask:
        set_detached(invocation, run.id, detach=False)
    return follow_to_the_end(invocation, run, run.cursor)


def choose_prompt(run: Run) -> Callable[[Invocation, Run], Run] | None:
    """Return the function that asks the person what the run waits for, if there is one.

    A publication is left to `hctl pr`, so that the work can be read first.
    """
    if run.state == "CLARIFYING" and run.questions:
        return ask_questions
    has_request = any(approval.request and approval.status == "pending" for approval in run.approvals)
    if run.state == "AWAITING_AUTHORIZATION" and has_request:
        return ask_to_authorize
    return None


def set_detached(invocation: Invocation, run_id: str, *, detach: bool) -> None:
    """Tell the daemon whether anyone is there to answer the run.

    Errors are ignored: the run may have ended, or the caller may itself belong to a run.
    """
    with suppress(HarnessError):
        invocation.client.call(DetachRun(run=run_id, detach=detach, timeout_s=2))


def follow(invocation: Invocation, run: Run, after: int, timeout_s: float | None = None) -> Run:
    """Print a run's events after the cursor `after` until it stops working, and return it as it then is."""
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    if run.outcome != "working" and after >= run.cursor:
        return run
    has_printed = False
    events = lasting_events(invocation, SubscribeEvents(run=run.id, after=after), deadline)
    try:
        with _display(invocation, run) as show, closing(events):
            for event in events:
                if is_remarkable(event):
                    show(event)
                    has_printed = True
                if event.type in MAY_STOP_A_RUN and event.id > run.cursor:
                    run = invocation.call(ShowRun(run=run.id))
                if run.outcome != "working" and event.id >= run.cursor:
                    break
    except HarnessError as error:
        if error.code != ErrorCode.DEADLINE:
            raise
        message = f"Run {run.id} is still {run.state} after {timeout_s:g} s."
        raise HarnessError(error.code, message, f"It goes on. Wait again: hctl wait {run.id}") from None
    if has_printed:
        invocation.say("")
    return run


def lasting_events(
    invocation: Invocation, request: SubscribeEvents, deadline: float | None
) -> Generator[Event, None, None]:
    """Yield events until `deadline`, which is by `time.monotonic`.

    If the daemon dies, start another and subscribe again from the last event, so that none is lost or doubled.
    """
    reconnects = 0
    while True:
        if deadline is not None:
            request.timeout_s = max(0.0, deadline - time.monotonic())
        try:
            with closing(invocation.client.stream(request)) as events:
                for event in events:
                    request.after = event.id
                    reconnects = 0
                    yield event
        except HarnessError as error:
            reconnects += 1
            can_reconnect = error.code in (ErrorCode.DISCONNECTED, ErrorCode.LAGGED)
            if not can_reconnect or reconnects > MAX_RECONNECTS:
                raise
            invocation.disconnect()


def format_event(event: Event, prefix: str = "") -> str:
    """Format an event as its local time, then `prefix`, then its summary."""
    moment = datetime.fromisoformat(event.time).astimezone()
    summary = (event.payload or {}).get("summary", "(erased)")
    return f"{styled(f'{moment:%H:%M:%S}', dim=True)} {prefix}" + safe(summary).replace("\n", "\n" + " " * 9)


def is_remarkable(event: Event) -> bool:
    if event.type == "phase.finished":
        # A failed check has had a line of its own.
        payload = event.payload or {}
        return bool(payload.get("problem")) and payload.get("status") == "passed"
    if event.type == "run.state_changed":
        # A run that waits out a limit is followed through its pause.
        return bool((event.payload or {}).get("resumes_at"))
    return event.type not in _UNREMARKABLE


@contextmanager
def _display(invocation: Invocation, run: Run) -> Iterator[Callable[[Event], None]]:
    """Give a function that shows an event: above a spinner on a terminal, and otherwise as a plain line."""
    if (sys.stderr if invocation.as_json else sys.stdout).isatty() and run.outcome == "working":
        from harness_client.cli.live import live_progress

        with live_progress(invocation, run.id) as show_line:
            yield lambda event: show_line(format_event(event))
    else:
        yield lambda event: click.echo(format_event(event), err=invocation.as_json)
