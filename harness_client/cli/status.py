import re

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import duration, fields, safe, styled
from harness_protocol.daemon import GetStatus, Occupancy, Status
from harness_protocol.version import VERSION

_SEARCH = {
    "off": "by words alone (embedder = none)",
    "unused": "{0} is loaded on first use",
    "downloading": "by words alone, while {0} is downloading",
    "loading": "by words alone, while {0} is loading",
    "ready": "by words and meaning, with {0}",
    "unavailable": "by words alone, since {0} is unavailable: {1}",
}


@click.command()
@invoked
def status(invocation: Invocation) -> None:
    """Show the daemon, its runs and its backlog.

    \b
    Examples:
      hctl status
      hctl status --json
    """
    print_status(invocation, invocation.call(GetStatus(timeout_s=30)))


def print_status(invocation: Invocation, now: Status) -> None:
    now.warnings = warnings_of(now)
    invocation.print(now, lambda: describe_status(now))


def warnings_of(now: Status) -> list[str]:
    """With the one that only a client can give."""
    if now.version == VERSION:
        return now.warnings
    if _numbers(now.version) > _numbers(VERSION):
        return [f"This hctl ({VERSION}) is older than the daemon ({now.version}). Upgrade it.", *now.warnings]
    older = f"The daemon ({now.version}) is older than this hctl ({VERSION}). Restart it: hctl daemon stop"
    return [older, *(warning for warning in now.warnings if "is older" not in warning)]


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


def describe_status(now: Status) -> str:
    backlog, model = now.outbox, now.embedder
    outbox = f"{backlog.pending} pending, {backlog.leased} leased, {backlog.quarantined} quarantined"
    outbox += f"; {duration(backlog.lag_s)} behind" if backlog.lag_s >= 1 else ""
    outbox += " (see `hctl outbox ls`)" if backlog.quarantined else ""
    captured = ", ".join(f"{host} at {at[:19]}Z" for host, at in now.captured_at.items())
    return fields(
        [
            ("Daemon", f"harnessd {now.version}, pid {now.pid}, since {now.started_at[:19]}Z"),
            ("Socket", safe(now.socket)),
            ("Runs", ", ".join(f"{count} {state}" for state, count in now.runs.items()) or "none unfinished"),
            ("Slots", _use(now.slots)),
            ("Pools", f"interactive {_use(now.pools.interactive)}; bulk {_use(now.pools.bulk)}"),
            ("Outbox", outbox),
            ("Search", safe(_SEARCH.get(model.state, model.state).format(model.name, model.problem))),
            ("Captured", captured or "nothing yet"),
            ("Metrics", now.metrics_url),
            *(("Warning", styled(safe(warning), "yellow")) for warning in now.warnings),
        ]
    )


def print_overview(invocation: Invocation) -> None:
    """What bare `hctl` shows."""
    from harness_client.cli.run_text import next_step
    from harness_protocol.decisions import ReadInbox

    print_status(invocation, now := invocation.call(GetStatus(timeout_s=30)))
    inbox = invocation.call(ReadInbox())
    if waiting := len(inbox.items) + inbox.omitted:
        step = f"{waiting} run{'s wait' if waiting > 1 else ' waits'} for you: `hctl inbox --all`, or `hctl top --all`."
    elif now.runs:
        step = "Nothing waits for you. Watch the runs with `hctl top`."
    else:
        step = 'Hand over a task with `hctl run "TASK"`, or see one with `hctl demo`.'
        step += "" if now.captured_at else " `hctl setup` connects your own agents."
    click.echo(f"\n{next_step(step)}\nAll commands: hctl --help")


def _use(pool: Occupancy) -> str:
    return f"{pool.busy} of {pool.size} busy" + (f", {pool.waiting} waiting" if pool.waiting else "")
