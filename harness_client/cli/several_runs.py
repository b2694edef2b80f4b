"""Carries a command out on several runs.

All the names are looked up first, so a bad one changes nothing. After that, a run that refuses does not keep the others
from being changed. The exit status is 0 only if the command succeeded for all.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import click

from harness_client.cli.follow import DETACHED, follow, set_detached
from harness_client.cli.invocation import Invocation
from harness_client.cli.output import first_line, safe, styled
from harness_client.cli.run_text import EXIT_STATUSES, format_state, next_step
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run, ShowRun


@dataclass
class _Change:
    """What became of one run. `run` is as it is now, or its retry, and `cursor` is where its news begins."""

    run: Run
    cursor: int
    error: HarnessError | None = None


def only(names: Sequence[str]) -> str | None:
    """The run of a command that was given one or none."""
    return next(iter(names), None)


def change_each(
    invocation: Invocation,
    names: Sequence[str],
    change: Callable[[Run], Run],
    *,
    follows: bool = False,
    timeout_s: float | None = None,
    stops: bool = False,
) -> int:
    """Change the runs, follow them if asked, print what became of each, and return the exit status.

    A command that `stops` runs takes the queued ones first, or they would begin in the slots that the others free.
    """
    found = {run.id: run for run in (_look_up(invocation, name) for name in names)}
    changes = {run.id: _Change(run, run.cursor) for run in found.values()}
    for each in sorted(changes.values(), key=lambda each: stops and each.run.state != "PLANNED"):
        try:
            each.run = change(each.run)
        except HarnessError as error:
            each.error = error
    changed = [each for each in changes.values() if not each.error]
    status = 0
    if follows:
        status = _follow_all(invocation, changed, timeout_s)
    if len(changed) < len(changes) and status != DETACHED:
        status = 1
    result = {
        "runs": [each.run for each in changes.values()],
        "errors": [{"run": each.run.id, **each.error.as_json()} for each in changes.values() if each.error],
    }
    invocation.print(result, lambda: _describe(list(changes.values())))
    return status


def _look_up(invocation: Invocation, name: str) -> Run:
    try:
        return invocation.call(ShowRun(run=name))
    except HarnessError as error:
        error.message += " Nothing was changed."
        raise


def _follow_all(invocation: Invocation, changes: Sequence[_Change], timeout_s: float | None) -> int:
    """They work side by side, and their progress is printed one after another. Return the worst exit status."""
    started_at = time.monotonic()
    try:
        for each in changes:
            time_left_s = None
            if timeout_s is not None:
                time_left_s = max(0.0, started_at + timeout_s - time.monotonic())
            invocation.say(f"Run {each.run.id}: {first_line(each.run.title, 72)}")
            each.run = follow(invocation, each.run, each.cursor, time_left_s)
    except (KeyboardInterrupt, click.Abort):
        invocation.disconnect()
        for each in changes:
            set_detached(invocation, each.run.id, detach=True)
        invocation.say("\nDetached; the runs go on.")
        return DETACHED
    except HarnessError as error:
        if error.code != ErrorCode.DEADLINE:
            raise
        message = f"Some runs are still working after {timeout_s:g} s."
        raise HarnessError(error.code, message, "They go on. Wait again: hctl wait --all") from None
    outcomes = {each.run.outcome for each in changes}
    return next((EXIT_STATUSES[worst] for worst in ("unproved", "waiting") if worst in outcomes), 0)


def _describe(changes: Sequence[_Change]) -> str:
    lines = []
    for each in changes:
        run = each.run
        lines.append(f"{run.id}  {format_state(run)}  {first_line(run.title, 72)}")
        if each.error:
            lines.append(f"  {styled('error:', 'red')} {safe(each.error.message)}")
            lines.append(f"  {styled('hint:', 'cyan')} {safe(each.error.hint)}")
        elif run.outcome != "proved" and run.reason:
            lines.append(f"  {first_line(run.reason, 200)}")
    done = [each.run for each in changes if not each.error]
    lines.append(f"Done for {len(done)} of {len(changes)}.")
    if any(run.outcome == "working" for run in done):
        lines.append(next_step("Follow them with `hctl wait --all`."))
    return "\n".join(lines)
